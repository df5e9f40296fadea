"""Keeping files' owners and modes while they wait on the daemon's disk for a pod.

The daemon cannot give a file to another user, and must be able to read all that it holds. So each
file carries its owner and mode in an extended attribute, as with `rsync --fake-super`. A file with
no such attribute is open to all users.
"""

import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from cosmic.transfer import archive, writer
from cosmic.transfer.archive import Member
from cosmicd import tar_streams
from cosmicd.backends.host import local_tar
from cosmicd.tar_streams import Chunks

# guest/files/freeze.py has this name too.
_HEADER = f"{archive.XATTR}user.cosmic.owner"
_NOTE = re.compile(r"(\d{1,10}):(\d{1,10}) ([0-7]{1,4})", re.ASCII)


def unpack(found: Iterable[Member], folder: Path) -> writer.Written:
    """Write the members under `folder`, each with a note of its owner and mode. This blocks."""
    return writer.unpack(_with_notes(found), folder, open_to_all=True)


def packed(folder: Path, names: Sequence[str], renamed: str | None = None) -> Chunks:
    """Stream a tar as `local_tar.packed` does, in which files have the noted owners and modes."""
    return tar_streams.rewritten(local_tar.packed(folder, names, renamed), _as_noted)


def _with_notes(found: Iterable[Member]) -> Iterator[Member]:
    for member, data in found:
        note = f"{member.uid}:{member.gid} {stat.S_IMODE(member.mode):o}"
        member.pax_headers = {**member.pax_headers, _HEADER: note}
        yield member, data


def _as_noted(found: Iterable[Member]) -> Iterator[Member]:
    for member, data in found:
        headers = dict(member.pax_headers)
        if note := _NOTE.fullmatch(headers.pop(_HEADER, "")):
            member.uid, member.gid, member.mode = int(note[1]), int(note[2]), int(note[3], 8)
            # tar would go by a name, or by one of these headers, before the number.
            member.uname = member.gname = ""
            for name in ("uid", "gid", "uname", "gname"):
                headers.pop(name, None)
        member.pax_headers = headers
        yield member, data
