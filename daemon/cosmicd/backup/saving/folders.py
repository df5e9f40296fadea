"""Reading folders into a backup, so that every file in it is whole."""

import asyncio
import posixpath
import time
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path

from cosmic.transfer import archive, changing_files
from cosmic.transfer.tree import Versions
from cosmicd.backends.interface import Backend
from cosmicd.backends.interface.launch import ContainerRef
from cosmicd.backends.interface.volumes import VolumeStore
from cosmicd.backup.records import Folder
from cosmicd.backup.repository import Choose, Repository
from cosmicd.backup.saving.rounds import Round, Rounds
from cosmicd.operations.exporting import without_mounts
from cosmicd.transfer import downloads, files
from cosmicd.transfer.sent_files import FRESH_S, Sampled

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
    top = posixpath.basename(path)
    prefixes = tuple(f"{top}/{name}/" for name in mounted)

    async def list_all() -> Versions | None:
        if (found := await files.versions_under(backend, container, path, mounted)) is None:
            return None
        named = ((f"{top}/{name}", version) for name, version in found.items())
        return {name: version for name, version in named if not f"{name}/".startswith(prefixes)}

    async def read(this: Round) -> Folder:
        folder = Folder(tar=[])

        def own_and_whole(found: Iterator[archive.Member]) -> Iterator[archive.Member]:
            for member, data in found:
                if f"{member.name}/".startswith(prefixes):
                    continue
                if not changing_files.is_withdrawal(member):
                    yield member, data
                elif member.name in this.wanted or member.name not in this.listed:
                    is_removed = changing_files.is_removed(member)
                    (folder.removed if is_removed else folder.left_out).append(member.name)

        may_skip = [*mounted, *(name.partition("/")[2] for name in this.outermost_unwanted())]
        _, tar = await downloads.download(
            backend,
            container,
            True,
            path,
            may_skip,
            keeps_owners=True,
            may_vanish=bool(this.listed),
        )
        folder.tar = await repository.save_tar(
            tar, lambda found: choose(iter(this.choose(own_and_whole(found))))
        )
        return folder

    return await Rounds().save(list_all, read)


class Changes:
    """Chooses the members of a workspace that differ from the files that it began with."""

    def __init__(self, began_with: Mapping[str, str]) -> None:
        """Take the fingerprint of each file and link that it began with, by name."""
        self._began_with = began_with
        self._still_there = 0
        self._changed: set[str] = set()
        self._has_link_to_unsaved = False

    def choose(self, found: Iterable[archive.Member]) -> Iterator[archive.Member]:
        for member, data in found:
            name, target = member.name.partition("/")[2], member.linkname.partition("/")[2]
            before = None if member.isdir() else self._began_with.get(name)
            self._still_there += before is not None and name not in self._changed
            is_link_to_unsaved = (
                member.islnk() and target not in self._changed and target in self._began_with
            )
            now = self._began_with[target] if is_link_to_unsaved else files.fingerprint(member)
            if now != before:
                self._has_link_to_unsaved |= is_link_to_unsaved
                if before is not None:
                    self._changed.add(name)
                yield member, data

    def are_enough(self) -> bool:
        """Return whether the chosen members, laid over those files, give the workspace back.

        This blocks.
        """
        return self._still_there == len(self._began_with) and not self._has_link_to_unsaved


async def save_volume(
    repository: Repository, volumes: VolumeStore, volume: Path, has_writers: Callable[[], bool]
) -> Folder:
    """Store a volume. `has_writers` tells whether any job could have written it since the call."""
    read = partial(_read_volume, repository, volumes, volume)
    # Rounds keep every name in memory, which a dataset of millions of files can do without.
    if not has_writers():
        folder = await read(Round(listed={}, wanted=(), is_first=True, choose=iter))
        if not has_writers():
            return folder
    return await Rounds().save(partial(volumes.versions, volume, None), read)


async def _read_volume(
    repository: Repository, volumes: VolumeStore, volume: Path, this: Round
) -> Folder:
    """Store what a round wants. A file that is being written is read again, as in a job's copy."""
    stream: list[str] = []
    removed: list[str] = []
    names = ["."] if this.is_first else this.outermost_wanted()
    for pause_s in (0, *downloads.PAUSES_S):
        if pause_s:
            await asyncio.sleep(pause_s)
            present = await volumes.versions(volume, names)
            removed += (name for name in names if name not in present)
            names = list(present)
        unsettled = _Unsettled(partial(volumes.versions, volume), this.choose)
        tar = volumes.pack(volume, names)
        stream += await repository.save_tar(tar, unsettled.watch)
        if not (names := unsettled.names):
            break
    return Folder(tar=stream, left_out=names, removed=removed)


class _Unsettled:
    """Notes the files of a volume that are new enough to be half written, or have changed."""

    def __init__(
        self, versions: Callable[[list[str]], Coroutine[None, None, Versions]], choose: Choose
    ) -> None:
        self._choose = choose
        self._versions, self._loop = versions, asyncio.get_running_loop()
        self._unchecked: Versions = {}
        self.names: list[str] = []

    def watch(self, found: Iterator[archive.Member]) -> Iterator[archive.Member]:
        """Yield the chosen members, and note the unsettled ones. This blocks."""
        for member, data in self._choose(found):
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
