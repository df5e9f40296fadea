"""Reading folders into a backup, so that every file in it is whole."""

import asyncio
import posixpath
import time
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path

from cosmic.transfer import archive, changing_files
from cosmicd.backends.interface import Backend
from cosmicd.backends.interface.launch import ContainerRef
from cosmicd.backends.interface.volumes import VolumeStore
from cosmicd.backup.records import Folder
from cosmicd.backup.repository import Choose, Repository
from cosmicd.operations.exporting import without_mounts
from cosmicd.transfer import downloads, files
from cosmicd.transfer.sent_files import FRESH_S, Sampled

_Versions = dict[str, tuple[int, int]]
"""Each file's size and mtime, by its name."""
_CHECKED_AT_ONCE = 5000


async def save_job_folder(
    repository: Repository,
    backend: Backend,
    container: ContainerRef,
    path: str,
    is_running: bool,
    choose: Choose = iter,
) -> Folder:
    """Store one of a job's own folders, without what is mounted in it."""
    if not is_running or any(mount.target == path for mount in container.mounts):
        tar = backend.storage.export_folder(without_mounts(container), path)
        return Folder(tar=await repository.save_tar(tar, choose))
    container, mounted = files.without_mounts_under(container, path)
    prefixes = tuple(f"{posixpath.basename(path)}/{name}/" for name in mounted)
    left_out: list[str] = []
    removed: list[str] = []

    def own_and_whole(found: Iterator[archive.Member]) -> Iterator[archive.Member]:
        for member, data in found:
            if f"{member.name}/".startswith(prefixes):
                continue
            if changing_files.is_withdrawal(member):
                (removed if changing_files.is_removed(member) else left_out).append(member.name)
            else:
                yield member, data

    _, tar = await downloads.download(backend, container, True, path, mounted, keeps_owners=True)
    stream = await repository.save_tar(tar, lambda found: choose(own_and_whole(found)))
    return Folder(tar=stream, left_out=left_out, removed=removed)


class Changes:
    """Chooses the members of a workspace that differ from the files that it began with."""

    def __init__(self, began_with: Mapping[str, str]) -> None:
        """Take the fingerprint of each file and link that it began with, by name."""
        self._began_with = began_with
        self._still_there = 0
        self._has_link_to_unsaved = False

    def choose(self, found: Iterable[archive.Member]) -> Iterator[archive.Member]:
        changed = set()
        for member, data in found:
            name, target = member.name.partition("/")[2], member.linkname.partition("/")[2]
            before = None if member.isdir() else self._began_with.get(name)
            self._still_there += before is not None and name not in changed
            is_link_to_unsaved = (
                member.islnk() and target not in changed and target in self._began_with
            )
            now = self._began_with[target] if is_link_to_unsaved else files.fingerprint(member)
            if now != before:
                self._has_link_to_unsaved |= is_link_to_unsaved
                if before is not None:
                    changed.add(name)
                yield member, data

    def are_enough(self) -> bool:
        """Return whether the chosen members, laid over those files, give the workspace back.

        This blocks.
        """
        return self._still_there == len(self._began_with) and not self._has_link_to_unsaved


async def save_volume(repository: Repository, volumes: VolumeStore, volume: Path) -> Folder:
    """Store a volume. A file that a job is writing is read again, as for a running job's copy."""
    stream: list[str] = []
    removed: list[str] = []
    names = ["."]
    for pause_s in (0, *downloads.PAUSES_S):
        if pause_s:
            await asyncio.sleep(pause_s)
            present = await volumes.versions(volume, names)
            removed += (name for name in names if name not in present)
            names = list(present)
        unsettled = _Unsettled(partial(volumes.versions, volume))
        tar = volumes.pack(volume, names)
        stream += await repository.save_tar(tar, unsettled.watch)
        if not (names := unsettled.names):
            break
    return Folder(tar=stream, left_out=names, removed=removed)


class _Unsettled:
    """Notes the files of a volume that are new enough to be half written, or have changed."""

    def __init__(self, versions: Callable[[list[str]], Coroutine[None, None, _Versions]]) -> None:
        self._versions, self._loop = versions, asyncio.get_running_loop()
        self._unchecked: _Versions = {}
        self.names: list[str] = []

    def watch(self, found: Iterable[archive.Member]) -> Iterator[archive.Member]:
        """Yield the members, and note the unsettled ones. This blocks."""
        for member, data in found:
            began_at, size, mtime = time.time(), member.size, int(member.mtime)
            sampled = Sampled(data) if data and not member.issparse() else None
            yield member, sampled or data
            if not data or changing_files.is_log(member.name, sampled.start if sampled else b""):
                continue
            if abs(began_at - mtime) < FRESH_S:
                self.names.append(member.name)
            else:
                self._unchecked[member.name] = size, mtime
            if len(self._unchecked) >= _CHECKED_AT_ONCE:
                self._note_changed()
        self._note_changed()

    def _note_changed(self) -> None:
        # A file that has gone was whole when it was read.
        as_read, self._unchecked = self._unchecked, {}
        now = asyncio.run_coroutine_threadsafe(self._versions(list(as_read)), self._loop).result()
        self.names += (name for name, version in now.items() if version != as_read[name])
