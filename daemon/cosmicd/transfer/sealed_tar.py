"""Named streams in one tar, such that any change or cut is noticed before its bytes are used.

A tar needs each member's size first, so a stream is stored in parts: NAME.000000, NAME.000001 and
so on. In the place of a link's target, each part's header has a SHA-256 of the digest before it,
its own name and its content. An empty stream called `end` comes last.
"""

import asyncio
import hashlib
import tarfile
from collections.abc import AsyncGenerator, AsyncIterator

from cosmic.protocol.errors import Invalid
from cosmic.transfer.archive import END

PART_BYTES = 4 << 20
_END_STREAM = "end"
_RETRY_ADVICE = "Nothing was imported. Copy the file again, or export the job again."


class _Seals:
    """The chain of digests, in which each part's digest covers all the parts before it."""

    def __init__(self) -> None:
        self._digest = b""

    def header_for(self, name: str, content: bytes) -> bytes:
        digest = hashlib.sha256(self._digest + name.encode(errors="replace") + b"\0")
        digest.update(content)
        self._digest = digest.digest()
        member = tarfile.TarInfo(name)
        member.size, member.mode, member.linkname = len(content), 0o600, digest.hexdigest()
        return member.tobuf(tarfile.GNU_FORMAT, "utf-8", "surrogateescape")


def _padding(size: int) -> bytes:
    return bytes(-size % tarfile.BLOCKSIZE)


async def once(content: bytes) -> AsyncGenerator[bytes, None]:
    """Yield `content` as a stream of one chunk."""
    yield content


class Writer:
    """Encodes named streams, one after another, as a sealed tar."""

    def __init__(self) -> None:
        self._seals = _Seals()

    async def stream(self, name: str, chunks: AsyncIterator[bytes]) -> AsyncGenerator[bytes, None]:
        number, buffer = 0, bytearray()
        async for chunk in chunks:
            buffer += chunk
            while len(buffer) > PART_BYTES:
                yield await self._part(name, number, bytes(buffer[:PART_BYTES]))
                del buffer[:PART_BYTES]
                number += 1
        yield await self._part(name, number, bytes(buffer))

    async def end(self) -> bytes:
        return await self._part(_END_STREAM, 0, b"") + END

    async def _part(self, name: str, number: int, content: bytes) -> bytes:
        header = await asyncio.to_thread(self._seals.header_for, f"{name}.{number:06}", content)
        return b"".join((header, content, _padding(len(content))))


class Reader:
    """Reads the streams of a sealed tar in order, and checks each part before it is used."""

    def __init__(self, chunks: AsyncIterator[bytes]) -> None:
        self._chunks = chunks
        self._seals = _Seals()
        self._buffer = bytearray()
        self._position = 0
        self._next_part: tuple[str, bytes] | None = None

    async def next_name(self) -> str:
        """Return the name of the stream that comes next, without consuming it."""
        if self._next_part is None:
            self._next_part = await self._read_part()
        return self._next_part[0]

    async def stream(self, name: str) -> AsyncGenerator[bytes, None]:
        if await self.next_name() != name:
            raise self._damaged(f"{name} is missing")
        while await self.next_name() == name and self._next_part:
            (_, content), self._next_part = self._next_part, None
            if content:
                yield content

    async def whole(self, name: str, most_bytes: int) -> bytes:
        """Read all of the next stream, which must be called `name` and fit in `most_bytes`."""
        content = bytearray()
        async for part in self.stream(name):
            content += part
            if len(content) > most_bytes:
                raise self._damaged(f"{name} is too large")
        return bytes(content)

    async def end(self) -> None:
        """Check that the tar ends here."""
        if await self.next_name() != _END_STREAM or await self._take(len(END)) != END:
            raise self._damaged("it does not end where it should")
        if self._buffer or await self._next_chunk():
            raise self._damaged("more follows its end")

    async def _next_chunk(self) -> bytes:
        async for chunk in self._chunks:
            if chunk:
                return chunk
        return b""

    async def _take(self, size: int) -> bytes:
        while len(self._buffer) < size:
            if not (chunk := await self._next_chunk()):
                raise self._damaged("it is cut short")
            self._buffer += chunk
        taken = bytes(self._buffer[:size])
        del self._buffer[:size]
        return taken

    async def _read_part(self) -> tuple[str, bytes]:
        header = await self._take(tarfile.BLOCKSIZE)
        try:
            member = tarfile.TarInfo.frombuf(header, "utf-8", "surrogateescape")
        except tarfile.HeaderError as error:
            raise self._damaged("a header is damaged") from error
        if not 0 <= member.size <= PART_BYTES:
            raise self._damaged("a header is damaged")
        content, padding = await self._take(member.size), _padding(member.size)
        expected = await asyncio.to_thread(self._seals.header_for, member.name, content)
        if header != expected or await self._take(len(padding)) != padding:
            raise self._damaged("it has been altered")
        self._position += len(header) + len(content) + len(padding)
        return member.name.rpartition(".")[0], content

    def _damaged(self, fault: str) -> Invalid:
        if not self._position:
            return Invalid(
                "The file is not from `cosmicac jobs export`, or its start is damaged. If you "
                "compressed it, undo that first."
            )
        return Invalid(f"The file is refused because {fault}. {_RETRY_ADVICE}")
