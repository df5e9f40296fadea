"""Browsing a job's files, one folder or one file at a time."""

import asyncio
import stat
import tarfile
from collections.abc import AsyncGenerator, Iterator
from contextlib import suppress

from cosmic.protocol.errors import Conflict, Invalid, NotFound
from cosmic.transfer import archive
from cosmicd import aio, tar_streams
from cosmicd.backends.host import folders
from cosmicd.backends.interface import Backend
from cosmicd.backends.interface.launch import ContainerRef
from cosmicd.backends.interface.storage import FolderEntry
from cosmicd.backends.shell import Shell
from cosmicd.guest.paths import CHECKPOINT_DIR, OUTPUT_DIR, WORKSPACE
from cosmicd.transfer import downloads, files

_ROOTS = (WORKSPACE, OUTPUT_DIR, CHECKPOINT_DIR)


def is_in_own_folder(path: str) -> bool:
    """Return whether a path is in the job's workspace, output or checkpoints."""
    return f"{path}/".startswith(tuple(f"{root}/" for root in _ROOTS))


async def folder(
    backend: Backend, container: ContainerRef, running: bool, path: str
) -> list[FolderEntry]:
    """List a folder in a job, with subfolders first and then by name."""
    path = files.normalized(path)
    try:
        entries = await _entries(backend, container, running, path)
    except (FileNotFoundError, NotADirectoryError) as error:
        if path in _ROOTS:
            return []
        raise NotFound(f"{container.name} has no folder {path}.") from error
    return sorted(entries, key=lambda entry: (entry.kind != "folder", entry.name))


async def _entries(
    backend: Backend, container: ContainerRef, running: bool, path: str
) -> list[FolderEntry]:
    """List a folder in the cheapest way that can reach it."""
    if is_in_own_folder(path):
        # A link, or a folder that only root may read, can be read only through a container.
        with suppress(PermissionError):
            return await backend.storage.list_folder(container, path)
    if running:
        return await folders.list_through(
            Shell.in_job(backend.access, container.target, True), path
        )
    _, tar = await files.send(backend, container, running, path)
    async with tar_streams.reading(tar) as reader:
        return await asyncio.to_thread(list, _top_level(path, reader))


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
    _, tar = await downloads.download(backend, container, running, path)
    async with tar_streams.reading(tar) as reader:
        async for chunk in aio.iterate_in_thread(_content(path, reader)):
            yield chunk


def _content(path: str, reader: archive.ChunkReader) -> Iterator[bytes]:
    """Yield the content of a tar's only member, which must be a regular file."""
    member, data = next(members := archive.members_to_end(reader), (None, None))
    if member is None or data is None:
        raise Invalid(f"{path} is no ordinary file. `cosmicac jobs cp` fetches a folder.")
    yield from archive.blocks(data, member.size, path)
    # A browser cannot take a second version, but it does discard a download that is cut off.
    if next(members, None):
        raise Conflict(f"{path} changed while it was read. Download it again.")
