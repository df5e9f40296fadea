"""Saving a folder whose files may be renamed or deleted while it is read.

A trainer writes a new checkpoint and deletes the old one, so one pass over its folder can miss
both. Each round lists the folder, and then reads what the backup lacks of that listing. If a listed
file had gone by the time it was read, another round follows, which finds what has replaced it.
"""

import posixpath
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator
from dataclasses import dataclass

from cosmic.transfer import archive
from cosmic.transfer.tree import Versions
from cosmicd.backup.records import Folder
from cosmicd.backup.repository import Choose

_MAX_ROUNDS = 5


def _folders_above(path: str) -> Iterator[str]:
    while path := posixpath.dirname(path):
        yield path


def _subfolders_above(paths: Iterable[str]) -> set[str]:
    return {above for path in paths for above in _folders_above(path) if "/" in above}


@dataclass(frozen=True)
class Round:
    """What one round has to read. Paths are as the tar names them."""

    listed: Versions
    wanted: Collection[str]
    is_first: bool
    choose: Choose
    """Takes all the members that are read, and yields those that are to be stored."""

    def outermost_wanted(self) -> list[str]:
        """Return the wanted paths that are not inside a wanted folder."""
        return sorted(path for path in self.wanted if posixpath.dirname(path) not in self.wanted)

    def outermost_unwanted(self) -> list[str]:
        """Return the paths that have nothing wanted in them, the largest first."""
        if self.is_first:
            return []
        needed = {*self.wanted, *(above for path in self.wanted for above in _folders_above(path))}
        sizes: Counter[str] = Counter()
        for path, (size, _) in self.listed.items():
            if unneeded := [each for each in (path, *_folders_above(path)) if each not in needed]:
                sizes[unneeded[-1]] += size
        return [path for path, _ in sizes.most_common()]


class Rounds:
    """Reads one folder in rounds, and keeps track of which of its paths the backup has."""

    def __init__(self) -> None:
        self._listed: Versions = {}
        self._wanted: set[str] = set()
        self._saved: dict[str, tuple[int, int] | None] = {}
        """The version that was listed just before each path was stored whole."""
        self._folders: set[str] = set()
        self._link_targets: dict[str, str] = {}
        self._unread: set[str] = set()

    async def save(
        self,
        list_all: Callable[[], Awaitable[Versions | None]],
        read: Callable[[Round], Awaitable[Folder]],
    ) -> Folder:
        """Save the folder. `list_all` gives None if it cannot be listed, and one pass must do."""
        tar: list[str] = []
        left_out: set[str] = set()
        removed: set[str] = set()
        missed: set[str] = set()
        ever_missed: set[str] = set()
        for number in range(_MAX_ROUNDS):
            if (listed := await list_all()) is None and number:
                break
            self._begin_round(listed or {})
            removed |= (gone := left_out - self._listed.keys())
            left_out -= gone
            if number and not self._wanted:
                missed = set()
                break
            choose: Choose = iter if listed is None else self._choose
            part = await read(Round(self._listed, self._wanted, not number, choose))
            tar += part.tar
            left_out = (left_out - self._saved.keys()) | {*part.left_out}
            removed = (removed - self._saved.keys()) | {*part.removed}
            missed = (self._unread | self._withdraw(left_out | removed)) - left_out
            ever_missed |= missed
            if not missed:
                break
        left_out |= missed - self._saved.keys()
        removed |= self._in_partly_read_folders(ever_missed) | self._emptied_folders(missed)
        return Folder(tar=tar, left_out=sorted(left_out), removed=sorted(removed - left_out))

    def _begin_round(self, listed: Versions) -> None:
        self._listed = listed
        self._wanted = {
            path
            for path, version in listed.items()
            if path not in self._folders and self._saved.get(path) != version
        }
        self._unread = set(self._wanted)

    def _choose(self, found: Iterable[archive.Member]) -> Iterator[archive.Member]:
        for member, data in found:
            if (path := member.name) in self._listed and path not in self._wanted:
                continue
            self._unread.discard(path)
            self._saved[path] = self._listed.get(path)
            self._link_targets.pop(path, None)
            if member.isdir():
                self._folders.add(path)
            elif member.islnk():
                self._link_targets[path] = member.linkname
            yield member, data

    def _withdraw(self, torn: set[str]) -> set[str]:
        """Count these files, and hard links to them, as unsaved. Return those that were wanted."""
        unsaved = torn | {link for link, target in self._link_targets.items() if target in torn}
        for path in unsaved:
            self._saved.pop(path, None)
        return unsaved & self._wanted

    def _in_partly_read_folders(self, missed: set[str]) -> set[str]:
        """Return what was stored of the folders that went before all their files were read."""
        if not (gone := _subfolders_above(missed) - self._listed.keys()):
            return set()
        inside = {
            path for path in self._saved if not gone.isdisjoint((path, *_folders_above(path)))
        }
        return inside - {self._link_targets[link] for link in self._link_targets.keys() - inside}

    def _emptied_folders(self, missed: set[str]) -> set[str]:
        """Return the folders that would come back with none of their files.

        A trainer would take such a one for its latest checkpoint.
        """
        parents = {posixpath.dirname(path) for path in missed} & _subfolders_above(missed)
        return parents - _subfolders_above(self._saved) if parents else set()
