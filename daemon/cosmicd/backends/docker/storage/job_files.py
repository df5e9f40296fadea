"""Jobs' files on a Docker machine."""

from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from pathlib import Path

from cosmic.transfer.tree import Denied, Versions
from cosmicd.backends.docker.containers.networks import Networks
from cosmicd.backends.docker.engine.connection import Engine, bind
from cosmicd.backends.docker.engine.helper import Helper
from cosmicd.backends.docker.storage import footprints
from cosmicd.backends.docker.storage.archives import Archives
from cosmicd.backends.docker.storage.folder_tars import FolderTars
from cosmicd.backends.docker.storage.freezer import DockerFreezer
from cosmicd.backends.docker.storage.space import Space
from cosmicd.backends.host.layout import Layout
from cosmicd.backends.host.storage import LocalStorage
from cosmicd.backends.interface.launch import ContainerRef
from cosmicd.backends.interface.storage import DiskUsage, FolderEntry, Footprint, Reclaimable
from cosmicd.guest.paths import CHECKPOINT_DIR, OUTPUT_DIR, WORKSPACE


class DockerStorage(LocalStorage):
    def __init__(
        self,
        engine: Engine,
        layout: Layout,
        space: Space,
        helper: Helper,
        archives: Archives,
        tars: FolderTars,
        networks: Networks,
        freezer: DockerFreezer,
    ) -> None:
        super().__init__(layout)
        self._engine = engine
        self._space = space
        self._helper = helper
        self._archives = archives
        self._tars = tars
        self._networks = networks
        self._freezer = freezer

    async def remove_workspace(self, workspace_id: str) -> None:
        await self._freezer.remove_workspace(workspace_id)

    async def list_folder(self, container: ContainerRef, path: str) -> list[FolderEntry]:
        workspace_id = container.workspace_id
        is_in_workspace = self._mounted(container, path)[0] == self._layout.workspace(workspace_id)
        if is_in_workspace and self._layout.base_of(workspace_id):
            return await self._freezer.list_folder(workspace_id, path)
        return await super().list_folder(container, path)

    async def _run_in(self, folder: Path, script: str) -> bytes:
        argv = ["/bin/sh", "-c", script, "cosmicac", "/folder"]
        return await self._helper.output(argv, [bind(folder, "/folder")])

    async def remove_folder(self, folder: Path) -> None:
        await self._helper.remove_folder(folder)

    def read_archive(self, container: ContainerRef, path: str) -> AsyncGenerator[bytes, None]:
        return self._archives.read(container, path)

    async def write_archive(
        self, container: ContainerRef, folder: str, tar: AsyncIterator[bytes]
    ) -> None:
        await self._archives.write(container.target, folder, tar)

    def export_folder(self, container: ContainerRef, path: str) -> AsyncGenerator[bytes, None]:
        return self._tars.pack(container, path)

    async def import_folder(
        self, container: ContainerRef, path: str, tar: AsyncIterator[bytes]
    ) -> None:
        await self._tars.unpack(container, path, tar)
        if path not in (WORKSPACE, OUTPUT_DIR, CHECKPOINT_DIR):
            await self._space.flush_layers()

    def pack_folder(self, folder: Path, names: Sequence[str]) -> AsyncGenerator[bytes, None]:
        return self._tars.pack_own(folder, names)

    def pack_volume(self, volume: Path, names: Sequence[str]) -> AsyncGenerator[bytes, None]:
        return self._tars.pack_own(volume, names, may_change=True)

    async def unpack_folder(self, folder: Path, tar: AsyncIterator[bytes]) -> None:
        await self._tars.unpack_own(folder, tar)

    async def file_versions(self, folder: Path, names: Sequence[str] | None) -> Versions:
        try:
            return await super().file_versions(folder, names)
        except Denied:
            return await self._tars.versions_in_own(folder, names)

    async def free_disk(self) -> int:
        return await self._space.free()

    async def footprints(self, containers: Sequence[ContainerRef]) -> dict[str, Footprint]:
        return await footprints.measure(
            self._engine, self._layout, await self._space.folders(), containers
        )

    async def disk_usage(self) -> DiskUsage:
        return await self._space.usage()

    async def reclaim(self, item: Reclaimable) -> bool:
        if item.kind == "image":
            return await self._space.remove_image(item.name)
        await self._reclaim_cache(item)
        await self._networks.remove(item.name)
        return True
