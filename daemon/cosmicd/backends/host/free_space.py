"""Free space on this machine's disks."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from cosmic.protocol.errors import Conflict
from cosmic.rules.units import format_size
from cosmicd.backends.interface.containers import Check

_LOW_DISK = 10 << 30
_NO_DISK = 1 << 30


def nearest_visible_folder(folder: Path) -> Path:
    """Return `folder`, or else its nearest parent that we can see.

    The engine's folder is closed to the daemon, but its parents are usually on the same disk.
    """
    return next(path for path in (folder, *folder.parents) if os.path.exists(path))


def free_bytes(folder: Path) -> int:
    return shutil.disk_usage(nearest_visible_folder(folder)).free


@dataclass(frozen=True)
class Room:
    """The space on a folder's disk that may be used before it falls below `min_free_disk`."""

    folder: Path
    min_free_disk: int

    @property
    def bytes(self) -> int:
        return free_bytes(self.folder) - self.min_free_disk

    def require(self, size: int, what: str, advice: str = "") -> None:
        """Raise `Conflict` unless `size` more bytes fit. `what` is the subject of its message."""
        if size and (lacking := size - self.bytes) > 0:
            raise no_room(what, lacking, advice)


def no_room(what: str, lacking: int, advice: str = "") -> Conflict:
    return Conflict(
        f"{what} needs {format_size(lacking)} more free space. `cosmicac disk` shows what uses "
        f"the space. {advice}".rstrip()
    )


def disk_check(folders: list[Path]) -> Check:
    """Check the free space of whichever of these folders has the least."""
    free, folder = min((free_bytes(path), path) for path in folders)
    detail = f"{format_size(free)} free for {folder}"
    if free >= _LOW_DISK:
        return Check("disk", "ok", detail)
    fix = "Delete jobs that you do not need (`cosmicac jobs delete`); torch alone takes 6 GiB."
    return Check("disk", "warning" if free >= _NO_DISK else "failed", detail, fix)
