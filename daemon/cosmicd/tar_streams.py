"""Passing a tar from the event loop through blocking code, which runs in a thread."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Iterator
from contextlib import aclosing, asynccontextmanager
from itertools import chain

from cosmic.transfer import archive
from cosmicd import aio

Chunks = AsyncGenerator[bytes, None]

_CHANGE_WARNINGS = (
    "file changed as we read it",
    "padding with zeros",
    "socket ignored",
    "File removed before we read it",
)
_VANISHED_ERRORS = ("No such file or directory", "Not a directory", "previous errors")


class Reader(archive.ChunkReader):
    """A blocking file, for use in a thread, that reads chunks from the event loop."""

    def __init__(self, chunks: AsyncIterator[bytes]) -> None:
        super().__init__(aio.iterate_from_thread(chunks))


@asynccontextmanager
async def reading(chunks: Chunks) -> AsyncIterator[archive.ChunkReader]:
    """Open the chunks as a file for a thread, and close them at the end."""
    async with aclosing(chunks), aio.as_blocking_iterator(_batches(chunks)) as batches:
        yield archive.ChunkReader(chain.from_iterable(batches))


async def _batches(chunks: Chunks) -> AsyncGenerator[list[bytes], None]:
    """Group small chunks, since each item that goes to a thread costs a switch of threads."""
    batch, size = [], 0
    async for chunk in chunks:
        batch.append(chunk)
        size += len(chunk)
        if size >= archive.BLOCK:
            yield batch
            batch, size = [], 0
    yield batch


async def transformed(
    tar: Chunks, transform: Callable[[archive.ChunkReader], Iterable[bytes]]
) -> Chunks:
    """Yield the bytes that the blocking function `transform` makes of a tar."""
    async with reading(tar) as reader:
        async for block in aio.iterate_in_thread(archive.in_blocks(transform(reader))):
            yield block


def with_members(
    tar: Chunks, rewrite: Callable[[Iterator[archive.Member]], Iterable[archive.Member]]
) -> Chunks:
    """Yield the members that `rewrite` makes of a tar's, as a tar without END. It may block."""

    def transform(reader: archive.ChunkReader) -> Iterator[bytes]:
        for member, data in rewrite(archive.members_to_end(reader)):
            yield from archive.exact_copy(member, data)

    return transformed(tar, transform)


async def rewritten(
    tar: Chunks, rewrite: Callable[[Iterator[archive.Member]], Iterable[archive.Member]]
) -> Chunks:
    """Yield a whole tar of the members that `rewrite` makes of a tar's. It may block."""
    async with aclosing(with_members(tar, rewrite)) as chunks:
        async for chunk in chunks:
            yield chunk
    yield archive.END


def for_any_tar(tar: Chunks) -> Chunks:
    """Yield a tar with its holes filled in and no extended attributes, as busybox needs it."""

    def transform(reader: archive.ChunkReader) -> Iterator[bytes]:
        yield from archive.pack(archive.members_to_end(reader))
        yield archive.END

    return transformed(tar, transform)


def serious_errors(stderr: str, may_vanish: bool) -> list[str]:
    """Return tar's complaints, less those that a running job causes all the time.

    With `may_vanish`, the caller notices by itself which files tar could not find.
    """
    harmless = _CHANGE_WARNINGS + (_VANISHED_ERRORS if may_vanish else ())
    lines = stderr.splitlines() or ["it gave no reason"]
    return [line for line in lines if not line.endswith(harmless)]
