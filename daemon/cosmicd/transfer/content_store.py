"""The uploaded files of all users, and the removal of those that no workspace lists any more."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from cosmicd import aio
from cosmicd.store.store import Store
from cosmicd.transfer.contents import Contents

_PAUSE_PER_SWEEP_SECOND = 20


class ContentStore:
    """One `Contents` folder for each user. A sweep removes the files that are no longer needed."""

    def __init__(self, store: Store, folder: Path) -> None:
        self._store = store
        self._folder = folder
        self._locks = aio.Locks()
        self._writers: Counter[str] = Counter()
        self._known_lists: dict[str, set[str]] = {}
        """The ids of the file lists whose contents may still be on disk, by owner."""
        self._unswept = {path.name for path in folder.glob("*")}
        self._next_sweep_at: dict[str, float] = {}

    def of(self, owner: str) -> Contents:
        return Contents(self._folder / owner)

    def owners(self) -> list[str]:
        return [path.name for path in self._folder.glob("*")]

    @asynccontextmanager
    async def protected_from_sweep(self, owner: str) -> AsyncIterator[Contents]:
        """Yield the owner's contents, and keep sweeps from removing any of them meanwhile.

        This lets a file be stored before any list names it.
        """
        async with self._locks[owner]:
            self._writers[owner] += 1
        try:
            yield self.of(owner)
        except BaseException:
            self._unswept.add(owner)
            raise
        finally:
            self._writers[owner] -= 1

    def note_list(self, owner: str, list_id: str) -> None:
        """Remember a file list, so that the owner's files are swept once it is no longer in use."""
        self._known_lists.setdefault(owner, set()).add(list_id)

    def owners_to_sweep(self) -> list[str]:
        """Return the owners who may have unneeded files, and whose next sweep is due."""
        used = self._store.file_lists.in_use() if self._known_lists else {}
        self._unswept |= {
            owner
            for owner, lists in self._known_lists.items()
            if not lists <= used.get(owner, set())
        }
        now = time.monotonic()
        return [owner for owner in self._unswept if self._next_sweep_at.get(owner, 0) < now]

    async def sweep(self, owner: str) -> None:
        """Remove the owner's files that no list in use names, unless an upload is being written.

        The slow search runs before the lock is taken, so uploads wait only for the removal.
        """
        contents, began = self.of(owner), time.monotonic()
        lists = self._store.file_lists.in_use().get(owner, set())
        unneeded = await asyncio.to_thread(lambda: contents.names() - contents.needed_by(lists))
        async with self._locks[owner]:
            if not self._writers[owner]:
                newer = self._store.file_lists.in_use().get(owner, set()) - lists
                # A power cut must not bring back a job whose files have been removed.
                await self._store.synced()
                await asyncio.to_thread(
                    lambda: contents.remove(unneeded - contents.needed_by(newer))
                )
                self._unswept.discard(owner)
                self._known_lists[owner] = lists | newer
        now = time.monotonic()
        self._next_sweep_at[owner] = now + _PAUSE_PER_SWEEP_SECOND * (now - began)

    async def bytes_of(self, owner: str) -> int:
        contents = self.of(owner)
        return await asyncio.to_thread(lambda: contents.bytes_of(contents.names()))

    async def bytes_of_unclaimed(self, owner: str, lists: dict[str, str]) -> dict[str, int]:
        """Return, for each upload, the size of the files that it holds and no job needs.

        `lists` maps each upload's id to the id of its file list. A file is counted only once.
        """
        contents, job_lists = self.of(owner), self._store.file_lists.of_jobs(owner)

        def count() -> dict[str, int]:
            counted, sizes = contents.needed_by(job_lists if lists else ()), {}
            for upload, list_id in lists.items():
                uncounted = contents.needed_by([list_id]) - counted
                sizes[upload] = contents.bytes_of(uncounted)
                counted |= uncounted
            return sizes

        return await asyncio.to_thread(count)
