"""The folder that backups go to, as the event loop uses it: its catalogs, records and streams."""

import asyncio
import io
import json
import secrets
import tarfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import TypeVar

from pydantic import BaseModel

from cosmic.protocol.errors import Conflict, Invalid
from cosmic.protocol.file_requests import CATALOGS, MAX_BYTES, PACKS
from cosmic.transfer import archive
from cosmicd import aio, tar_streams
from cosmicd.backup import chunking
from cosmicd.backup.catalog import FORMAT, Catalog, Item, Stream
from cosmicd.backup.packs import Damaged, Packs, compressed, decompressed
from cosmicd.backup.remote import Remote
from cosmicd.tar_streams import Chunks

Record = TypeVar("Record", bound=BaseModel)
Choose = Callable[[Iterator[archive.Member]], Iterable[archive.Member]]
Keep = Callable[[tarfile.TarInfo], bool]
_NOT_ALONE = "Another backup has changed the folder meanwhile. Run this one again."
_HAS_OTHERS = "Remove it, and the other backups there can be used."
_HAS_NO_OTHERS = "It lists the only backup there. Put back a copy of it, or use another folder."


def _catalog_in(remote: Remote, name: str) -> Catalog:
    try:
        fields = json.loads(decompressed(remote.whole(f"{CATALOGS}/{name}")))
        if fields["format"] != FORMAT:
            raise Invalid("The backup was made by a newer cosmicac. Upgrade this one.")
        return Catalog.model_validate(fields)
    except (Damaged, ValueError, TypeError, KeyError) as error:
        raise Invalid(
            f"The backup's file {CATALOGS}/{name} is damaged. "
            + (_HAS_OTHERS if remote.names_in(CATALOGS) != [name] else _HAS_NO_OTHERS)
        ) from error


class Repository:
    def __init__(self, remote: Remote) -> None:
        """Read the catalogs and indexes. This blocks."""
        self.remote = remote
        self.catalogs = {name: _catalog_in(remote, name) for name in remote.names_in(CATALOGS)}
        """The backups that are kept, oldest first."""
        self.packs = Packs(remote)

    @property
    def latest(self) -> Catalog | None:
        return next(reversed(self.catalogs.values()), None)

    def is_intact(self, item: Item) -> bool:
        return self.packs.usable.issuperset(item.packs)

    async def save_members(self, members: Iterable[archive.Member]) -> Stream:
        """Store the members of a tar. `members` may block."""
        return await asyncio.to_thread(chunking.save, self.packs, members, self.remote.count)

    async def save_tar(self, tar: Chunks, choose: Choose = iter) -> Stream:
        """Store the members that `choose` yields for those of a tar. `choose` may block."""
        async with tar_streams.reading(tar) as reader:
            return await self.save_members(choose(archive.members_to_end(reader)))

    async def save_record(self, item: Item, record: BaseModel) -> Item:
        """Complete an item with its record, and with the packs used since the last one."""
        member, text = tarfile.TarInfo("record.json"), json.dumps(record.model_dump()).encode()
        member.size = len(text)
        stream = await self.save_members([(member, io.BytesIO(text))])
        packs, self.packs.used = sorted(self.packs.used), set()
        return item.model_copy(update={"record": stream, "packs": packs, "saved_at": time.time()})

    def _blocks(self, stream: Stream) -> Iterator[bytes]:
        return archive.in_blocks(chunking.load(self.packs, stream, self.remote.count))

    def members(self, stream: Stream, lost: set[str] | None = None) -> Iterator[archive.Member]:
        """Yield the members of a stored tar. This blocks.

        Damage raises `Damaged`, unless `lost` is given. The damaged members are then left out, and
        their names are added to it.
        """
        where = self.packs, stream, self.remote.count
        if lost is None or not (damaged := chunking.find_damage(*where)):
            yield from archive.members_to_end(archive.ChunkReader(self._blocks(stream)))
            return
        lost |= damaged
        intact = archive.ChunkReader(archive.in_blocks(chunking.load_without(*where, damaged)))
        yielded = set()
        for member, data in archive.members_to_end(intact):
            if member.islnk() and member.linkname not in yielded:
                lost.add(member.name)
            else:
                yielded.add(member.name)
                yield member, data

    def tar(self, stream: Stream, keep: Keep | None = None, lost: set[str] | None = None) -> Chunks:
        """Yield a tar of what `members` yields, or of those that `keep` accepts if it is given."""
        if keep is None and lost is None:
            return aio.iterate_in_thread(self._blocks(stream))

        def kept() -> Iterator[bytes]:
            for member, data in self.members(stream, lost):
                if keep is None or keep(member):
                    yield from archive.exact_copy(member, data)
            yield archive.END

        return aio.iterate_in_thread(archive.in_blocks(kept()))

    async def record(self, item: Item, model: type[Record]) -> Record:
        def read() -> Record:
            with suppress(Damaged):
                for member, data in self.members(item.record):
                    if data and member.size <= MAX_BYTES:
                        return model.model_validate(json.loads(b"".join(archive.all_blocks(data))))
            raise Damaged("Its description")

        try:
            return await asyncio.to_thread(read)
        except (ValueError, RecursionError) as error:
            raise Invalid(f"Its description is not valid: {str(error)[:300]}") from error

    def commit(self, catalog: Catalog, keep: int) -> None:
        """Complete a backup, and then remove what only those before the last `keep` need.

        This blocks.
        """
        remote, previous = self.remote, list(self.catalogs)
        self.packs.flush()
        has_packs = catalog.packs & self.packs.usable <= set(remote.names_in(PACKS))
        if not has_packs or remote.names_in(CATALOGS) != previous:
            raise Conflict(_NOT_ALONE)
        name = f"{int(previous[-1][:8], 16) + 1 if previous else 1:08x}{secrets.token_hex(4)}"
        remote.write(f"{CATALOGS}/{name}", compressed(json.dumps(catalog.model_dump()).encode()))
        # A bucket has no lock. Of two backups that end together, at least one sees the other here.
        if remote.names_in(CATALOGS) != [*previous, name]:
            remote.remove(f"{CATALOGS}/{name}")
            raise Conflict(_NOT_ALONE)
        self.catalogs[name] = catalog
        for old in list(self.catalogs)[:-keep]:
            remote.remove(f"{CATALOGS}/{old}")
            del self.catalogs[old]
        self.packs.remove_all_but(self.needed_packs())

    def needed_packs(self) -> set[str]:
        return set().union(*(catalog.packs for catalog in self.catalogs.values()))
