"""Getting files onto the disk, so that a power cut cannot take back what was acknowledged."""

import ctypes
import os
import stat
from collections.abc import Iterable
from pathlib import Path

# Each fsync can cost a write to the journal, so for many files one syncfs is quicker.
_MOST_TO_SYNC_SINGLY = 200


def flush(*tops: Path) -> None:
    """These files and folders, all that is under them, and their own names. No link is followed."""
    if not (present := [top for top in tops if top.exists()]):
        return
    try:
        whole = _flush_singly(present)
    except (PermissionError, FileNotFoundError, NotADirectoryError):
        whole = False  # it is root's, or a running job is changing it
    if not whole:
        flush_file_system(present[0])


def flush_names(folder: Path) -> None:
    """The names in a folder, and none of what they name."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def flush_file_system(folder: Path) -> None:
    """The one that holds `folder`, which may itself be closed to us."""
    descriptor = os.open(
        next(each for each in (folder, *folder.parents) if os.access(each, os.R_OK)), os.O_RDONLY
    )
    try:
        if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(folder))
    finally:
        os.close(descriptor)


def _flush_singly(tops: Iterable[Path]) -> bool:
    """False, with nothing done, if there are too many."""
    found: list[int] = []
    try:
        for top in tops:
            found.append(os.open(top, os.O_RDONLY))
        for descriptor in found:
            if stat.S_ISDIR(os.fstat(descriptor).st_mode) and not _open_entries(descriptor, found):
                return False
        for folder in {parent for top in tops for parent in top.parents[:2]}:
            found.append(os.open(folder, os.O_RDONLY))
        for descriptor in found:
            if not stat.S_ISFIFO(os.fstat(descriptor).st_mode):
                os.fsync(descriptor)
        return True
    finally:
        for descriptor in found:
            os.close(descriptor)


def _open_entries(folder: int, found: list[int]) -> bool:
    # A job may put a link or a pipe in a file's place at any moment.
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    with os.scandir(folder) as entries:
        for count, entry in enumerate(entries):
            if max(count, len(found)) > _MOST_TO_SYNC_SINGLY:
                return False
            if entry.is_file(follow_symlinks=False) or entry.is_dir(follow_symlinks=False):
                found.append(os.open(entry.name, flags, dir_fd=folder))
    return True
