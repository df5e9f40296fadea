"""Telling a copy of a folder that is run again from a new copy into an existing folder.

A copy to or from a volume can be run again, to go on after a cut or to send what has changed. It
must then go where it went before, and not begin anew one level down as `cp -r` would.
"""

from __future__ import annotations

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from cosmic import paths
from cosmic.client.files.places import ListedPlace
from cosmic.protocol.errors import Invalid
from cosmic.transfer import mirror, partials


def _record_of(target: ListedPlace) -> Path:
    return paths.copy_records() / hashlib.sha256(os.fsencode(target.identity)).hexdigest()[:24]


def remember(source: ListedPlace, target: ListedPlace) -> None:
    """Record which folder was last copied to `target`, if the home folder can be written."""
    with suppress(OSError):
        (record := _record_of(target)).parent.mkdir(0o700, parents=True, exist_ok=True)
        record.write_bytes(os.fsencode(source.identity))


def is_repeat(source: ListedPlace, destination: ListedPlace) -> bool:
    """Return whether the folder `destination` is an earlier copy of `source`.

    Raises `Invalid` if it only looks like one, and has files that the copy would replace.
    """
    names = source.names_inside()

    def resembles_source(folder: ListedPlace) -> bool:
        present = folder.names_inside()
        copied = len(set(names) & set(present)) + len(partials.copies_of(names, present))
        return copied > len(present) / 2

    if not resembles_source(destination) or resembles_source(destination.inside(source.name)):
        return False
    with suppress(OSError):
        if _record_of(destination).read_bytes() == os.fsencode(source.identity):
            return True
    present = destination.listing()
    for file in mirror.lacking(source.listing(), source.top, present, destination.top):
        if file.name in present:
            raise Invalid(
                f"{destination} has files with the same names as those in {source}, and "
                f"{file.name} would be replaced. To replace them, copy {str(source).rstrip('/')}/. "
                f"instead. To put {source.name} inside, end the destination with a /."
            )
    return True
