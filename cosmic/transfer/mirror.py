"""Copying a tree so that an interrupted copy can resume. The client and the daemon both use it.

Each side lists its files. What the destination lacks goes as a tar, in which a file may begin at an
offset. It grows there under a hidden name that tells which version of which file it is, and gets
its own name once it is whole. No link is ever followed, since jobs write in these trees.
"""

from __future__ import annotations

import errno
import hashlib
import json
import os
import posixpath
import shutil
import stat
import tarfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from cosmic.protocol.errors import Conflict, Invalid, NotFound
from cosmic.transfer import archive

FILE, FOLDER, LINK = "f", "d", "l"
_PARTIAL = ".cosmic-partial-"
_RESUME = "COSMIC.resume"
_NO_FOLLOW = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


class Entry(NamedTuple):
    kind: str
    size: int = 0
    mtime_ns: int = 0
    link: str = ""


Wanted = tuple[str, str, int]
"""A file to send: its path under the source's root, under the destination's, and the offset."""


def _digest(*facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]


def _partial_name(name: str, size: int, mtime_ns: int) -> str:
    """Return the hidden name under which this version of a file grows until it is complete."""
    return f"{_PARTIAL}{_digest(name)}-{_digest(size, mtime_ns)}"


@contextmanager
def _opened(root: Path, parts: Sequence[str]) -> Iterator[int]:
    """Yield a descriptor of the path `parts` under the root, following no link on the way."""
    with ExitStack() as cleanup:
        cleanup.callback(os.close, descriptor := os.open(root, os.O_RDONLY))
        for part in parts:
            cleanup.callback(os.close, descriptor := os.open(part, _NO_FOLLOW, dir_fd=descriptor))
        yield descriptor


def _entry(folder: int, name: str) -> Entry | None:
    with suppress(FileNotFoundError):
        file_stat = os.lstat(name, dir_fd=folder)
        if stat.S_ISLNK(file_stat.st_mode):
            return Entry(LINK, link=os.readlink(name, dir_fd=folder))
        if stat.S_ISREG(file_stat.st_mode):
            return Entry(FILE, file_stat.st_size, file_stat.st_mtime_ns)
        return Entry(FOLDER) if stat.S_ISDIR(file_stat.st_mode) else None
    return None


def listing(root: Path, path: str, deep: bool = True) -> Iterator[tuple[str, Entry]]:
    """Yield `path`, any partial copy of it, and with `deep` all that is under it.

    Each entry comes with its path from the root.
    """
    parts = archive.parts_of(path)
    top: Entry | None = Entry(FOLDER)
    try:
        with _opened(root, parts[:-1]) as folder:
            top = _entry(folder, parts[-1]) if parts else top
            for name in os.listdir(folder) if parts else ():
                is_ours = name.startswith(f"{_PARTIAL}{_digest(parts[-1])}")
                if is_ours and (entry := _entry(folder, name)):
                    yield "/".join([*parts[:-1], name]), entry
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        raise _unreadable(path, error) from error
    if top:
        yield "/".join(parts), top
    pending = [parts] if deep and top and top.kind == FOLDER else []
    while pending:
        parts = pending.pop()
        try:
            with _opened(root, parts) as folder:
                entries = [(name, _entry(folder, name)) for name in sorted(os.listdir(folder))]
        except OSError as error:
            raise _unreadable("/".join(parts), error) from error
        yield from (("/".join([*parts, name]), entry) for name, entry in entries if entry)
        pending += ([*parts, name] for name, entry in entries if entry and entry.kind == FOLDER)


def children(root: Path, path: str) -> dict[str, Entry]:
    """Return a folder's direct entries by name. For a file or link, return only its own entry."""
    parts = archive.parts_of(path)
    if not (top := dict(listing(root, path, deep=False)).get("/".join(parts))):
        raise NotFound(f"There is no {path} in the volume.")
    if top.kind != FOLDER:
        return {parts[-1]: top}
    try:
        with _opened(root, parts) as folder:
            return {
                name: entry
                for name in sorted(os.listdir(folder))
                if (entry := _entry(folder, name))
            }
    except OSError as error:
        raise _unreadable(path, error) from error


def remove(root: Path, path: str) -> None:
    """Remove a file or folder, and what an interrupted copy of it has left."""
    if not archive.parts_of(path):
        raise Invalid("Name what to remove. `cosmicac volumes delete` removes a whole volume.")
    if not (entries := dict(listing(root, path, deep=False))):
        raise NotFound(f"There is no {path} in the volume.")
    for name, entry in entries.items():
        *parents, last = archive.parts_of(name)
        try:
            with _opened(root, parents) as folder:
                pinned = f"/proc/self/fd/{folder}/{last}"
                shutil.rmtree(pinned) if entry.kind == FOLDER else os.unlink(pinned)
        except OSError as error:
            raise Conflict(
                f"Cannot remove all of {path}: {error.strerror}. Remove what a job has made from "
                "a job."
            ) from error


def _unreadable(path: str, error: OSError) -> Conflict:
    if error.errno == errno.ELOOP:
        return Conflict(f"{path} leads through a link. No link is followed: name the real folder.")
    return Conflict(
        f"Cannot read {path or '.'}: {error.strerror}. What a job has "
        "made must be readable by all: `chmod -R a+rX` in a job does that."
    )


def wanted(
    source: Mapping[str, Entry], source_path: str, present: Mapping[str, Entry], path: str
) -> Iterator[tuple[Wanted, int]]:
    """Yield each entry that the destination lacks, with the number of bytes to send.

    `present` is the destination's listing. A file of the same size and time counts as present.
    """
    for name, entry in source.items():
        if posixpath.basename(name).startswith(_PARTIAL):
            continue
        destination = posixpath.join(path, name[len(source_path) :].lstrip("/")).rstrip("/")
        if destination and present.get(destination) != entry:
            folder, base = posixpath.split(destination)
            partial = posixpath.join(folder, _partial_name(base, entry.size, entry.mtime_ns))
            offset = min(entry.size, present.get(partial, Entry(FILE)).size)
            yield (name, destination, offset), entry.size - offset


def packed(root: Path, files: Iterable[Wanted]) -> Iterator[bytes]:
    """Yield a tar of the wanted files, each from its offset on."""
    for name, destination, offset in files:
        parts, member = archive.parts_of(name), tarfile.TarInfo(destination)
        try:
            with _opened(root, parts[:-1]) as folder:
                entry = _entry(folder, parts[-1]) if parts else Entry(FOLDER)
                if entry and entry.kind == FILE:
                    with open(os.open(parts[-1], _NO_FOLLOW, dir_fd=folder), "rb", 0) as file:
                        yield from _file(member, file, offset)
                elif entry:
                    member.type = tarfile.SYMTYPE if entry.kind == LINK else tarfile.DIRTYPE
                    member.linkname, member.mode = entry.link, 0o755
                    yield archive.header(member)
        except OSError as error:
            raise _unreadable(name, error) from error
    yield archive.END


def _file(member: tarfile.TarInfo, file: Any, offset: int) -> Iterator[bytes]:
    file_stat = os.fstat(file.fileno())
    offset = file.seek(min(offset, file_stat.st_size))
    member.size, member.mode = file_stat.st_size - offset, file_stat.st_mode & 0o755
    member.pax_headers = {_RESUME: f"{offset} {file_stat.st_mtime_ns}"}
    yield member.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")
    yield from archive.content(file, member.size, member.name)


class _ResumingUnpacker(archive.Unpacker):
    """An unpacker that keeps a partly written file, so that a later copy can add the rest."""

    def _place(
        self, folder: int, name: str, member: tarfile.TarInfo, data: Any, linked: list[str] | None
    ) -> None:
        if not member.isreg():
            super()._place(folder, name, member, data, linked)
            return
        try:
            offset, mtime_ns = map(int, member.pax_headers[_RESUME].split())
        except (KeyError, ValueError):
            offset, mtime_ns = 0, int(member.mtime) * 10**9
        partial = _partial_name(name, offset + member.size, mtime_ns)
        flags = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
        with open(os.open(partial, flags, 0o600, dir_fd=folder), "wb", 0) as file:
            if not 0 <= offset <= os.fstat(file.fileno()).st_size:
                raise Conflict(f"{member.name} changed while it was copied. Run the copy again.")
            file.seek(offset)
            try:
                while block := data.read(archive.BLOCK):
                    while block:
                        block = block[file.write(block) :]
            except tarfile.TarError as error:
                raise Invalid(f"The archive is cut short, in {member.name}.") from error
            file.truncate()
            os.fchmod(file.fileno(), self._mode(member))
            with suppress(OverflowError):
                os.utime(file.fileno(), ns=(mtime_ns, mtime_ns))
        os.replace(partial, name, src_dir_fd=folder, dst_dir_fd=folder)

    def drop_partials(self, written: Mapping[tuple[str, ...], list[str]]) -> None:
        """Remove the partial copies of other versions of the files that are now complete."""
        for parts, names in written.items():
            prefixes = {f"{_PARTIAL}{_digest(name)}" for name in names}
            with suppress(OSError), self._inside(list(parts)) as folder:
                for child in os.listdir(folder):
                    if child.rpartition("-")[0] in prefixes:
                        os.unlink(child, dir_fd=folder)


def unpack(
    stream: archive.Readable,
    root: Path,
    open_to_all: bool = False,
    before_each: Callable[[int], None] = lambda size: None,
) -> None:
    """Unpack what `packed` made under `root`. `before_each` is called with each member's size."""
    unpacker = _ResumingUnpacker(root, open_to_all)
    written: dict[tuple[str, ...], list[str]] = {}
    for member, data in archive.members(stream):
        before_each(member.size)
        unpacker.add(parts := archive.parts_of(member.name), member, data)
        written.setdefault(tuple(parts[:-1]), []).extend(parts[-1:])
    unpacker.drop_partials(written)


def as_lines(items: Iterable[object]) -> Iterator[bytes]:
    """Yield the items as lines of JSON, joined into blocks."""
    return archive.in_blocks(json.dumps(item).encode() + b"\n" for item in items)
