"""Jobs' files on the cluster's shared file system."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cosmic.transfer import writer
from cosmic.transfer.archive import Member
from cosmicd import tar_streams
from cosmicd.backends.cluster.stacks import Stacks
from cosmicd.backends.host.folder_sizes import MEASURE, usage_in
from cosmicd.backends.host.layout import Layout
from cosmicd.backends.host.storage import LocalStorage
from cosmicd.backends.interface.launch import ContainerRef
from cosmicd.backends.interface.storage import DiskUsage, ImageUsage, Reclaimable
from cosmicd.backends.slurm import files
from cosmicd.backends.slurm.rootfs.images import Images
from cosmicd.backends.slurm.script import exporting, mounts_of


def _open_to_all(found: Iterable[Member]) -> Iterator[Member]:
    for member, data in found:
        member.mode = writer.mode_for_all(member)
        yield member, data


class SlurmStorage(LocalStorage):
    def __init__(self, layout: Layout, stacks: Stacks, sifs: Images) -> None:
        super().__init__(layout)
        self._stacks = stacks
        self._sifs = sifs

    async def remove_workspace(self, workspace_id: str) -> None:
        await files.remove(self._layout.workspace(workspace_id))

    async def remove_folder(self, folder: Path) -> None:
        await files.remove(folder)

    def reads_directly(self, container: ContainerRef, path: str) -> bool:
        place = files.place_of(mounts_of(self._layout, container), path)
        return place is not None and not place.is_symlink()

    def read_archive(self, container: ContainerRef, path: str) -> AsyncGenerator[bytes, None]:
        self._layout.make_data_folders(container)
        return files.read(container.name, mounts_of(self._layout, container), path)

    def export_folder(self, container: ContainerRef, path: str) -> AsyncGenerator[bytes, None]:
        """Stream a job's folder. A batch job's files are opened to all users, as an upload's are.

        Apptainer ignores an image's USER, so on another machine that job may run as anyone.
        """
        tar = self.read_archive(container, path)
        return tar if container.stays_up else tar_streams.rewritten(tar, _open_to_all)

    async def write_archive(
        self, container: ContainerRef, folder: str, tar: AsyncIterator[bytes]
    ) -> None:
        await files.write(mounts_of(self._layout, container), folder, tar)

    async def reclaim(self, item: Reclaimable) -> bool:
        if item.kind != "image":
            await self._reclaim_cache(item)
            return True
        images = await asyncio.to_thread(self._images)
        if spare := [image for image in images if image.name == item.name and not image.in_use]:
            Path(item.name).unlink()
        return bool(spare) or await self._stacks.reclaim(item.name)

    def _images(self) -> list[ImageUsage]:
        """List the SIF files in this installation's own folder, and whether each is in use.

        Files in a configured `image_cache` are left out, since others' jobs may need them.
        """
        stacks = self._stacks.under().values()
        named = {exporting("IMAGE", self._sifs.file_for(stack.image)) for stack in stacks}
        for script in self._layout.root.glob("jobs/*/attempts/*.0/job.sbatch"):
            with suppress(FileNotFoundError):
                named.update(script.read_text().splitlines())
        return [
            ImageUsage(str(file), file.stat().st_size, exporting("IMAGE", file) in named)
            for file in sorted(self._layout.root.glob("images/*.sif"))
        ]

    async def disk_usage(self) -> DiskUsage:
        usage = usage_in(await self._run_in(self._layout.root, MEASURE))
        usage = replace(usage, images=await asyncio.to_thread(self._images))
        return await asyncio.to_thread(self._stacks.add_layer_usage, usage)
