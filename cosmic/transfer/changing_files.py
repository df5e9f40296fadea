"""The rule for files that change while they are copied.

A copy holds a whole version of a file, or leaves the old one alone and fails. A log is whole at
any length, so one that has only grown is copied as far as it had got.
"""

from __future__ import annotations

import tarfile
from collections.abc import Sequence

from cosmic.protocol.errors import Conflict

SAMPLE_BYTES = 1 << 16
_WITHDRAWN = "cosmicac: this file kept changing while it was copied"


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


def withdrawal(name: str) -> tarfile.TarInfo:
    """Return the tar member which says that no whole version of a file could be read.

    It is a link whose target explains that, so that plain tar leaves no torn file either.
    """
    member = tarfile.TarInfo(name)
    member.type, member.linkname = tarfile.SYMTYPE, _WITHDRAWN
    return member


def is_withdrawal(member: tarfile.TarInfo) -> bool:
    return member.issym() and member.linkname == _WITHDRAWN


def kept_changing(names: Sequence[str], outcome: str) -> Conflict:
    """Return the error for withdrawn files. `outcome` is a sentence on what was copied."""
    more = f" and {len(names) - 1:,} more" if names[1:] else ""
    return Conflict(
        f"{names[0]}{more} kept changing during the copy. {outcome} Try again when nothing is "
        "writing there, or have the program write a new file and rename it."
    )
