"""A backup's chunks. Each is stored once, compressed, and is found by its SHA-256.

Chunks are gathered in packs, since each file costs a request. A pack counts only once an index
names it, and that is written after it. A restore searches the other packs too, in case their index
is damaged. Every method blocks.
"""

import hashlib
import secrets
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Annotated

import zstandard
from pydantic import Field, TypeAdapter

from cosmic.protocol.errors import Conflict
from cosmic.protocol.file_requests import DAMAGED, INDEXES, MAX_BYTES, PACKS
from cosmicd.backup.remote import Remote

Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Index = dict[str, list[tuple[Digest, Annotated[int, Field(gt=0, le=MAX_BYTES)]]]]
"""The chunks of some packs, in order: each one's digest and its compressed size."""

_INDEX = TypeAdapter(Index)
_PACK_BYTES = 8 << 20
_PACKS_PER_INDEX = 16
_READ_AHEAD_BYTES = 4 << 20


class Damaged(Conflict):
    """Something that the backup should have is missing or has been altered."""

    def __init__(self, what: str = "Some of its data", advice: str = "") -> None:
        super().__init__(f"{what} is missing from the backup, or is damaged. {advice}".rstrip())


def compressed(content: bytes) -> bytes:
    return zstandard.ZstdCompressor(write_checksum=True).compress(content)


def decompressed(stored: bytes) -> bytes:
    """Undo `compressed`. Raises `Damaged` unless the result is what was compressed."""
    with suppress(zstandard.ZstdError):
        if 0 <= zstandard.frame_content_size(stored) <= MAX_BYTES:
            return zstandard.ZstdDecompressor().decompress(stored)
    raise Damaged


def _checked(stored: bytes, digest: bytes) -> bytes:
    if hashlib.sha256(chunk := decompressed(stored)).digest() != digest:
        raise Damaged
    return chunk


def _chunks_in(pack: bytes) -> Iterator[tuple[str, int]]:
    """Yield the digest and the compressed size of a pack's chunks, up to the first damaged one."""
    with suppress(zstandard.ZstdError):
        while pack and 0 <= zstandard.frame_content_size(pack) <= MAX_BYTES:
            frame = zstandard.ZstdDecompressor().decompressobj()
            chunk = frame.decompress(pack)
            if not frame.eof:
                return
            yield hashlib.sha256(chunk).hexdigest(), len(pack) - len(frame.unused_data)
            pack = frame.unused_data


class Packs:
    def __init__(self, remote: Remote) -> None:
        """Read the backup's indexes, into a temporary database so that they take no memory."""
        self._remote = remote
        self._places = sqlite3.connect("", check_same_thread=False)
        self._places.execute(
            "CREATE TABLE chunks (digest PRIMARY KEY, pack, offset, size) WITHOUT ROWID"
        )
        self._present = set(remote.names_in(PACKS))
        self.damaged = set(remote.names_in(DAMAGED))
        """The packs that a check has found damaged. No later backup relies on them."""
        self._searched: set[str] = set()
        """The packs without an index that have been searched. No backup relies on them either."""
        self._packs_by_index: dict[str, set[str]] = {}
        for name, index in self._indexes():
            self._packs_by_index[name] = set(index)
            for pack in index.keys() & self._present:
                self._note_places(pack, index[pack])
        indexed = set().union(*self._packs_by_index.values())
        self.usable = indexed & self._present - self.damaged
        self._unsearched = self._present - indexed
        self.used: set[str] = set()
        """The packs that hold what `put` was given since this set was last emptied."""
        self.added_bytes = 0
        self._unindexed: Index = {}
        self._begin_pack()
        self._window = lru_cache(4)(self._read_window)

    def _indexes(self) -> Iterator[tuple[str, Index]]:
        """Yield each index with its name. A damaged one is empty, so its packs count as missing."""
        for name in self._remote.names_in(INDEXES):
            try:
                stored = self._remote.whole(f"{INDEXES}/{name}")
                yield name, _INDEX.validate_json(decompressed(stored))
            except (Damaged, ValueError):
                yield name, {}

    def _note_places(self, pack: str, chunks: list[tuple[str, int]], offset: int = 0) -> None:
        conflict = "IGNORE" if pack in self.damaged or pack in self._searched else "REPLACE"
        for digest, size in chunks:
            row = bytes.fromhex(digest), pack, offset, size
            self._places.execute(f"INSERT OR {conflict} INTO chunks VALUES (?, ?, ?, ?)", row)
            offset += size

    def _place_of(self, digest: bytes) -> tuple[str, int, int] | None:
        query = "SELECT pack, offset, size FROM chunks WHERE digest = ?"
        place: tuple[str, int, int] | None = self._places.execute(query, [digest]).fetchone()
        return place

    def _begin_pack(self) -> None:
        self._pack, self._content = secrets.token_hex(8), bytearray()

    def put(self, chunk: bytes) -> bytes:
        """Store a chunk unless the backup has it, and return its digest."""
        digest = hashlib.sha256(chunk).digest()
        place = self._place_of(digest)
        if place and place[0] not in self.damaged and place[0] not in self._searched:
            self.used.add(place[0])
            return digest
        entry = digest.hex(), len(stored := compressed(chunk))
        self._note_places(self._pack, [entry], len(self._content))
        self._unindexed.setdefault(self._pack, []).append(entry)
        self._content += stored
        self.added_bytes += len(stored)
        self.used.add(self._pack)
        if len(self._content) >= _PACK_BYTES:
            self._write_pack()
            if len(self._unindexed) >= _PACKS_PER_INDEX:
                self.flush()
        return digest

    def _write_pack(self) -> None:
        self._remote.write(f"{PACKS}/{self._pack}", bytes(self._content))
        self._present.add(self._pack)
        self.usable.add(self._pack)
        self._begin_pack()

    def flush(self) -> None:
        """Write all that has been put."""
        if self._content:
            self._write_pack()
        if self._unindexed:
            name, index = secrets.token_hex(8), _INDEX.dump_json(self._unindexed)
            self._remote.write(f"{INDEXES}/{name}", compressed(index))
            self._packs_by_index[name], self._unindexed = set(self._unindexed), {}

    def get(self, digest: bytes) -> bytes:
        while not (place := self._place_of(digest)):
            if not self._unsearched:
                raise Damaged
            self._searched.add(pack := self._unsearched.pop())
            self._note_places(pack, list(_chunks_in(self._remote.whole(f"{PACKS}/{pack}"))))
        pack, offset, size = place
        numbers = range(offset // _READ_AHEAD_BYTES, (offset + size - 1) // _READ_AHEAD_BYTES + 1)
        start, parts = offset % _READ_AHEAD_BYTES, []
        for number in numbers:
            parts.append(self._window(pack, number)[start : start + size])
            start, size = 0, size - len(parts[-1])
        return _checked(b"".join(parts), digest)

    def _read_window(self, pack: str, number: int) -> bytes:
        return self._remote.read(f"{PACKS}/{pack}", number * _READ_AHEAD_BYTES, _READ_AHEAD_BYTES)

    def faulty_among(self, packs: Collection[str]) -> set[str]:
        """Read these packs back, and return those that are missing or damaged."""
        faulty = set(packs)
        for _, index in self._indexes():
            for pack in faulty & index.keys():
                content, offset = self._remote.whole(f"{PACKS}/{pack}"), 0
                self._remote.count(len(content))
                with suppress(Damaged):
                    for digest, size in index[pack]:
                        _checked(content[offset : offset + size], bytes.fromhex(digest))
                        offset += size
                    faulty.remove(pack)
        return faulty

    def mark_damaged(self, pack: str) -> None:
        self._remote.write(f"{DAMAGED}/{pack}", b"The next backup does not rely on this pack.\n")
        self.damaged.add(pack)
        self.usable.discard(pack)

    def remove_all_but(self, needed: set[str]) -> None:
        for pack in self._present - needed:
            self._remote.remove(f"{PACKS}/{pack}")
        for pack in self.damaged - needed:
            self._remote.remove(f"{DAMAGED}/{pack}")
        for name, packs in self._packs_by_index.items():
            if not packs & needed:
                self._remote.remove(f"{INDEXES}/{name}")
