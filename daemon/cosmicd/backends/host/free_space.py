"""Free space on this machine's disks."""

import os
import shutil
from pathlib import Path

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


def disk_check(folders: list[Path]) -> Check:
    """Check the free space of whichever of these folders has the least."""
    free, folder = min((free_bytes(path), path) for path in folders)
    detail = f"{format_size(free)} free for {folder}"
    if free >= _LOW_DISK:
        return Check("disk", "ok", detail)
    fix = "Delete jobs that you do not need (`cosmicac jobs delete`); torch alone takes 6 GiB."
    return Check("disk", "warning" if free >= _NO_DISK else "failed", detail, fix)
