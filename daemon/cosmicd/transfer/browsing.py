"""Browsing a job's workspace, output and checkpoints, one folder or one file at a time."""

import asyncio
import posixpath
import stat
import tarfile
from collections.abc import AsyncGenerator, Iterator

from cosmic.protocol.errors import Invalid, NotFound
from cosmic.transfer import archive
from cosmicd import aio
from cosmicd.backends.interface import Backend
from cosmicd.backends.interface.launch import ContainerRef
from cosmicd.backends.interface.storage import FolderEntry
from cosmicd.guest.paths import CHECKPOINT_DIR, OUTPUT_DIR, WORKSPACE
from cosmicd.transfer import files

_ROOTS = (WORKSPACE, OUTPUT_DIR, CHECKPOINT_DIR)


async def folder(
    backend: Backend, container: ContainerRef, running: bool, path: str
) -> list[FolderEntry]:
    """List a folder in a job, with subfolders first and then by name."""
    path = posixpath.normpath(files.absolute(path))
    if not f"{path}/".startswith(tuple(f"{root}/" for root in _ROOTS)):
        raise Invalid(f"Only {', '.join(_ROOTS)} can be listed. `cosmicac jobs cp` fetches others.")
    try:
        entries = await backend.storage.list_folder(container, path)
    except (FileNotFoundError, NotADirectoryError) as error:
        if path in _ROOTS:
            return []
        raise NotFound(f"{container.name} has no folder {path}.") from error
    except PermissionError:
        # A link, or a folder that only root may read, can be read only through a container.
        _, tar = await files.send(backend, container, running, path)
        async with files.reading(tar) as reader:
            entries = await asyncio.to_thread(list, _top_level(path, reader))
    return sorted(entries, key=lambda entry: (entry.kind != "folder", entry.name))


def _mode_of(member: tarfile.TarInfo) -> int:
    if member.isdir():
        return stat.S_IFDIR
    if member.issym():
        return stat.S_IFLNK
    return stat.S_IFREG if member.isreg() or member.islnk() else 0


def _top_level(path: str, reader: archive.ChunkReader) -> Iterator[FolderEntry]:
    """Yield the direct children of the folder that a tar holds."""
    members = (member for member, _ in archive.members(reader))
    if not ((top := next(members, None)) and top.isdir()):
        raise NotFound(f"{path} is no folder.")
    depth = len(archive.parts_of(top.name)) + 1
    for member in members:
        if len(parts := archive.parts_of(member.name)) == depth:
            yield FolderEntry.of(parts[-1], _mode_of(member), member.size, member.mtime)


async def file(
    backend: Backend, container: ContainerRef, running: bool, path: str
) -> AsyncGenerator[bytes, None]:
    """Yield the content of one regular file in a job."""
    _, tar = await files.send(backend, container, running, path)
    async with files.reading(tar) as reader:
        async for chunk in aio.iterate_in_thread(_content(path, reader)):
            yield chunk


def _content(path: str, reader: archive.ChunkReader) -> Iterator[bytes]:
    """Yield the content of a tar's first member, which must be a regular file."""
    _, data = next(members := archive.members(reader), (None, None))
    if data is None:
        raise Invalid(f"{path} is no ordinary file. `cosmicac jobs cp` fetches a folder.")
    yield from iter(lambda: data.read(archive.BLOCK), b"")
    # Only the end of the archive shows that the sender had no error.
    for _ in members:
        pass
    reader.read_to_end()
