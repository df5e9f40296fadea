"""Tar streams, written and read in constant memory. An archive that is read is never trusted."""

from __future__ import annotations

import tarfile
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Protocol, cast

from cosmic.protocol.errors import Conflict, Invalid
from cosmic.transfer import sparse

BLOCK = 1 << 20
MAX_PATH_BYTES = 4096
END = bytes(2 * tarfile.BLOCKSIZE)
XATTR = "SCHILY.xattr."
_PAX_NAMES = ("path", "linkpath")


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


Member = tuple[tarfile.TarInfo, Readable | None]
"""A tar header, with the content if it is a file's. Every copy moves files as a series of these."""


class ChunkReader:
    """A readable file over an iterator of chunks."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._chunk, self._position = b"", 0

    def read(self, size: int) -> bytes:
        while self._position == len(self._chunk):
            if (chunk := next(self._chunks, None)) is None:
                return b""
            self._chunk, self._position = chunk, 0
        data = self._chunk[self._position : self._position + size]
        self._position += len(data)
        return data

    def read_to_end(self) -> None:
        for _ in self._chunks:
            pass


def header(member: tarfile.TarInfo) -> bytes:
    """Return a member's header in GNU's format, which the tar of every image reads."""
    return member.tobuf(tarfile.GNU_FORMAT, "utf-8", "surrogateescape")


def pax_header(member: tarfile.TarInfo) -> bytes:
    """Return a member's header with its `pax_headers`."""
    return member.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")


def user_attributes(member: tarfile.TarInfo) -> dict[str, str]:
    """Return those of a member's `pax_headers` that hold its `user.*` extended attributes."""
    return {
        key: text for key, text in member.pax_headers.items() if key.startswith(f"{XATTR}user.")
    }


def blocks(file: Readable, size: int, name: str) -> Iterator[bytes]:
    """Yield the next `size` bytes of a file. `name` is for the error if it has fewer."""
    while size:
        try:
            block = file.read(min(size, BLOCK))
        except tarfile.TarError as error:
            raise Invalid(f"The archive is cut short, in {name}.") from error
        if not block:
            raise Conflict(f"{name} got shorter while it was copied. Try again.")
        size -= len(block)
        yield block


def all_blocks(file: Readable) -> Iterator[bytes]:
    """Yield the rest of a file or of a member's content."""
    try:
        yield from iter(lambda: file.read(BLOCK), b"")
    except tarfile.TarError as error:
        raise Invalid("The archive is cut short.") from error


def content(file: Readable, size: int, name: str) -> Iterator[bytes]:
    """Yield `size` bytes of a file, padded to a whole number of tar blocks."""
    yield from blocks(file, size, name)
    if padding := -size % tarfile.BLOCKSIZE:
        yield bytes(padding)


def placed_blocks(member: tarfile.TarInfo, data: Readable) -> Iterator[tuple[int, bytes]]:
    """Yield each block of a member's content with its offset. Holes are skipped."""
    extents = sparse.extents_of(member)
    for offset, size in [(0, member.size)] if extents is None else extents:
        if extents:
            cast(IO[bytes], data).seek(offset)
        position = offset
        for block in blocks(data, size, member.name):
            yield position, block
            position += len(block)


def exact_copy(member: tarfile.TarInfo, data: Readable | None) -> Iterator[bytes]:
    """Yield a member that was read from a tar, with its extended attributes and its holes."""
    member.type = tarfile.REGTYPE if data else member.type
    member.pax_headers = {key: text for key, text in member.pax_headers.items() if key != "size"}
    extents = sparse.extents_of(member)
    stored, table = (member, b"") if extents is None else sparse.as_stored(member, extents)
    yield pax_header(stored) + table
    if data:
        yield from (block for _, block in placed_blocks(member, data))
        if padding := -stored.size % tarfile.BLOCKSIZE:
            yield bytes(padding)


def pack(
    found: Iterable[Member], encode: Callable[[tarfile.TarInfo], bytes] = header
) -> Iterator[bytes]:
    """Yield the members as a tar, in large blocks and without END."""

    def pieces() -> Iterator[bytes]:
        for member, data in found:
            yield encode(member)
            if data:
                yield from content(data, member.size, member.name)

    return in_blocks(pieces())


def in_blocks(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Join small chunks, since each costs a system call and a turn of the daemon's loop."""
    gathered: list[bytes] = []
    size = 0
    for chunk in chunks:
        gathered.append(chunk)
        size += len(chunk)
        if size >= BLOCK:
            yield b"".join(gathered)
            gathered, size = [], 0
    if size:
        yield b"".join(gathered)


def members(stream: Readable) -> Iterator[Member]:
    """Yield each member, with its content if it is a file. Read that before the next member."""
    file = _ForwardOnlyFile(stream)
    try:
        with tarfile.open(fileobj=file, mode="r:", encoding="utf-8") as tar:  # type: ignore[call-overload]
            # In an empty archive, a second `next()` would seek back to its start.
            first = tar.firstmember
            while first and (member := tar.next()):
                sparse.correct(member, tar)
                if not member.isreg():
                    yield member, None
                elif member.sparse is None:
                    yield member, _Content(file, member.size)
                else:
                    yield member, tar.extractfile(member)
                tar.members.clear()
    except tarfile.TarError as error:
        raise Invalid(f"The archive is damaged or cut short: {error}.") from error


def members_to_end(stream: Readable) -> Iterator[Member]:
    """Yield each member, and then read the rest of the stream.

    A tar that is cut between two members looks whole. Only the stream's own end shows otherwise.
    """
    yield from members(stream)
    while stream.read(BLOCK):
        pass


class _ForwardOnlyFile:
    """A stream as a file that seeks only forwards.

    It replaces tarfile's stream mode, which copies each byte three times.
    """

    def __init__(self, stream: Readable) -> None:
        self._stream = stream
        self._position = 0
        self._last = b""
        self._pushed_back = b""

    def tell(self) -> int:
        return self._position

    def seekable(self) -> bool:
        return True

    def read(self, size: int) -> bytes:
        if size > 16 * BLOCK:
            raise Invalid("The archive has a header that is too large.")
        pieces = [self._pushed_back] if self._pushed_back else []
        missing, self._pushed_back = size - len(self._pushed_back), b""
        while missing > 0 and (more := self._stream.read(missing)):
            pieces.append(more)
            missing -= len(more)
        data = b"".join(pieces)
        self._position += len(data)
        self._last = data[-1:]
        return data

    def seek(self, position: int) -> None:
        """Skip forward, or go back one byte, as tarfile does to check that a member was whole."""
        if position == self._position - 1:
            self._position, self._pushed_back = position, self._last
        while self._position < position and self.read(min(position - self._position, BLOCK)):
            pass


class _Content:
    """The content of a member without holes. tarfile's own reader copies each byte twice."""

    def __init__(self, file: _ForwardOnlyFile, size: int) -> None:
        self._file, self._left = file, size

    def read(self, size: int) -> bytes:
        size = min(size, self._left)
        if len(data := self._file.read(size)) < size:
            raise tarfile.ReadError("unexpected end of data")
        self._left -= size
        return data


def parts_of(name: str) -> list[str]:
    """Split a path from an archive into its names, and refuse one that could lead outside."""
    if len(name) > MAX_PATH_BYTES or "\0" in name:
        raise Invalid(f"A path in an archive can have up to {MAX_PATH_BYTES:,} bytes, and no NUL.")
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if name.startswith("/") or ".." in parts:
        raise Invalid(f"{name!r} is outside what is being copied. Nothing is written there.")
    return parts


def moved(found: Iterable[Member], new_top: str, top: str | None = None) -> Iterator[Member]:
    """Yield the members with the start of their paths, `top`, replaced by `new_top`.

    By default `top` is the first member's path. A member that is not under it is refused.
    """
    old = None if top is None else parts_of(top)

    def rename(name: str, old: list[str]) -> str:
        if (parts := parts_of(name))[: len(old)] != old:
            raise Invalid(f"The archive holds {name!r}, which was not asked for.")
        return "/".join([*parts_of(new_top), *parts[len(old) :]]) or "."

    for member, data in found:
        if old is None:
            old = parts_of(member.name)
        member.name = rename(member.name, old)
        if member.islnk():
            member.linkname = rename(member.linkname, old)
        # These would override the new names when the member is written again.
        member.pax_headers = {
            key: value for key, value in member.pax_headers.items() if key not in _PAX_NAMES
        }
        yield member, data
