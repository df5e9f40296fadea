"""Copying between any two places, by the rules that `jobs cp` and `volumes cp` share."""

from __future__ import annotations

import fnmatch
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from cosmic.client.files import repeats
from cosmic.client.files.places import JobPlace, ListedPlace, Place
from cosmic.client.files.progress import OnProgress, Progress
from cosmic.client.transport.reconnect import retrying
from cosmic.protocol.errors import Conflict, Invalid, NotFound
from cosmic.transfer import archive, mirror
from cosmic.transfer.file_list import FOLDER, FileList

_WILDCARD = re.compile(r"[*?[]")


@dataclass(frozen=True)
class Copied:
    bytes: int
    """The size of what had to be sent."""
    path: str
    """Where the copy is. For several sources or a copy into a job, it is the destination."""


def copy(
    sources: Sequence[Place],
    destination: Place,
    on_progress: OnProgress | None = None,
    checksum: bool = False,
) -> Copied:
    """Copy files and folders as `cp -r` does. A source may be a pattern.

    Between a volume and this machine or another volume, only what is missing is sent. With
    `checksum`, files are compared by content, and otherwise by size and time.
    """
    matches = [match for source in sources for match in _expand(source)]
    if len(matches) > 1:
        _refuse_same_names(matches)
        destination = replace(destination, path=posixpath.join(destination.path, ""))
    progress, paths, failures = Progress(on_progress), [], []
    for source in matches:
        try:
            paths.append(_copy_one(source, destination, progress, checksum))
        except Conflict as failure:
            # As with `cp`, a file that keeps changing does not keep the other sources back.
            failures.append(failure)
    if failures[1:]:
        raise Conflict("\n".join(dict.fromkeys(map(str, failures))))
    if failures:
        raise failures[0]
    return Copied(progress.done, destination.path if paths[1:] else paths[0])


def _refuse_same_names(sources: Sequence[Place]) -> None:
    by_name: dict[str, Place] = {}
    for source in sources:
        if source.name and (first := by_name.setdefault(source.name, source)) != source:
            raise Invalid(
                f"{first} and {source} have the same name, so one would replace the other. "
                "Copy them one at a time, or copy the folder that has both."
            )


def _expand(source: Place) -> list[Place]:
    """Return the places that a pattern matches, as a shell would. An exact name wins."""
    if not (wildcard := _WILDCARD.search(source.path)):
        return [source]
    start = source.path.rfind("/", 0, wildcard.start()) + 1
    places = [replace(source, path=source.path[:start])]
    for part in source.path[start:].split("/"):
        places = [place.inside(name) for place in places for name in _matches(place, part)]
    if not places:
        raise NotFound(f"Nothing matches {source}.")
    return places


def _matches(folder: Place, pattern: str) -> list[str]:
    if pattern in ("", ".", "..") or pattern in (names := folder.names_inside()):
        return [pattern]
    visible = (name for name in names if pattern.startswith(".") or not name.startswith("."))
    return sorted(name for name in visible if fnmatch.fnmatchcase(name, pattern))


def _copy_one(source: Place, destination: Place, progress: Progress, checksum: bool) -> str:
    """Copy one file or folder, and return the path that it was copied to."""
    if isinstance(destination, JobPlace):
        with _reading(source, progress) as members:
            destination.receive(source.name, progress.members(members))
        return destination.path
    assert isinstance(destination, ListedPlace)
    target = _target(source, destination)
    if isinstance(source, ListedPlace):
        retrying(partial(_send_missing, source, target, progress, checksum))
    else:
        with _reading(source, progress) as members:
            target.write(progress.members(archive.moved(members, target.top)))
    return target.path


def _target(source: Place, destination: ListedPlace) -> ListedPlace:
    """Return where the source goes: into the destination if that is a folder, or else onto it."""
    if not source.name:
        return destination
    is_named_as_folder = not destination.name or destination.path.endswith("/")
    if is_named_as_folder:
        return destination.inside(source.name)
    if not destination.is_folder():
        return destination
    is_repeat = isinstance(source, ListedPlace) and repeats.is_repeat(source, destination)
    return destination if is_repeat else destination.inside(source.name)


def _listing_of(source: ListedPlace, checksum: bool = False) -> FileList:
    if source.top not in (listing := source.listing(checksum=checksum)):
        raise NotFound(f"There is no {source} to copy.")
    return listing


@contextmanager
def _reading(source: Place, progress: Progress) -> Iterator[Iterator[archive.Member]]:
    """Yield all the members of a source. The first one is the source itself."""
    if isinstance(source, JobPlace):
        with source.reading(progress) as members:
            yield members
    else:
        assert isinstance(source, ListedPlace)
        wanted = mirror.lacking(_listing_of(source), source.top, {}, source.top or "top")
        progress.total = progress.done + sum(wanted.values())
        yield source.read(list(wanted))


def _send_missing(
    source: ListedPlace, target: ListedPlace, progress: Progress, checksum: bool
) -> None:
    listing, present = _listing_of(source, checksum), target.listing(checksum=checksum)
    if listing[source.top].kind == FOLDER:
        repeats.remember(source, target)
    wanted = mirror.lacking(listing, source.top, present, target.top)
    progress.total = progress.done + sum(wanted.values())
    target.write(progress.members(source.read(list(wanted))))
