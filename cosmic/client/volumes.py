"""The client's methods for volumes."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from cosmic.client.transport.daemon import Transport, route

if TYPE_CHECKING:
    from cosmic.client.files.places import VolumePlace
    from cosmic.client.files.progress import OnProgress
    from cosmic.protocol.records import Volume
    from cosmic.transfer.file_list import FileList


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

    def in_volume(self, volume: str, path: str) -> VolumePlace:
        """Return a path in a volume, as a place to copy to or from."""
        from cosmic.client.files.places import VolumePlace

        return VolumePlace(path, self._transport, volume)

    def volume_files(self, volume: str, path: str = "") -> FileList:
        """Return the items that are directly in a folder of a volume, by name."""
        return self.in_volume(volume, path).children()

    def remove_from_volume(self, volume: str, path: str) -> None:
        """Remove a file from a volume, or a folder with all that is in it."""
        self._transport.call("DELETE", route("volumes", volume, "files", path=path.lstrip("/")))

    def upload_to_volume(
        self,
        source: str | os.PathLike[str],
        volume: str,
        path: str = "",
        progress: OnProgress | None = None,
        checksum: bool = False,
    ) -> int:
        """Copy a file or folder into a volume, as `volumes cp` does. Returns the bytes sent."""
        from cosmic.client.files import copying, places

        local = places.LocalPlace(os.fspath(source))
        return copying.copy([local], self.in_volume(volume, path), progress, checksum).bytes

    def download_from_volume(
        self,
        volume: str,
        path: str = "",
        destination: str | os.PathLike[str] = ".",
        progress: OnProgress | None = None,
        checksum: bool = False,
    ) -> int:
        """Copy a file or folder out of a volume, as `volumes cp` does. Returns the bytes sent."""
        from cosmic.client.files import copying, places

        local = places.LocalPlace(os.fspath(destination))
        return copying.copy([self.in_volume(volume, path)], local, progress, checksum).bytes
