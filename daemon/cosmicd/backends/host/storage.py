"""Storage in folders that the daemon sees itself, as on Docker and Slurm."""

import asyncio
import math
import posixpath
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Sequence
from pathlib import Path

from cosmic.protocol.errors import Conflict
from cosmic.transfer import archive, tree, writer
from cosmic.transfer.tree import Versions
from cosmicd import aio, tar_streams
from cosmicd.backends.host import durability, folders, local_tar
from cosmicd.backends.host.layout import WRITABLE_FILES, Layout, make_folder
from cosmicd.backends.host.logfile import LogFile
from cosmicd.backends.interface.launch import ContainerRef, Progress
from cosmicd.backends.interface.storage import (
    GATHER_RESULTS,
    PACKAGE_CACHES,
    FolderEntry,
    Reclaimable,
    Storage,
)
from cosmicd.model.observation import Target


async def run_in(folder: Path, script: str) -> bytes:
    """Run a script that takes a folder as $1, and return what it prints."""
    process = await asyncio.create_subprocess_exec(
        "/bin/sh", "-c", script, "cosmicac", folder, stdout=asyncio.subprocess.PIPE
    )
    return (await process.communicate())[0]


class LocalStorage(Storage):
    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    async def fill_workspace(self, workspace_id: str, members: Iterator[archive.Member]) -> None:
        make_folder(folder := self._layout.workspace(workspace_id), 0o777)
        await asyncio.to_thread(writer.unpack, members, folder, open_to_all=True)
        await asyncio.to_thread(durability.flush, folder)

    async def import_folder(
        self, container: ContainerRef, path: str, tar: AsyncIterator[bytes]
    ) -> None:
        """Unpack the files as the daemon's user, and with their own modes."""
        self._layout.make_data_folders(container)
        found = archive.members_to_end(tar_streams.Reader(tar))
        members = archive.moved(found, "", posixpath.basename(path))
        await asyncio.to_thread(writer.unpack, members, self._mounted(container, path)[0])

    async def flush(self, containers: Sequence[ContainerRef]) -> None:
        first, job_id = containers[0], containers[0].target.job_id
        written = (
            self._layout.written(container.target, name)
            for container in containers
            for name in WRITABLE_FILES
        )
        data = (
            self._layout.workspace(first.workspace_id),
            self._layout.output(job_id),
            self._layout.checkpoints(job_id),
        )
        await asyncio.to_thread(lambda: durability.flush(*data, *written))

    @property
    def is_local(self) -> bool:
        return True

    async def find_files(
        self,
        container: ContainerRef,
        tops: Sequence[str],
        pattern: str,
        timeout_s: float = math.inf,
    ) -> dict[str, int]:
        prefixes = tuple(f"{top}/" for top in tops)
        searched = [
            mount
            for mount in self._layout.data_mounts(container)
            if f"{mount.target}/".startswith(prefixes) and not mount.read_only
        ]
        return await asyncio.to_thread(
            lambda: {
                f"{mount.target}/{name}": size
                for mount in searched
                for name, size in folders.find_files(Path(mount.source), pattern, timeout_s)
            }
        )

    def _mounted(self, container: ContainerRef, path: str) -> tuple[Path, str]:
        """Return the local folder that is mounted above `path`, and the rest of the path."""
        mounts = self._layout.data_mounts(container)
        within = (mount for mount in mounts if f"{path}/".startswith(f"{mount.target}/"))
        mount = max(within, key=lambda mount: len(mount.target))
        return Path(mount.source), path[len(mount.target) + 1 :]

    def read_from(
        self, container: ContainerRef, path: str, offset: int
    ) -> AsyncGenerator[bytes, None]:
        return aio.iterate_in_thread(folders.blocks_from(*self._mounted(container, path), offset))

    async def list_folder(self, container: ContainerRef, path: str) -> list[FolderEntry]:
        children = folders.children(*self._mounted(container, path))
        entries = (
            FolderEntry.of(name, status.st_mode, status.st_size, status.st_mtime)
            for name, status in children
        )
        return await asyncio.to_thread(list, entries)

    async def gather_results(
        self, container: ContainerRef, changes: AsyncIterator[bytes], progress: Progress
    ) -> None:
        if self._layout.results(container.target.job_id).exists():
            return
        progress(f"Gathering the results of {container.name}")
        self._layout.make_data_folders(container)
        folder = self._layout.job(container.target.job_id)
        await self.remove_folder(folder / "results.new")
        make_folder(unpacked := folder / "results.new/changes", 0o777)
        reader = tar_streams.Reader(changes)
        await asyncio.to_thread(writer.unpack, archive.members(reader), unpacked, open_to_all=True)
        if not await self._run_in(folder, GATHER_RESULTS):
            raise Conflict(f"The results of {container.name} could not be gathered in {folder}.")
        await asyncio.to_thread(durability.flush, folder / "results")

    async def _run_in(self, folder: Path, script: str) -> bytes:
        """Run a script as `run_in` does, with permission to touch any file that a job has made."""
        return await run_in(folder, script)

    def log(self, target: Target) -> LogFile:
        return self._layout.log(target)

    def storage_path(self, job_id: str) -> str:
        return str(self._layout.job(job_id))

    async def _reclaim_cache(self, item: Reclaimable) -> None:
        """Remove a user's package caches, or for the kind `models` all of their cache."""
        # The cache's own folder stays, since a parked container could not start again without it.
        for uid_folder in await asyncio.to_thread(list, self._layout.cache(item.name).glob("*")):
            if item.kind == "models":
                await self.remove_folder(uid_folder)
            elif not uid_folder.is_symlink():
                for name in PACKAGE_CACHES:
                    await self.remove_folder(uid_folder / name)

    async def open_folders(self, volume: Path) -> None:
        """Let every user write in all of a volume's folders, whichever job made them."""
        await self._run_in(volume, 'find "$1" -type d ! -perm -777 -exec chmod a+rwx {} +')

    async def file_versions(self, folder: Path, names: Sequence[str] | None) -> Versions:
        """Return what `tree.versions` does, for any file that a job has made."""
        return await asyncio.to_thread(tree.versions, folder, names)

    def pack_volume(self, volume: Path, names: Sequence[str]) -> AsyncGenerator[bytes, None]:
        """Stream the tar that `VolumeStore.pack` describes."""
        return local_tar.packed(volume, names, may_change=True)

    def volume_folder(self, volume_id: str) -> Path:
        return self._layout.root / "volumes" / volume_id
