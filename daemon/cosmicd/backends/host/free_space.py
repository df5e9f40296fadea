"""Free space on this machine's disks."""

import os
import shutil
from pathlib import Path

from cosmic.rules.units import format_size
from cosmicd.backends.interface.containers import Check

_LOW_DISK = 10 << 30
_NO_DISK = 1 << 30


def nearest_open(folder: Path) -> Path:
    """The engine's folder is closed to us, but its parents are on the same disk as a rule."""
    return next(each for each in (folder, *folder.parents) if os.path.exists(each))


def free_bytes(folder: Path) -> int:
    return shutil.disk_usage(nearest_open(folder)).free


def disk_check(folders: list[Path]) -> Check:
    free, folder = min((free_bytes(each), each) for each in folders)
    detail = f"{format_size(free)} free for {folder}"
    if free >= _LOW_DISK:
        return Check("disk", "ok", detail)
    fix = "Delete jobs that you do not need (`cosmicac jobs delete`); torch alone takes 6 GiB."
    return Check("disk", "warning" if free >= _NO_DISK else "failed", detail, fix)
