"""Putting back what a backup has of folders, uploads, frozen trees and root disks."""

import asyncio
import gzip
import json
import stat
import tarfile
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from cosmic.protocol.errors import Incompatible, Invalid
from cosmic.transfer import archive
from cosmicd.backends.host import durability
from cosmicd.backends.interface.launch import ContainerRef
from cosmicd.backup.catalog import Catalog, Item, Kind, Stream
from cosmicd.backup.chunking import UNNAMED
from cosmicd.backup.packs import Damaged
from cosmicd.backup.parts import Parts
from cosmicd.backup.records import DisksRecord, Folder, RootDisk, TreesRecord, UploadsRecord
from cosmicd.backup.repository import Keep, Repository
from cosmicd.backup.restoring.losses import Losses
from cosmicd.model.job import new_id
from cosmicd.tar_streams import Chunks


class FileRestorer:
    """Restores the items that jobs share, each once. Those that no job takes go with `cleanup`."""

    def __init__(
        self,
        parts: Parts,
        repository: Repository,
        catalog: Catalog,
        losses: Losses,
        cleanup: AsyncExitStack,
    ) -> None:
        self._parts, self._repository, self._catalog = parts, repository, catalog
        self.losses, self._cleanup = losses, cleanup
        self._done: set[str] = set()
        self._last_disks: dict[tuple[str, str], str | None] = {}
        """The image of the last disk that was restored, by its owner and its base image's name."""

    def needed(self, job: Item, kind: Kind) -> Item | None:
        if (key := job.needs.get(kind)) and key not in self._catalog.items:
            raise Damaged(f"Its {kind}")
        return self._catalog.items[key] if key else None

    def _tar(self, item: Item, stream: Stream, keep: Keep | None = None) -> Chunks:
        tar = self._repository.tar(stream, keep, self.losses.of(item))
        return self._parts.importing.while_there_is_room(tar)

    def tar_of(self, item: Item, folder: Folder) -> Chunks:
        if not (torn := {*folder.left_out, *folder.removed}):
            return self._tar(item, folder.tar)

        def is_whole(member: tarfile.TarInfo) -> bool:
            return member.name not in torn and not (member.islnk() and member.linkname in torn)

        return self._tar(item, folder.tar, is_whole)

    async def uploads(self, owner: str, item: Item) -> None:
        if item.key in self._done:
            return
        record, store = (
            await self._repository.record(item, UploadsRecord),
            self._parts.uploads.contents,
        )
        contents = await self._cleanup.enter_async_context(store.protected_from_sweep(owner))

        def add_missing() -> None:
            with contents.adding() as put:
                for member, data in self._repository.members(record.contents, self.losses.of(item)):
                    if data and not (member.name.isalnum() and contents.has(member.name)):
                        self._parts.uploads.room.require(member.size, "The next file")
                        put(archive.all_blocks(data))

        await asyncio.to_thread(add_missing)
        for list_id in record.lists:
            store.note_list(owner, list_id)
        self._done.add(item.key)

    async def list_without_lost_files(self, owner: str, workspace: Item, list_id: str) -> str:
        """Return the id of a workspace's file list, less the files that `uploads` has left out."""
        store = self._parts.uploads.contents
        contents = store.of(owner)

        def rewrite() -> str:
            if not contents.has(list_id):
                self.losses.add(workspace, {UNNAMED})
                return contents.put_list({})
            missing = contents.missing(listed := contents.read_list(list_id))
            lost = {name for name, file in listed.items() if file.is_file and file.value in missing}
            self.losses.add(workspace, {f"workspace/{name}" for name in lost})
            return contents.put_list({name: listed[name] for name in listed if name not in lost})

        store.note_list(owner, new_list_id := await asyncio.to_thread(rewrite))
        return new_list_id

    def note_lost_files_of_tree(self, workspace: Item, trees: Item, tree: str) -> None:
        """Count what `trees` has left out of one tree as lost from the workspace."""
        lost, start = self.losses.of(trees) or set(), f"{tree}/files/"
        own = {f"workspace/{name[len(start) :]}" for name in lost if name.startswith(start)}
        self.losses.add(workspace, own | lost & {UNNAMED})

    async def trees(self, owner: str, item: Item) -> None:
        if item.key in self._done:
            return
        parts, record = self._parts, await self._repository.record(item, TreesRecord)
        for name in record.trees:
            # A tree that no workspace names could be removed at any moment.
            await self._cleanup.enter_async_context(parts.provisional(owner, holder := new_id()))
            parts.store.file_lists.set_frozen(holder, name)
            self._cleanup.push_async_callback(parts.uploads.frozen.release, owner, holder)
        (folder := parts.backend.freezer.folder / owner).mkdir(parents=True, exist_ok=True)
        if absent := [name for name in record.trees if not (folder / name).exists()]:
            arriving = folder.with_name(f".arriving-{owner}")
            try:
                await self._unpack_trees(item, record, arriving)
                for name in absent:
                    (arriving / name).rename(folder / name)
                await asyncio.to_thread(durability.flush_names, folder)
            finally:
                await parts.backend.storage.remove_folder(arriving)
        self._done.add(item.key)

    async def _unpack_trees(self, item: Item, record: TreesRecord, arriving: Path) -> None:
        """Unpack only the trees' `files`. The daemon trusts the rest, so it writes that itself."""

        def is_in_files(member: tarfile.TarInfo) -> bool:
            names = archive.parts_of(member.name)
            return names[1:2] == ["files"] and names[0] in record.trees

        arriving.mkdir(exist_ok=True)
        await self._parts.backend.storage.remove_folder(arriving)
        for name in record.trees:
            (arriving / name).mkdir(parents=True)
        tar = self._tar(item, record.tar, is_in_files)
        await self._parts.backend.storage.unpack_folder(arriving, tar)
        for name, facts in record.trees.items():
            tree = arriving / name
            are_folders = all(stat.S_ISDIR(path.lstat().st_mode) for path in (tree, tree / "files"))
            if not are_folders or [path.name for path in tree.iterdir()] != ["files"]:
                raise Invalid("One of its frozen workspaces is not a folder.")
            (tree / "about.json").write_text(json.dumps(facts.model_dump()))
            (tree / "index.gz").write_bytes(gzip.compress(b""))
        await asyncio.to_thread(durability.flush_file_system, arriving)

    async def disks(self, containers: list[ContainerRef], item: Item) -> DisksRecord:
        """Give these shards the disks that an item has for them."""
        record = await self._repository.record(item, DisksRecord)
        for container in containers:
            if disk := record.disks.get(container.target.shard):
                await self._put_disk(container, item, disk, record.image)
                for path, stream in zip(disk.config.volumes, disk.volumes, strict=False):
                    await self._parts.backend.storage.import_folder(
                        container, path, self._tar(item, stream)
                    )
        return record

    async def _put_disk(
        self, container: ContainerRef, item: Item, disk: RootDisk, image: str
    ) -> None:
        """Store a disk as changes to a similar one if there is any, so that they share space."""
        importing, exports = self._parts.importing, self._parts.backend.exports
        config, key = disk.config.model_copy(update={"basis": None}), (container.owner, image)
        similar = self._last_disks.get(key) or await exports.image_named(*key)
        is_stored = False
        with suppress(Incompatible):
            if similar:
                await importing.put_changes(container, config, similar, self._tar(item, disk.tar))
                is_stored = True
        if not is_stored:
            await importing.put_whole_disk(container, config, image, self._tar(item, disk.tar))
        self._last_disks[key] = await exports.image_of(container)
