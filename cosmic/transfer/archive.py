"""Tar streams, written and read in constant memory. An archive that is read is never trusted."""

from __future__ import annotations

import os
import shutil
import stat
import tarfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Protocol

from cosmic.protocol.errors import Conflict, Invalid

BLOCK = 1 << 20
MAX_PATH_BYTES = 4096
END = bytes(2 * tarfile.BLOCKSIZE)

Entry = tuple[Path, str]
"""A file, folder or link, and its name in the archive."""
Member = tuple[tarfile.TarInfo, IO[bytes] | None]


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


class ChunkReader:
    """A readable file over an iterator of chunks."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._rest = memoryview(b"")

    def read(self, size: int) -> bytes:
        while not self._rest:
            if (chunk := next(self._chunks, None)) is None:
                return b""
            self._rest = memoryview(chunk)
        data, self._rest = self._rest[:size], self._rest[size:]
        return bytes(data)

    def read_to_end(self) -> None:
        for _ in self._chunks:
            pass


def walk(top: Path, name: str) -> Iterator[Entry]:
    """Yield `top` and all that is under it. A link is followed only if it is `top` itself."""
    pending = [(top.resolve(strict=True), name)]
    while pending:
        path, name = pending.pop()
        yield path, name
        if stat.S_ISDIR(path.lstat().st_mode):
            pending += [
                (path / child, f"{name}/{child}") for child in sorted(os.listdir(path))[::-1]
            ]


def header(member: tarfile.TarInfo) -> bytes:
    return member.tobuf(tarfile.GNU_FORMAT, "utf-8", "surrogateescape")


def content(file: Readable, size: int, name: str) -> Iterator[bytes]:
    """Yield `size` bytes of a file, padded to a whole number of tar blocks."""
    left = size
    while left:
        data = file.read(min(left, BLOCK))
        if not data:
            raise Conflict(f"{name} got shorter while it was copied. Try again.")
        left -= len(data)
        yield data if left else data + bytes(-size % tarfile.BLOCKSIZE)


def pack(entries: Iterable[Entry]) -> Iterator[bytes]:
    """Yield the entries as tar members, without END. Sockets, pipes and devices are left out."""
    # Busybox's tar could not fill a read-only folder, so one gets its own mode only at the end.
    read_only: list[bytes] = []
    for path, name in entries:
        file_stat = path.lstat()
        member = tarfile.TarInfo(name)
        member.mode, member.mtime = file_stat.st_mode & 0o777, max(0, int(file_stat.st_mtime))
        if stat.S_ISDIR(file_stat.st_mode):
            member.type = tarfile.DIRTYPE
            if not member.mode & stat.S_IWUSR:
                read_only.append(header(member))
                member.mode |= stat.S_IWUSR
            yield header(member)
        elif stat.S_ISLNK(file_stat.st_mode):
            member.type, member.linkname = tarfile.SYMTYPE, os.readlink(path)
            yield header(member)
        elif stat.S_ISREG(file_stat.st_mode):
            member.size = file_stat.st_size
            with path.open("rb", buffering=0) as file:
                yield header(member)
                yield from content(file, member.size, str(path))
    yield from reversed(read_only)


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
    yield b"".join(gathered)


def members(stream: Readable) -> Iterator[Member]:
    """Yield each member, with its content if it is a file. Read that before the next member."""
    try:
        with tarfile.open(fileobj=_ForwardOnlyFile(stream), mode="r:", encoding="utf-8") as tar:  # type: ignore[call-overload]
            # In an empty archive, a second `next()` would seek back to its start.
            first = tar.firstmember
            while first and (member := tar.next()):
                yield member, tar.extractfile(member) if member.isreg() else None
                tar.members.clear()
    except tarfile.TarError as error:
        raise Invalid(f"The archive is damaged or cut short: {error}.") from error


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
        return False

    def read(self, size: int) -> bytes:
        if size > 16 * BLOCK:
            raise Invalid("The archive has a header that is too large.")
        data, self._pushed_back = self._pushed_back, b""
        while len(data) < size and (more := self._stream.read(size - len(data))):
            data += more
        self._position += len(data)
        self._last = data[-1:]
        return data

    def seek(self, position: int) -> None:
        # tarfile steps one byte back, to check that the member before was whole.
        if position == self._position - 1:
            self._position, self._pushed_back = position, self._last
        while self._position < position and self.read(min(position - self._position, BLOCK)):
            pass


def parts_of(name: str) -> list[str]:
    """Split a path from an archive into its names, and refuse one that could lead outside."""
    if len(name) > MAX_PATH_BYTES or "\0" in name:
        raise Invalid(f"A path in an archive can have up to {MAX_PATH_BYTES:,} bytes, and no NUL.")
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if name.startswith("/") or ".." in parts:
        raise Invalid(f"{name!r} is outside what is being copied. Nothing is written there.")
    return parts


class Unpacker:
    """A writer of tar members under one folder, which follows no link on the way.

    A file gets its name only once it is whole.
    """

    def __init__(self, root: Path, open_to_all: bool = False) -> None:
        self._root = root
        self._open_to_all = open_to_all
        self._folders: list[tuple[list[str], tarfile.TarInfo]] = []

    @contextmanager
    def _inside(self, parts: list[str]) -> Iterator[int]:
        """Yield a descriptor of a folder under the root, creating it and its parents if need be."""
        folder = os.open(self._root, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for depth, part in enumerate(parts, 1):
                with suppress(FileExistsError):
                    os.mkdir(part, dir_fd=folder)
                    if self._open_to_all:
                        os.chmod(part, 0o777, dir_fd=folder)
                if not stat.S_ISDIR(os.lstat(part, dir_fd=folder).st_mode):
                    raise Invalid(
                        f"{'/'.join(parts[:depth])} is a file or a link, where the "
                        "copy has a folder. Move it away, or copy somewhere else."
                    )
                inner = os.open(part, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
                os.close(folder)
                folder = inner
            yield folder
        finally:
            os.close(folder)

    def _mode(self, member: tarfile.TarInfo) -> int:
        if self._open_to_all:
            return 0o777 if member.isdir() or member.mode & 0o100 else 0o666
        return member.mode & 0o777

    def add(
        self, parts: list[str], member: tarfile.TarInfo, data: Any, linked: list[str] | None = None
    ) -> None:
        """Write one member at the path `parts`. For a hard link, `linked` is its target's path."""
        try:
            if member.isdir():
                with self._inside(parts) as folder:
                    if parts:
                        os.fchmod(folder, self._mode(member) | 0o700)
                        self._folders.append((parts, member))
            elif parts and (member.isreg() or member.issym() or linked):
                with self._inside(parts[:-1]) as folder:
                    self._place(folder, parts[-1], member, data, linked)
        except OSError as error:
            if isinstance(error, ConnectionError):
                raise
            where = self._root.joinpath(*parts)
            raise Conflict(f"Cannot write {where}: {error.strerror}.") from error

    def _place(
        self, folder: int, name: str, member: tarfile.TarInfo, data: Any, linked: list[str] | None
    ) -> None:
        """Write a file or link under a temporary name, and then rename it into place."""
        partial = f".cosmic-partial-{os.urandom(6).hex()}"
        try:
            if member.issym():
                os.symlink(member.linkname, partial, dir_fd=folder)
            elif linked:
                with self._inside(linked[:-1]) as source:
                    os.link(
                        linked[-1],
                        partial,
                        src_dir_fd=source,
                        dst_dir_fd=folder,
                        follow_symlinks=False,
                    )
            else:
                self._write(folder, partial, member, data)
            os.replace(partial, name, src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(partial, dir_fd=folder)

    def _write(self, folder: int, name: str, member: tarfile.TarInfo, data: Any) -> None:
        descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
        with open(descriptor, "wb") as file:
            try:
                shutil.copyfileobj(data, file, BLOCK)
            except tarfile.TarError as error:
                raise Invalid(f"The archive is cut short, in {member.name}.") from error
            file.flush()
            self._set_mode_and_time(descriptor, member)

    def _set_mode_and_time(self, descriptor: int, member: tarfile.TarInfo) -> None:
        os.fchmod(descriptor, self._mode(member))
        with suppress(OverflowError, ValueError):
            os.utime(descriptor, (member.mtime, member.mtime))

    def finish(self) -> None:
        """Set the folders' modes and times.

        This comes last, since writing in a folder needs write permission and changes its time.
        """
        for parts, member in reversed(self._folders):
            with self._inside(parts) as folder:
                self._set_mode_and_time(folder, member)


def unpack(found: Iterable[Member], root: Path, open_to_all: bool = False) -> list[str]:
    """Unpack every member under `root`, and return the names of those that are not folders."""
    unpacker, names = Unpacker(root, open_to_all), []
    for member, data in found:
        linked = parts_of(member.linkname) if member.islnk() else None
        unpacker.add(parts := parts_of(member.name), member, data, linked)
        if not member.isdir():
            names.append("/".join(parts))
    unpacker.finish()
    return names


def without_top(found: Iterable[Member]) -> Iterator[Member]:
    """Yield the members of an archive of one folder, named from inside that folder."""
    depth = None
    for member, data in found:
        parts = parts_of(member.name)
        depth = len(parts) if depth is None else depth
        member.name = "/".join(parts[depth:])
        if member.islnk():
            member.linkname = "/".join(parts_of(member.linkname)[depth:])
        yield member, data


def unpack_item(stream: Readable, destination: Path) -> None:
    """Unpack an archive of one file or folder as `destination`, and touch nothing beside it."""
    destination = destination.resolve()
    top: list[str] | None = None
    existed = destination.is_dir()
    unpacker = Unpacker(destination if existed else destination.parent)

    def moved(name: str) -> list[str]:
        parts = parts_of(name)
        if top is None or parts[: len(top)] != top:
            raise Invalid(f"The archive holds {name!r}, which was not asked for.")
        return ([destination.name] if not existed else []) + parts[len(top) :]

    for member, data in members(stream):
        if top is None:
            top = parts_of(member.name)
            if existed and not member.isdir():
                raise Invalid(f"{destination} is a folder, and what is copied is not. Name a file.")
        linked = moved(member.linkname) if member.islnk() else None
        unpacker.add(moved(member.name), member, data, linked)
    unpacker.finish()
