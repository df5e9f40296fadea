"""Freeing the start of a file without changing its offsets. The shell holder uses this too."""

import mmap
from contextlib import suppress


def free_before(descriptor: int, offset: int) -> None:
    """Free the disk space before `offset` by punching a hole, if the file system supports that."""
    if (length := offset - offset % mmap.PAGESIZE) > 0:
        with suppress(OSError, ValueError), mmap.mmap(descriptor, length) as old:
            old.madvise(mmap.MADV_REMOVE)
