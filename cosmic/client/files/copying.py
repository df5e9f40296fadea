"""Copying files into and out of a job."""

from __future__ import annotations

import os
import posixpath
import re
import stat
import tarfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from cosmic.client.transport.daemon import Transport, route
from cosmic.protocol.errors import Invalid, NotFound
from cosmic.transfer import archive

OnProgress = Callable[[int, int | None], None]
"""A progress callback. It gets the bytes done, and the total if that is known."""


def _means_contents(path: str) -> bool:
    """Return whether the path, like `data/.`, means a folder's contents and not the folder."""
    return posixpath.basename(path.rstrip("/")) in ("", ".", "..")


def reported(chunks: Iterable[bytes], total: int, progress: OnProgress | None) -> Iterator[bytes]:
    """Yield the chunks joined into blocks, and report the progress after each block."""
    done = 0
    for block in archive.in_blocks(chunks):
        yield block
        done += len(block)
        if progress:
            progress(min(done, total), total)


def upload(
    transport: Transport, job: str, source: str, destination: str, progress: OnProgress | None
) -> None:
    if not os.path.exists(source):
        raise NotFound(f"There is no {source} here to copy.")
    if not os.path.isfile(source) and not os.path.isdir(source):
        raise Invalid(f"{source} is neither a file nor a folder.")

    def chunks() -> Iterator[bytes]:
        yield from archive.pack(archive.walk(Path(source), "item"))
        yield archive.header(tarfile.TarInfo("complete")) + archive.END

    stats = (path.lstat() for path, _ in archive.walk(Path(source), "")) if progress else ()
    total = sum(file_stat.st_size for file_stat in stats if stat.S_ISREG(file_stat.st_mode))
    name = "." if _means_contents(source) else Path(source).name
    path = route("jobs", job, "files", path=destination, name=name)
    with transport.open("PUT", path, reported(chunks(), total, progress)):
        pass


class ProgressReader:
    """A readable stream that reports its progress as it is read."""

    def __init__(
        self,
        stream: archive.Readable,
        total: int | None,
        progress: OnProgress | None,
        done: int = 0,
    ):
        self._stream, self._total, self._progress = stream, total, progress
        self._done = done

    def read(self, size: int) -> bytes:
        data = self._stream.read(size)
        self._done += len(data)
        if self._progress:
            self._progress(min(self._done, self._total or self._done), self._total)
        return data

    def read_to_end(self) -> None:
        """Read the rest of the reply, since only its end shows that the daemon had no error."""
        while self.read(archive.BLOCK):
            pass


def download(
    transport: Transport, job: str, source: str, destination: str, progress: OnProgress | None
) -> Path:
    target = Path(destination).expanduser()
    if (target.is_dir() or destination.endswith("/")) and not _means_contents(source):
        target /= posixpath.basename(source.rstrip("/"))
    special = target.exists() and not (target.is_file() or target.is_dir())
    if special or destination == "-" or re.match("/dev/(std|fd/)", destination):
        raise Invalid(
            f"{destination} is no ordinary file. Use `cosmicac jobs exec JOB -- cat PATH`."
        )
    with transport.open("GET", route("jobs", job, "files", path=source)) as reply:
        target.parent.mkdir(parents=True, exist_ok=True)
        stream = ProgressReader(reply, int(reply.headers.get("Cosmic-Size", 0)) or None, progress)
        archive.unpack_item(stream, target)
        stream.read_to_end()
    return target
