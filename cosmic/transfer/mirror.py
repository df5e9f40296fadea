"""Comparing two listings, so that a copy sends only what its destination lacks."""

from __future__ import annotations

import posixpath

from cosmic.transfer import partials
from cosmic.transfer.file_list import FILE, FileList, Item
from cosmic.transfer.reader import Wanted


def _is_same(item: Item, old: Item | None) -> bool:
    """Compare two files by content if they were listed with checksums, or by size and time."""
    if old and item.is_file and item.value:
        return old.is_file and old.value == item.value
    return item == old


def lacking(source: FileList, source_top: str, present: FileList, top: str) -> dict[Wanted, int]:
    """Return what to send so that `top` gets all of `source_top`, with the bytes that each needs.

    `present` is the destination's listing. A file that has a partial copy there is resumed.
    """
    wanted = {}
    for path, item in source.items():
        name = posixpath.join(top, path[len(source_top) :].lstrip("/")).rstrip("/")
        is_partial = posixpath.basename(path).startswith(partials.PREFIX)
        if is_partial or _is_same(item, present.get(name)):
            continue
        offset = 0
        if item.is_file and present:
            folder, leaf = posixpath.split(name)
            hidden = partials.resumable_name(leaf, item.size, item.mtime_ns)
            offset = min(item.size, present.get(posixpath.join(folder, hidden), Item(FILE)).size)
        wanted[Wanted(path, name, offset)] = item.size - offset
    return wanted
