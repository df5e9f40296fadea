"""Getting files onto the disk, so that a power cut cannot take back what was acknowledged."""

import ctypes
import os
import stat
from collections.abc import Iterable
from pathlib import Path

# Each fsync can cost a write to the journal, so for many files one syncfs is quicker.
_MAX_SINGLE_FSYNCS = 200


def flush(*tops: Path) -> None:
    """Flush these files and folders to disk, with everything under them and their own names.

    No link under them is followed.
    """
    if not (present := [top for top in tops if top.exists()]):
        return
    try:
        whole = _flush_singly(present)
    except (PermissionError, FileNotFoundError, NotADirectoryError):
        whole = False  # a file belongs to root, or a running job is changing the folder
    if not whole:
        flush_file_system(present[0])


def flush_names(folder: Path) -> None:
    """Flush a folder's entries to disk, but not the files that they name."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def flush_file_system(folder: Path) -> None:
    """Flush the whole file system that holds `folder`, even if we cannot read that folder."""
    descriptor = os.open(
        next(path for path in (folder, *folder.parents) if os.access(path, os.R_OK)), os.O_RDONLY
    )
    try:
        if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(folder))
    finally:
        os.close(descriptor)


def _flush_singly(tops: Iterable[Path]) -> bool:
    """Call fsync on each file and folder. If there are too many, do nothing and return False."""
    descriptors: list[int] = []
    try:
        for top in tops:
            descriptors.append(os.open(top, os.O_RDONLY))
        for descriptor in descriptors:
            if stat.S_ISDIR(os.fstat(descriptor).st_mode) and not _open_entries(
                descriptor, descriptors
            ):
                return False
        for folder in {parent for top in tops for parent in top.parents[:2]}:
            descriptors.append(os.open(folder, os.O_RDONLY))
        for descriptor in descriptors:
            if not stat.S_ISFIFO(os.fstat(descriptor).st_mode):
                os.fsync(descriptor)
        return True
    finally:
        for descriptor in descriptors:
            os.close(descriptor)


def _open_entries(folder: int, descriptors: list[int]) -> bool:
    """Open the entries of a folder into `descriptors`. Returns False if there are too many."""
    # A job may put a link or a pipe in a file's place at any moment.
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    with os.scandir(folder) as entries:
        for count, entry in enumerate(entries):
            if max(count, len(descriptors)) > _MAX_SINGLE_FSYNCS:
                return False
            if entry.is_file(follow_symlinks=False) or entry.is_dir(follow_symlinks=False):
                descriptors.append(os.open(entry.name, flags, dir_fd=folder))
    return True
