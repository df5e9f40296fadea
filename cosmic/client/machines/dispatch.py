"""Which machines a new job goes to, and making it there. No daemon knows of another."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from cosmic.client.job import Job, reference
from cosmic.client.job_control import JobControl
from cosmic.client.submission import Submission
from cosmic.client.transport.logins import ANY
from cosmic.protocol.errors import CosmicError, Disconnected, Invalid, Unavailable

if TYPE_CHECKING:
    from cosmic.client.files.copying import OnProgress
    from cosmic.client.files.uploads import Uploaded, Uploader
    from cosmic.client.machines.choice import Offer

Config = dict[str, Any]


@dataclass
class _Target:
    client: JobControl
    changes: Config = field(default_factory=dict)
    query: Config = field(default_factory=dict)


def _listed(value: object) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value] if value else []


def _with_fix_on(login: str, refusal: str) -> str:
    """A daemon does not know what its login is called here."""
    return re.sub(r"`cosmicac secrets set \w+", lambda fix: f"{fix[0]} --on {login}", refusal)


class Dispatch:
    def __init__(
        self,
        client: JobControl,
        config: Mapping[str, Any],
        uploader_for: Callable[[Submission], Uploader | None],
        defaults_on: Callable[[JobControl], Config] = lambda client: {},
    ) -> None:
        """`defaults_on` gives the fields that depend on the machine."""
        self._client, self._config = client, dict(config)
        self._uploader_for, self._defaults_on = uploader_for, defaults_on
        on = self._config.pop("on", None)
        if not isinstance(on, str | None):
            raise Invalid('on: should be the name of a login, or "any".')
        is_any = on == ANY and ANY not in client.logins
        self._destination = None if is_any or on is None else client.on(on)
        self._settle_dependencies()
        self._source = self._find_source()
        shares = self._config.get("same_gpu") or self._config.get("workspace") == "live"
        if self._source and (shares or not is_any):
            self._destination = self._destination or self._source
        if self._destination is None and (not is_any or len(client.logins) < 2):
            self._destination = client.on(None)
        elif is_any and self._destination:
            client.note(f"It goes to {self._destination.login}, which has the job that it needs.")

    def _settle_dependencies(self) -> None:
        """A job waits only for those on its own machine, so they decide where it goes."""
        for name in ("after", "inputs"):
            named = _listed(self._config.get(name))
            if named and all(isinstance(each, str | Job) for each in named):
                self._config[name] = [self._dependency(each) for each in named]

    def _dependency(self, job: str | Job) -> str:
        at, own = (self._destination or self._client).places_of(job, "/" not in str(job))[0]
        self._destination = self._destination or at.on(None)
        if at.login != self._destination.login:
            raise Invalid(
                f"{reference(own)} is on {at.login}, and a job on {self._destination.login} can "
                "wait only for those on its own machine."
            )
        return reference(own)

    def _find_source(self) -> JobControl | None:
        """A name that the destination has is its own job's."""
        if not (source := self._config.get("from")) or not isinstance(source, str | Job):
            return None
        there, is_bare = self._destination, isinstance(source, str) and "/" not in source
        is_there = there and is_bare and len(there.logins) > 1 and there.runs_if_here(source)
        at, own = (there if there and is_there else self._client).locate(source, changing=is_bare)
        self._config["from"] = reference(own)
        return at.on(None)

    def _is_carried_to(self, client: JobControl) -> bool:
        return self._source is not None and self._source.login != client.login

    def _config_on(self, client: JobControl) -> Config:
        return self._config | self._defaults_on(client)

    def _as_checked_on(self, client: JobControl, config: Config) -> Submission:
        """Before its environment has been carried there, it is checked without that."""
        if self._source and self._is_carried_to(client):
            from cosmic.client.machines import migration

            config = migration.checked(self._source, client, config)
        return client.submission(config)

    def _targets(self) -> list[_Target]:
        if self._destination:
            return [_Target(self._destination)]
        from cosmic.client.machines import choice

        if self._source:
            # The files that it sees must not depend on where it happens to go.
            self._config["workspace"] = self._config.get("workspace") or "copy"
        offers, name_holders = self._offers()
        if not self._config.get("sweep"):
            login, why = choice.best_for_one(offers)
            self._client.note(f"It goes to {login}: {why}.")
            return [_Target(self._client.on(login))]
        most = self._config.get("max_parallel")
        counts = choice.runs_for_each(offers, most and int(most))
        shares = (f"{n} to {e} ({min(n, offers[e]['can_start'])} now)" for e, n in counts.items())
        self._client.note(f"Its runs go where they start soonest: {', '.join(shares)}.")
        name, token = str(self._config.get("name") or "").strip()[:55], os.urandom(6).hex()
        # The earlier sweep gives up its name only on the machines that get a part of this one.
        is_taken = any(job.type != "BATCH" or job.login not in counts for job in name_holders)
        if is_taken or not name:
            name = f"{name[:48] or 'sweep'}-{token[:6]}"
        limits, targets, done = most and choice.divided(int(most), counts), [], 0
        for login, count in counts.items():
            part = {"spread": f"{token}-{len(counts)}", "first_run": done + 1}
            part["last_run"] = done = done + count
            changes = {"name": name, "max_parallel": limits[login] if limits else None}
            targets.append(
                _Target(self._client.on(login), changes, part if counts.keys() - {login} else {})
            )
        return targets

    def _offers(self) -> tuple[dict[str, Offer], list[Job]]:
        """With the jobs that have the sweep's name, on any machine."""
        uploader = self._uploader_for(self._client.submission(self._config))
        name = str((self._config.get("sweep") and self._config.get("name")) or "").strip()[:55]
        taken: list[Job] = []

        def offer_of(client: JobControl) -> Offer:
            taken.extend(client.runs_if_here(name) if name else ())
            checked = self._as_checked_on(client, self._config_on(client))
            offer = checked.offer(uploader.latest.list_id if uploader else None)
            offer["has_environment"] &= not self._is_carried_to(client)
            return offer

        asked = self._client.on_all(offer_of)
        causes = {login: str(error) for login, error in asked.failures.items()}
        if not asked.answers and len(set(causes.values())) == 1:
            raise next(iter(asked.failures.values()))
        causes = {login: _with_fix_on(login, cause) for login, cause in causes.items()}
        if not asked.answers:
            listed = "".join(f"\n{login}: {cause}" for login, cause in causes.items())
            raise Unavailable(f"No machine can take the job.{listed}")
        for login, cause in causes.items():
            self._client.note(f"Not {login}: {cause}")
        return asked.answers, taken

    def plan(self) -> dict[str, Any]:
        client = self._targets()[0].client
        return self._as_checked_on(client, self._config_on(client)).plan()

    def create(
        self,
        progress: OnProgress | None = None,
        on_upload: Callable[[Uploaded], None] | None = None,
        **query: object,
    ) -> Job:
        """Every machine has its files before any has a job. Returns a sweep's first run."""
        prepared = []
        for target in self._targets():
            config = self._config_on(client := target.client) | target.changes
            if self._source and self._is_carried_to(client):
                from cosmic.client.machines import migration

                self._as_checked_on(client, config).plan()
                config = migration.carry_environment(self._source, client, config, progress)
            submission = client.submission(config)
            uploader = self._uploader_for(submission)
            make = submission.prepare(uploader, progress, on_upload, **target.query, **query)
            prepared.append((client, make))
        made: list[Job] = []
        for client, make in prepared:
            try:
                made.append(client.job_from(make()))
            except BaseException as error:
                self._take_back(made)
                if isinstance(error, Disconnected) and len(client.logins) > 1:
                    raise _in_doubt(client, error) from error
                raise
        if len(made) > 1:
            made[0]["logins"] = [each.login for each in made]
        return made[0]

    def _take_back(self, parts: list[Job]) -> None:
        for each in parts:
            part = each.with_login(str(each.sweep))
            try:
                self._client.on(each.login).delete(part, wait=False, force=True)
            except CosmicError:
                self._client.note(f"{part} was made, and could not be deleted again.")


def _in_doubt(client: JobControl, error: Disconnected) -> Disconnected:
    return Disconnected(
        f"{error}\nThe job may have been made on {client.login}, and so it was not sent anywhere "
        f"else. See `cosmicac jobs list --on {client.login}` before you submit it again."
    )
