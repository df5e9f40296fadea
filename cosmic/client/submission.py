"""Making a job: its files go first, and then its config."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from cosmic.client.project.local_fields import asks_for_upload, resolved, with_environment
from cosmic.client.transport.daemon import Transport, route
from cosmic.protocol.limits import USE_A_VOLUME
from cosmic.rules.reruns import rerun_config

if TYPE_CHECKING:
    from cosmic.client.files.copying import OnProgress
    from cosmic.client.files.uploads import Uploaded, Uploader
    from cosmic.client.job import Job
    from cosmic.client.machines.choice import Offer


@dataclass(frozen=True)
class Submission:
    transport: Transport
    config: Mapping[str, Any]
    query: Mapping[str, object] = field(default_factory=dict)

    @classmethod
    def again(
        cls, transport: Transport, first: Job, changes: Mapping[str, Any], runs: Sequence[Job] = ()
    ) -> Submission:
        """The daemon fills in the environment and the files that the config leaves unsaid.

        With `runs`, of which `first` is one, it is a sweep of their parameters.
        """
        was, changes = dict(first.config), _resolved(transport, changes)
        if runs:
            was |= {"name": first.sweep, "max_parallel": first.max_parallel}
            was["sweep"] = [each.parameters for each in runs]
        if runs or changes.get("sweep"):
            was |= {"command": None, "env": {}}
        if "upload" in changes and (first.source or changes.get("from")):
            changes = {"workspace": "upload", **changes}
        config = rerun_config(was, changes) | {"upload": asks_for_upload(changes)}
        same_files = "upload" not in changes and "workspace" not in changes
        return cls(transport, config, {"rerun_of": first.id, "same_files": same_files})

    def offer(self, list_id: str | None) -> Offer:
        """How soon it would start. `list_id` is of the files that were last sent from here."""
        config, recipe = with_environment(_resolved(self.transport, self.config))
        if recipe:
            from cosmic.client.files.uploads import Uploader

            (sender := Uploader.of_recipe(self.transport, recipe)).look()
            config["recipe"] = recipe.described(sender.latest.files)
        offer: Offer = self.transport.call("POST", route("offers", files=list_id or None), config)
        return offer

    def plan(self) -> dict[str, Any]:
        config, recipe = with_environment(_resolved(self.transport, self.config))
        if recipe:
            config["recipe"] = recipe.described({})
        return self._plan(config)

    def _plan(self, config: Mapping[str, Any]) -> dict[str, Any]:
        path = route("plans", **self.query)
        return dict(self.transport.call("POST", path, config))

    def uploader(self, folder: str | os.PathLike[str] | None) -> Uploader | None:
        """Of `folder`, or else of the current one if the config asks for an upload."""
        if folder is None and not asks_for_upload(self.config):
            return None
        from cosmic.client.files.uploads import Uploader

        fix = f"Name them in .cosmicignore, or use --no-upload. {USE_A_VOLUME}"
        image = str(self.config.get("image"))
        return Uploader.of_folder(
            self.transport, folder or ".", fix, image if image.endswith(".sif") else ""
        )

    def prepare(
        self,
        uploader: Uploader | None,
        progress: OnProgress | None = None,
        on_upload: Callable[[Uploaded], None] | None = None,
        **query: object,
    ) -> Callable[[], Any]:
        """Send its files, and return what then makes the job."""
        config, recipe = with_environment(_resolved(self.transport, self.config))
        sent: list[Uploaded] = []
        if recipe:
            from cosmic.client.files.uploads import Uploader

            sender = Uploader.of_recipe(self.transport, recipe)
            config["recipe"] = recipe.described({})
            self._plan(config)
            sender.look()
        if uploader:
            from cosmic.client.project.repository import asking_for_commit

            with asking_for_commit(uploader.top) as answer:
                uploader.look()
                if uploader.latest.files or uploader.withheld:
                    query["workspace"], uploaded = uploader.send(
                        progress, lambda: self._plan(config)
                    )
                    sent.append(uploaded)
                query |= answer()
        if recipe:
            query["recipe_files"], uploaded = sender.send(progress)
            config["recipe"] = recipe.described(sender.latest.files)
            # What an install needs is a part of the project. A Dockerfile has rules of its own.
            if recipe.context or not sent:
                sent.append(uploaded)

        def make() -> Any:
            made = self.transport.call("POST", route("jobs", **self.query, **query), config)
            if on_upload:
                for each in sent:
                    on_upload(each)
            return made

        return make


def _resolved(transport: Transport, config: Mapping[str, Any]) -> Mapping[str, Any]:
    """Over ssh, "me" is the account on that machine."""
    if transport.ssh_url and config.get("user") == "me":
        config = {**config, "user": transport.call("GET", route("daemon"))["user"]}
    return resolved(config)
