"""Users' volumes as folders of the daemon's machine."""

import asyncio
import os
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import closing
from pathlib import Path

from cosmic.transfer import archive, reader, tree
from cosmic.transfer.file_list import FileList
from cosmic.transfer.tree import Versions
from cosmic.transfer.writer import Writer, Written
from cosmicd import aio, tar_streams
from cosmicd.backends.host import durability, folders
from cosmicd.backends.host.free_space import Room
from cosmicd.backends.host.layout import make_folder
from cosmicd.backends.host.storage import LocalStorage
from cosmicd.backends.interface.volumes import MEASURE_S, VolumeStore


class FolderVolumes(VolumeStore):
    def __init__(self, storage: LocalStorage, min_free_disk: int) -> None:
        self._storage = storage
        self._min_free_disk = min_free_disk

    def place_for(self, volume_id: str) -> Path:
        return self._storage.volume_folder(volume_id)

    def moved_to(self, volume: Path) -> Path:
        folder = self.place_for(volume.name)
        return folder if folder.is_dir() else volume

    async def create(self, volume: Path) -> None:
        make_folder(volume, 0o777)
        await asyncio.to_thread(durability.flush, volume)

    async def remove(self, volume: Path) -> None:
        if os.path.lexists(volume):
            await self._storage.remove_folder(volume)

    async def sizes(self, volumes: Sequence[Path]) -> list[int | None]:
        return await asyncio.to_thread(
            lambda: [folders.bytes_under(volume, MEASURE_S) for volume in volumes]
        )

    async def listing(self, volume: Path, path: str, deep: bool, checksum: bool) -> FileList:
        return await asyncio.to_thread(tree.listing, volume, path, deep, checksum)

    async def children(self, volume: Path, path: str) -> FileList:
        return await asyncio.to_thread(tree.children, volume, path)

    async def remove_files(self, volume: Path, path: str) -> None:
        await asyncio.to_thread(tree.remove, volume, path)

    async def open_folders(self, volume: Path) -> None:
        await self._storage.open_folders(volume)

    async def fill(self, volume: Path, tar: AsyncIterator[bytes]) -> None:
        source, room = tar_streams.Reader(tar), Room(volume, self._min_free_disk)
        loop = asyncio.get_running_loop()

        def receive() -> Written:
            with closing(Writer(volume, open_to_all=True)) as writer:
                for member, data in archive.members_to_end(source):
                    room.require(member.size, "The next file")
                    try:
                        writer.add(member, data)
                    except tree.Denied:
                        asyncio.run_coroutine_threadsafe(self.open_folders(volume), loop).result()
                        writer.add(member, data)
                written = writer.finish()
            durability.flush(volume)
            return written

        (await asyncio.to_thread(receive)).require_all()

    def read(self, volume: Path, files: Sequence[reader.Wanted]) -> AsyncGenerator[bytes, None]:
        return aio.iterate_in_thread(reader.for_download(volume, files))

    async def versions(self, volume: Path, names: Sequence[str] | None) -> Versions:
        return await self._storage.file_versions(volume, names)

    def pack(self, volume: Path, names: Sequence[str]) -> AsyncGenerator[bytes, None]:
        return self._storage.pack_volume(volume, names)

    async def restore(self, volume: Path, tar: AsyncIterator[bytes]) -> None:
        await self._storage.unpack_folder(volume, tar)
        await asyncio.to_thread(durability.flush_file_system, volume)
