"""Every user's contents, and removing those that no workspace lists any more."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from cosmicd import aio
from cosmicd.store.store import Store
from cosmicd.transfer.contents import Contents

_REST_PER_SECOND_OF_SWEEPING = 20


class ContentStore:
    def __init__(self, store: Store, folder: Path) -> None:
        self._store = store
        self._folder = folder
        self._turns = aio.Locks()
        self._writers: Counter[str] = Counter()
        self._held: dict[str, set[str]] = {}
        """The lists whose contents each owner may still have."""
        self._unswept = {each.name for each in folder.glob("*")}
        self._rests_until: dict[str, float] = {}

    def of(self, owner: str) -> Contents:
        return Contents(self._folder / owner)

    def owners(self) -> list[str]:
        return [each.name for each in self._folder.glob("*")]

    @asynccontextmanager
    async def kept_whole(self, owner: str) -> AsyncIterator[Contents]:
        """Nothing of the owner's is removed meanwhile, so contents may come before their list."""
        async with self._turns[owner]:
            self._writers[owner] += 1
        try:
            yield self.of(owner)
        except BaseException:
            self._unswept.add(owner)
            raise
        finally:
            self._writers[owner] -= 1

    def note_list(self, owner: str, list_id: str) -> None:
        self._held.setdefault(owner, set()).add(list_id)

    def owners_to_sweep(self) -> list[str]:
        used = self._store.file_lists.in_use() if self._held else {}
        self._unswept |= {o for o, held in self._held.items() if not held <= used.get(o, set())}
        now = time.monotonic()
        return [owner for owner in self._unswept if self._rests_until.get(owner, 0) < now]

    async def sweep(self, owner: str) -> None:
        """The long search is made first, so that the owner's uploads wait only for the rest."""
        contents, began = self.of(owner), time.monotonic()
        lists = self._store.file_lists.in_use().get(owner, set())
        spare = await asyncio.to_thread(lambda: contents.names() - contents.needed_by(lists))
        async with self._turns[owner]:
            if not self._writers[owner]:
                newer = self._store.file_lists.in_use().get(owner, set()) - lists
                # A power cut must not bring back a job whose files have been removed.
                await self._store.synced()
                await asyncio.to_thread(lambda: contents.remove(spare - contents.needed_by(newer)))
                self._unswept.discard(owner)
                self._held[owner] = lists | newer
        now = time.monotonic()
        self._rests_until[owner] = now + _REST_PER_SECOND_OF_SWEEPING * (now - began)

    async def bytes_of(self, owner: str) -> int:
        contents = self.of(owner)
        return await asyncio.to_thread(lambda: contents.bytes_of(contents.names()))

    async def bytes_of_unclaimed(self, owner: str, lists: dict[str, str]) -> dict[str, int]:
        """What these uploads hold and no job needs. `lists` has the list of each."""
        contents, of_jobs = self.of(owner), self._store.file_lists.of_jobs(owner)

        def count() -> dict[str, int]:
            counted, sizes = contents.needed_by(of_jobs if lists else ()), {}
            for upload, list_id in lists.items():
                own = contents.needed_by([list_id]) - counted
                sizes[upload] = contents.bytes_of(own)
                counted |= own
            return sizes

        return await asyncio.to_thread(count)
