"""Files with holes in a tar, in GNU's sparse format 1.0. Only their data is read or written."""

from __future__ import annotations

import copy
import tarfile
from typing import cast

Extent = tuple[int, int]
"""The offset and the size of a stretch of data between holes."""


def extents_of(member: tarfile.TarInfo) -> list[Extent] | None:
    """Return where a member's data lies, or None if it is not a sparse file."""
    if member.sparse is None:
        return None
    return [(offset, size) for offset, size in cast("list[Extent]", member.sparse) if size]


def has_holes(member: tarfile.TarInfo) -> bool:
    extents = extents_of(member)
    return extents is not None and sum(size for _, size in extents) < member.size


def correct(member: tarfile.TarInfo, tar: tarfile.TarFile) -> None:
    """Check a sparse member's map, and correct what tarfile has read of it.

    tarfile takes the stored name and size for the real ones, if the name is not ASCII or the data
    exceeds 8 GiB.
    """
    if (extents := extents_of(member)) is None:
        return
    member.name = member.pax_headers.get("GNU.sparse.name", member.name)
    member.size = int(member.pax_headers.get("GNU.sparse.realsize", member.size))
    bounds = [0, *(bound for at, size in extents for bound in (at, at + size)), member.size]
    if bounds != sorted(bounds) or member.size >> 63:
        raise tarfile.ReadError(f"the holes of {member.name!r} are out of order")
    # These describe how the member was stored, and must not be written again with it.
    member.pax_headers = {
        key: text
        for key, text in member.pax_headers.items()
        if key not in ("path", "size") and not key.startswith("GNU.sparse")
    }
    stored = sum(size for _, size in extents)
    tar.offset = member.offset_data + stored + -stored % tarfile.BLOCKSIZE


def as_stored(member: tarfile.TarInfo, extents: list[Extent]) -> tuple[tarfile.TarInfo, bytes]:
    """Return the header under which a sparse file is stored, and the map that precedes its data."""
    # GNU tar learns the file's length from a last, empty extent.
    listed = [*extents, (member.size, 0)]
    lines = [f"{len(listed)}\n", *(f"{offset}\n{size}\n" for offset, size in listed)]
    table = "".join(lines).encode()
    table += bytes(-len(table) % tarfile.BLOCKSIZE)
    stored = copy.copy(member)
    stored.name, stored.size = "GNUSparseFile.0/file", len(table) + sum(n for _, n in extents)
    stored.pax_headers = {
        **{key: value for key, value in member.pax_headers.items() if key != "path"},
        "GNU.sparse.major": "1",
        "GNU.sparse.minor": "0",
        "GNU.sparse.name": member.name,
        "GNU.sparse.realsize": str(member.size),
    }
    return stored, table
