"""Reporting how far a transfer has got."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import IO, cast

from cosmic.transfer import archive

OnProgress = Callable[[int, int | None], None]
"""A progress callback. It gets the bytes done, and the total if that is known."""


class Progress:
    """Counts the bytes that are read through it, and passes the count to a callback."""

    def __init__(self, callback: OnProgress | None, total: int | None = None) -> None:
        self._callback = callback
        self.total = total
        self.done = 0

    def add(self, size: int) -> None:
        self.done += size
        if self._callback:
            self._callback(min(self.done, self.total or self.done), self.total or None)

    def reader(self, stream: archive.Readable) -> archive.Readable:
        return _CountingReader(stream, self)

    def members(self, found: Iterable[archive.Member]) -> Iterator[archive.Member]:
        return ((member, data and self.reader(data)) for member, data in found)


class _CountingReader:
    def __init__(self, stream: archive.Readable, progress: Progress) -> None:
        self._stream, self._progress = stream, progress

    def read(self, size: int) -> bytes:
        data = self._stream.read(size)
        self._progress.add(len(data))
        return data

    def seek(self, offset: int) -> None:
        """Skip a hole in a sparse file, which counts as done."""
        file = cast(IO[bytes], self._stream)
        self._progress.add(offset - file.tell())
        file.seek(offset)
