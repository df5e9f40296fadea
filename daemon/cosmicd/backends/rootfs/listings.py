"""The files of a root disk at one moment, and how two such moments differ.

No file is read: every change to a file or a folder moves its ctime, which no program can set back.
A listing comes from inside a container, so nothing in it is trusted. All of this blocks.
"""

import hashlib
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

MAX_LISTING_BYTES = 512 << 20
_LONGEST_RECORD = 1 << 20
_BLOCK_BYTES = 4096
_RECORD = re.compile(rb"(\d{1,18})\S* (\d{1,18}) (\S)\S* (/.+)", re.DOTALL)
_PACKAGE_FOLDER = re.compile(
    rb"/(?:s?bin|lib(?:32|64|exec)?|include|conda-meta|node_modules|\w+-packages)/"
    rb"|^/usr/(?:local/)?share/"
)
_DATA_IN_PACKAGE_FOLDER = re.compile(rb"^/var/lib/(?!dpkg/|rpm/)|/__pycache__|\.(?:log|out|err)$")
LINKER_CACHE = b"/etc/ld.so.cache"
# The container toolkit makes these anew at each start. scrub.sh removes the same from images.
_TOOLKITS_FILE = re.compile(
    rb"/etc/ld\.so\.conf\.d/(?:00-compat-\d|.*nvcr-).*|/etc/nvidia/.*/10-container\.conf"
    rb"|/usr/local/cuda[^/]*/compat/(?:lib|\..*\.checked)"
    rb"|/usr/lib.*/(?:libGLX_indirect\.so\.0|nvidia-drm_gbm\.so|libnvidia-vulkan-producer\.so)"
)


def is_installed(path: bytes) -> bool:
    """Return whether a path is in one of the folders that package managers write.

    A capture waits for these to stop changing. It never waits for a job's own data and logs.
    """
    return bool(_PACKAGE_FOLDER.search(path) and not _DATA_IN_PACKAGE_FOLDER.search(path))


class File(NamedTuple):
    """One entry of a listing. `changed_at` is its ctime, and `record` the unparsed entry."""

    changed_at: int
    size: int
    kind: bytes
    path: bytes
    record: bytes

    @property
    def space(self) -> int:
        """The file's size, rounded up to whole disk blocks."""
        return -(-self.size // _BLOCK_BYTES) * _BLOCK_BYTES


@dataclass(frozen=True)
class Listing:
    """The files of a root disk, as list_files.sh printed them into `path`."""

    path: Path

    def _records(self) -> Iterator[bytes]:
        rest = b""
        with self.path.open("rb") as file:
            for chunk in iter(partial(file.read, _LONGEST_RECORD), b""):
                *records, rest = (rest[-_LONGEST_RECORD:] + chunk).split(b"\0")
                yield from records

    @cached_property
    def _header(self) -> list[bytes]:
        return next(self._records(), b"").split(b"\n")

    @property
    def takes_layers(self) -> bool:
        """Whether the disk has GNU find and tar, which are needed to pack and apply layers."""
        return self._header[0] == b"gnu"

    @property
    def has_whole_seconds(self) -> bool:
        """Whether the ctimes have no fraction, so that two changes in one second look alike."""
        first = next(self.files(), None)
        return first is None or b"." not in first.record.split()[0]

    @cached_property
    def _mounts(self) -> set[bytes]:
        def unescaped(text: bytes) -> bytes:
            return re.sub(rb"\\([0-3][0-7]{2})", lambda code: bytes([int(code[1], 8)]), text)

        return set(map(unescaped, self._header[1:]))

    def files(self, keep: Callable[[bytes], bool] = bool) -> Iterator[File]:
        """Yield the files, except mount points. `keep` filters raw records, which saves parsing."""
        for record in filter(keep, self._records()):
            if (match := _RECORD.fullmatch(record)) and match[4] not in self._mounts:
                yield File(int(match[1]), int(match[2]), match[3], match[4], record)

    def hides(self, path: bytes) -> bool:
        """Return whether a mount covers `path`, so that the listing knows nothing about it."""
        while len(path) > 1 and path not in self._mounts:
            path = posixpath.dirname(path)
        return len(path) > 1

    def files_not_in(self, other: "Listing") -> Iterator[File]:
        """Yield the files that are new or different compared with `other`."""
        known = set(map(hash, other._records()))
        return self.files(lambda record: hash(record) not in known)

    def space(self) -> int:
        return sum(file.space for file in self.files())

    @cached_property
    def _driver_libraries(self) -> set[bytes]:
        return {mount.rpartition(b".so.")[0] for mount in self._mounts if b".so." in mount}

    def is_toolkits(self, file: File) -> bool:
        """Return whether the NVIDIA container toolkit made this file or link."""
        if not self._driver_libraries:
            return False
        leads_to_driver = file.path.rpartition(b".so")[0] in self._driver_libraries
        return (file.kind == b"l" and leads_to_driver) or bool(_TOOLKITS_FILE.fullmatch(file.path))


@dataclass
class Changes:
    """The differences that turn one root disk into another."""

    written: list[File] = field(default_factory=list)
    removed: list[bytes] = field(default_factory=list)
    retyped: list[bytes] = field(default_factory=list)
    """Folders that have become something else, and the other way round."""
    outdated: list[File] = field(default_factory=list)
    """The earlier state of all that was written over or removed."""
    relink: bool = False
    """Whether the linker's cache has changed. It names the driver's files, so it is rebuilt."""

    def __bool__(self) -> bool:
        return bool(self.written or self.removed or self.relink)

    @property
    def space(self) -> int:
        return sum(file.space for file in self.written)

    @property
    def installed_file(self) -> bytes | None:
        """The path of one changed file that belongs to an installed package, if there is any."""
        paths = (file.path for file in (*self.written, *self.outdated))
        return next(filter(is_installed, paths), None)

    @property
    def digest(self) -> str:
        records = [*(file.record for file in self.written), *self.removed, b"%d" % self.relink]
        return hashlib.sha256(b"\0".join(records)).hexdigest()


def changes_between(before: Sequence[Listing], now: Listing) -> Changes:
    """Return the changes from the listings `before` to the listing `now`.

    A disk that was copied while in use has two earlier listings: from before the copy, and after
    it.
    """
    changes, kinds = Changes(), {}
    for file in now.files_not_in(before[0]):
        kinds[file.path] = file.kind
        if file.path == LINKER_CACHE:
            changes.relink = True
        elif not now.is_toolkits(file):
            changes.written.append(file)
    outdated = {file.path: file for listing in before for file in listing.files_not_in(now)}
    outdated = {path: file for path, file in outdated.items() if not now.hides(path)}
    changes.outdated = list(outdated.values())
    for path, file in outdated.items():
        parent = posixpath.dirname(path)
        # The file is removed with its folder. If a link has replaced that folder, the file's path
        # now leads elsewhere.
        if parent in outdated and kinds.get(parent) != b"d":
            continue
        if path not in kinds:
            changes.removed.append(path)
        elif (file.kind == b"d") != (kinds[path] == b"d"):
            changes.retyped.append(path)
    return changes
