"""The rule for files that change while they are copied.

A copy holds a whole version of a file, or leaves the old one alone and fails. A log is whole at
any length, so one that has only grown is copied as far as it had got.
"""

from __future__ import annotations

import os
import tarfile
import time
from collections.abc import Sequence

from cosmic.protocol.errors import Conflict

SAMPLE_BYTES = 1 << 16
_SETTLE_S = 0.3
_SETTLE_TRIES = 10
_WITHDRAWN = "cosmicac: this file kept changing while it was copied"
_REMOVED = "cosmicac: this file was removed while it was copied"


def is_log(name: str, start: bytes) -> bool:
    """Return whether a file is of a kind that programs append to, given its first bytes."""
    if "tfevents" in name or name.endswith(".wandb"):
        return True
    start = start[:SAMPLE_BYTES]
    return b"\0" not in start and (b"\n" in start or b"\r" in start)


def is_being_emptied(size: int, blocks: int) -> bool:
    """Return whether a file's `stat` shows that a program is opening it to write it anew.

    That can take long on a busy disk. The file is then empty, but it still has its old blocks.
    """
    return size == 0 and blocks * 512 >= 4096


class FileVersion:
    """An open file as it is at one moment. The last read fails if it has been rewritten since."""

    def __init__(self, descriptor: int, name: str, offset: int) -> None:
        self._descriptor, self._name = descriptor, name
        self.status = os.fstat(descriptor)
        self.position = min(offset, self.status.st_size)
        self._start = self._read_start()
        self.is_log = is_log(name, self._start)

    def _read_start(self) -> bytes:
        return os.pread(self._descriptor, min(self.status.st_size, SAMPLE_BYTES), 0)

    def is_intact(self) -> bool:
        """Return whether the file is unchanged, or is a log that has only grown."""
        before, after = self.status, os.fstat(self._descriptor)
        if (after.st_size, after.st_mtime_ns) == (before.st_size, before.st_mtime_ns):
            return True
        has_grown = after.st_size > before.st_size and self._read_start() == self._start
        return has_grown and self.is_log

    def read(self, size: int) -> bytes:
        size = min(size, self.status.st_size - self.position)
        data = os.pread(self._descriptor, size, self.position)
        self.position += len(data)
        if self.position == self.status.st_size and not self.is_intact():
            raise Conflict(f"{self._name} changed while it was copied. Try again.")
        return data


def settled_version(descriptor: int, name: str, offset: int = 0) -> FileVersion | None:
    """Wait until an open file has been still for a moment. Return None if it never is."""
    for _ in range(_SETTLE_TRIES):
        file = FileVersion(descriptor, name, offset)
        status = file.status
        if file.is_log or not 0 <= (age := time.time() - status.st_mtime) < _SETTLE_S:
            return file
        time.sleep(_SETTLE_S - age)
        if file.is_intact() and not is_being_emptied(status.st_size, status.st_blocks):
            return file
    return None


def withdrawal(name: str, is_removed: bool = False) -> tarfile.TarInfo:
    """Return the tar member which says that no whole version of a file could be read.

    It is a link whose target explains that, so that plain tar leaves no torn file either.
    """
    member = tarfile.TarInfo(name)
    member.type, member.linkname = tarfile.SYMTYPE, _REMOVED if is_removed else _WITHDRAWN
    return member


def is_withdrawal(member: tarfile.TarInfo) -> bool:
    return member.issym() and member.linkname in (_WITHDRAWN, _REMOVED)


def is_removed(member: tarfile.TarInfo) -> bool:
    """Return whether a withdrawn file has gone from the source, which is no failure of the copy."""
    return member.linkname == _REMOVED


def kept_changing(names: Sequence[str], outcome: str) -> Conflict:
    """Return the error for withdrawn files. `outcome` is a sentence on what was copied."""
    more = f" and {len(names) - 1:,} more" if names[1:] else ""
    return Conflict(
        f"{names[0]}{more} kept changing during the copy. {outcome} Try again when nothing is "
        "writing there, or have the program write a new file and rename it."
    )
