"""The client's methods for volumes."""

from __future__ import annotations

import json
import os
import posixpath
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from cosmic.client.transport.daemon import Transport, route
from cosmic.protocol.errors import Disconnected, Invalid, NotFound

if TYPE_CHECKING:
    from cosmic.client.files.copying import OnProgress
    from cosmic.protocol.records import Volume
    from cosmic.transfer import mirror

_TRIES = 5
_REQUEST_BYTES = 1 << 20


def _ends_in_folder(path: str) -> bool:
    return posixpath.basename(path) in ("", ".", "..")


def _with_retries(copy: Callable[[], int]) -> int:
    """Call `copy`, and again if the connection is lost. Each try resumes the one before."""
    for _ in range(_TRIES - 1):
        try:
            return copy()
        except Disconnected:
            time.sleep(1)
    return copy()


class Volumes:
    _transport: Transport

    def volumes(self) -> list[Volume]:
        """List the volumes that you can mount: your own, those shared with you, and the admin's."""
        return list(self._transport.call("GET", route("volumes")))

    def create_volume(self, name: str, share: Sequence[str] = ()) -> Volume:
        """Create a volume. `share` names the users who may read it."""
        volume: Volume = self._transport.call("POST", route("volumes", name), {"share": share})
        return volume

    def share_volume(
        self, name: str, share: Sequence[str] = (), unshare: Sequence[str] = ()
    ) -> Volume:
        body = {"share": share, "unshare": unshare}
        shared: Volume = self._transport.call("PATCH", route("volumes", name), body)
        return shared

    def delete_volume(self, name: str) -> None:
        self._transport.call("DELETE", route("volumes", name))

    def volume_files(self, volume: str, path: str = "") -> dict[str, mirror.Entry]:
        """Return the entries that are directly in a folder of a volume, by name."""
        return self._entries(route("volumes", volume, "files", path=path.lstrip("/")))

    def remove_from_volume(self, volume: str, path: str) -> None:
        """Remove a file from a volume, or a folder with all that is in it."""
        self._transport.call("DELETE", route("volumes", volume, "files", path=path.lstrip("/")))

    def _listing(self, volume: str, path: str, deep: bool = True) -> dict[str, mirror.Entry]:
        return self._entries(route("volumes", volume, "listing", path=path, deep=deep))

    def _entries(self, address: str) -> dict[str, mirror.Entry]:
        from cosmic.transfer.mirror import Entry

        with self._transport.open("GET", address) as reply:
            return {
                name: Entry(*entry) for name, entry in map(json.loads, reply.read().splitlines())
            }

    def upload_to_volume(
        self,
        source: str | os.PathLike[str],
        volume: str,
        path: str = "",
        progress: OnProgress | None = None,
    ) -> int:
        """Copy a file or folder to `path` in a volume, or into `path` if it ends in a slash.

        Only what the volume lacks is sent, and a partly copied file is resumed. Returns the number
        of bytes sent.
        """
        from cosmic.client.files.copying import reported
        from cosmic.transfer import archive, mirror

        local = Path(source).expanduser()
        if not (local.is_file() or local.is_dir()):
            raise NotFound(f"There is no file or folder {source} here to copy.")
        remote = "/".join(archive.parts_of(path.lstrip("/")))
        entry = self._listing(volume, remote, deep=False).get(remote)
        goes_inside = _ends_in_folder(path) or (local.is_file() and entry and entry.kind == "d")
        if goes_inside and not _ends_in_folder(os.fspath(source).rstrip("/")):
            remote = posixpath.join(remote, local.name)
        local = local.resolve()

        def copy() -> int:
            local_entries = dict(mirror.listing(local.parent, local.name))
            lacking = dict(
                mirror.wanted(local_entries, local.name, self._listing(volume, remote), remote)
            )
            tar = reported(mirror.packed(local.parent, lacking), sum(lacking.values()), progress)
            with self._transport.open("PUT", route("volumes", volume, "files"), tar):
                return sum(lacking.values())

        return _with_retries(copy)

    def download_from_volume(
        self,
        volume: str,
        path: str = "",
        destination: str | os.PathLike[str] = ".",
        progress: OnProgress | None = None,
    ) -> int:
        """Copy a file or folder out of a volume, by the same rules as `upload_to_volume`."""
        from cosmic.client.files.copying import ProgressReader
        from cosmic.transfer import archive, mirror

        remote, local = "/".join(archive.parts_of(path.lstrip("/"))), Path(destination).expanduser()
        if not (entry := self._listing(volume, remote, deep=False).get(remote)):
            raise NotFound(f"The volume {volume} has no {remote}.")
        goes_inside = _ends_in_folder(os.fspath(destination)) or (
            entry.kind != "d" and local.is_dir()
        )
        if goes_inside and not _ends_in_folder(path.rstrip("/")):
            local /= posixpath.basename(remote)
        if (local := local.resolve()).exists() and not (local.is_file() or local.is_dir()):
            raise Invalid(f"{destination} is no ordinary file or folder. Name one.")
        root, name = (local, "") if entry.kind == "d" else (local.parent, local.name)
        root.mkdir(parents=True, exist_ok=True)

        def copy() -> int:
            local_entries = dict(mirror.listing(root, name))
            lacking = dict(
                mirror.wanted(self._listing(volume, remote), remote, local_entries, name)
            )
            total, done = sum(lacking.values()), 0
            for batch in _in_requests(list(lacking)):
                body = json.dumps(batch).encode()
                with self._transport.open(
                    "POST", route("volumes", volume, "downloads"), body
                ) as reply:
                    stream = ProgressReader(reply, total or None, progress, done)
                    mirror.unpack(stream, root)
                    stream.read_to_end()
                done += sum(lacking[file] for file in batch)
            return total

        return _with_retries(copy)


def _in_requests(wanted: list[mirror.Wanted]) -> Iterator[list[mirror.Wanted]]:
    """Split the wanted files into batches of about `_REQUEST_BYTES` of JSON each."""
    start = size = 0
    for end, file in enumerate(wanted, 1):
        if (size := size + len(json.dumps(file)) + 2) > _REQUEST_BYTES or end == len(wanted):
            yield wanted[start:end]
            start, size = end, 0
