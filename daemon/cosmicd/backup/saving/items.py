"""The items of the backup that is being made."""

import hashlib
from collections.abc import Awaitable, Callable

from pydantic import BaseModel

from cosmicd.backup.catalog import Item
from cosmicd.backup.repository import Repository


def digest_of(*facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]


class Items:
    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self.previous = repository.latest.items if repository.latest else {}
        """The items of the last backup, by key."""
        self.saved: dict[str, Item] = {}

    async def save(self, item: Item, read: Callable[[], Awaitable[BaseModel]]) -> str:
        """Add an item to the backup, unless it is there, and return its key.

        `read` stores its streams and returns its record. It is not called for a version that the
        last backup has.
        """
        if item.key not in self.saved:
            self.saved[item.key] = self._unchanged(item) or await self._read(item, read)
        return item.key

    def _unchanged(self, item: Item) -> Item | None:
        old = self.previous.get(item.key)
        if item.version and old and old.version == item.version and self._repository.is_intact(old):
            return old.model_copy(update={"needs": item.needs})
        return None

    async def _read(self, item: Item, read: Callable[[], Awaitable[BaseModel]]) -> Item:
        self._repository.packs.used.clear()
        return await self._repository.save_record(item, await read())
