"""Sending files to the daemon, which is told only what changed and gets each content once."""

from __future__ import annotations

import json
import os
import tarfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cosmic.client.files.copying import OnProgress, reported
from cosmic.client.project import scan
from cosmic.client.project.folder import Project
from cosmic.client.transport.daemon import Transport, retrying, route
from cosmic.protocol.errors import Conflict
from cosmic.transfer import archive, file_list

if TYPE_CHECKING:
    from cosmic.client.project.recipes import Recipe

_TRIES = 3
_WORTH_CHECKING_FIRST = 1 << 20


@dataclass(frozen=True)
class Uploaded:
    """What went to a job."""

    files: int
    bytes: int
    new_bytes: int
    """Those that the daemon did not have."""
    secrets: list[str]
    """The files that were sent, though they may hold a key or a password."""
    stray_links: dict[str, str]
    """Links to what was not sent, with their targets."""
    warnings: list[str]
    built_from: str = ""
    """The file whose build they are for, if they are not the job's /workspace."""
    ignore_file: str = ".cosmicignore"
    withheld: Sequence[str] = ()
    """The files that may hold a key or a password, and so were not sent."""


class Uploader:
    """Sends one set of files, as often as it is asked to."""

    def __init__(
        self,
        transport: Transport,
        top: str,
        entries: Callable[[], Iterable[tuple[str, str]]],
        fix: str,
        key: str = "",
    ) -> None:
        """`key` tells this set from others under the same folder."""
        self._transport = transport
        self.top = top
        self._entries = entries
        self._fix = fix
        self._key = f"{top}\0{key}"
        self._sent = self.latest = scan.recall(self._key)
        self._warnings: list[str] = []
        self._purpose: dict[str, str] = {}
        self.paths: dict[str, str] = {}
        self._may_send_secret: Callable[[str], bool] = lambda name: True
        self.withheld: list[str] = []

    @classmethod
    def of_folder(
        cls, transport: Transport, folder: str | os.PathLike[str], fix: str, without: str = ""
    ) -> Uploader:
        project, left_out = (
            Project(Path(folder).expanduser()),
            without and os.path.realpath(without),
        )

        def entries() -> Iterator[tuple[str, str]]:
            return (each for each in project.entries() if each[0] != left_out)

        uploader = cls(transport, project.top, entries, fix)
        uploader._warnings, uploader._may_send_secret = project.warnings, project.may_send_secret
        return uploader

    @classmethod
    def of_recipe(cls, transport: Transport, recipe: Recipe) -> Uploader:
        ignore_file = ".dockerignore" if recipe.context else ".cosmicignore"
        fix = f"They would be sent for {recipe.file}. Name them in {ignore_file}."
        uploader = cls(transport, os.path.join(os.getcwd(), ""), recipe.entries, fix, recipe.file)
        uploader._purpose = {"built_from": recipe.file, "ignore_file": ignore_file}
        return uploader

    def look(self) -> bool:
        """Scan the files. Returns whether they differ from those that were sent last."""

        def noting() -> Iterator[tuple[str, str]]:
            for path, name in self._entries():
                self.paths[name] = path
                yield path, name

        self.paths = {}
        self.latest = scan.scan(self.top, noting(), self.latest, self._fix)
        self.withheld = sorted(n for n in self.latest.secrets if not self._may_send_secret(n))
        for name in self.withheld:
            del self.latest.files[name], self.paths[name]
            self.latest.stamps.pop(name, None)
            self.latest.secrets.remove(name)
        self.latest.files = file_list.with_folders(self.latest.files)
        return self.latest.files != self._sent.files

    def send(
        self, progress: OnProgress | None = None, before_much: Callable[[], object] = bool
    ) -> tuple[str, Uploaded]:
        """Send what `look` saw, and return the upload's id. `before_much` may call it off."""
        for _ in range(_TRIES - 1):
            try:
                return retrying(lambda: self._send(progress, before_much))
            except (Conflict, FileNotFoundError):
                self.look()  # a file changed after it was read
        return retrying(lambda: self._send(progress, before_much))

    def _send(
        self, progress: OnProgress | None, before_much: Callable[[], object]
    ) -> tuple[str, Uploaded]:
        files = self.latest.files
        reply = self._offer(self._sent) or self._offer(scan.Scan())
        missing, new_bytes = set(reply["missing"]), 0
        if missing:
            wanted = {i.value: (i.size, name) for name, i in files.items() if i.value in missing}
            if (new_bytes := sum(size for size, _ in wanted.values())) > _WORTH_CHECKING_FIRST:
                before_much()
            tar = reported(self._contents(wanted), new_bytes, progress)
            with self._transport.open("PUT", route("workspaces", reply["id"], "contents"), tar):
                pass
        self.latest.list_id = reply["list_id"]
        if self.latest != self._sent:
            scan.remember(self._key, self.latest)
        self._sent = self.latest
        return reply["id"], self._report(new_bytes)

    def _offer(self, base: scan.Scan) -> Any:
        """None if the daemon no longer has `base`."""
        changes = file_list.encode(file_list.changes(base.files, self.latest.files))
        with self._transport.open("POST", route("file-lists", base=base.list_id), changes) as reply:
            return json.load(reply)

    def _contents(self, wanted: dict[str, tuple[int, str]]) -> Iterator[bytes]:
        for digest, (size, name) in wanted.items():
            member = tarfile.TarInfo(digest)
            member.size = size
            with open(self.paths[name], "rb", buffering=0) as file:
                yield archive.header(member)
                yield from archive.content(file, size, name)
        yield archive.END

    def _report(self, new_bytes: int) -> Uploaded:
        files = self.latest.files
        return Uploaded(
            files=sum(item.kind != file_list.FOLDER for item in files.values()),
            bytes=sum(item.size for item in files.values()),
            new_bytes=new_bytes,
            secrets=sorted(self.latest.secrets),
            stray_links={name: files[name].value for name in scan.stray_links(files)},
            warnings=list(dict.fromkeys(self._warnings)),
            withheld=self.withheld,
            **self._purpose,
        )
