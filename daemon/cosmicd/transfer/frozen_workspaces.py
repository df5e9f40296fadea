"""Every user's frozen workspaces. A tree is kept while a workspace in the store names it."""

import asyncio
from pathlib import Path

from cosmic.protocol.errors import Conflict
from cosmicd import aio
from cosmicd.backends.host import durability
from cosmicd.backends.host.free_space import Room, no_room
from cosmicd.backends.interface import Backend
from cosmicd.backends.interface.freezer import FreezeRequest
from cosmicd.backends.interface.launch import ContainerRef
from cosmicd.guest.paths import WORKSPACE
from cosmicd.store.store import Store
from cosmicd.tar_streams import Chunks
from cosmicd.transfer import downloads, files
from cosmicd.transfer.frozen_tree import FrozenTree

_ROOM_ADVICE = "Keep large data in a volume, or share the files with --workspace live."


class FrozenWorkspaces:
    def __init__(self, store: Store, backend: Backend, min_free_disk: int) -> None:
        self._store = store
        self._backend = backend
        self._min_free_disk = min_free_disk
        self._locks = aio.Locks()

    @property
    def _folder(self) -> Path:
        return self._backend.freezer.folder

    def tree_of(self, workspace_id: str) -> FrozenTree | None:
        owner_and_name = self._store.file_lists.frozen_of(workspace_id)
        return FrozenTree(self._folder.joinpath(*owner_and_name)) if owner_and_name else None

    def made_from(self, owner: str, workspace_id: str) -> FrozenTree | None:
        """Return one of the trees that were frozen from a workspace, if any is still in use."""
        in_use = self._store.file_lists.frozen_in_use(owner)
        name = max((name for name in in_use if name.startswith(f"{workspace_id}-")), default=None)
        return FrozenTree(self._folder / owner / name) if name else None

    @property
    def _room(self) -> Room:
        return Room(self._folder, self._min_free_disk)

    async def freeze(self, source: ContainerRef, running: bool, workspace_id: str) -> list[str]:
        """Freeze the source's workspace, without its mounts, as the start of a new workspace.

        Returns the names of the files that were left out because they kept changing.
        """
        source, mounted = files.without_mounts_under(source, WORKSPACE)
        (trees := self._folder / source.owner).mkdir(parents=True, exist_ok=True)

        async def read_source() -> Chunks:
            _, tar = await downloads.download(
                self._backend, source, running, WORKSPACE, mounted, keeps_owners=True
            )
            return tar

        async with self._locks[source.owner]:
            try:
                request = FreezeRequest(source, read_source, trees, self._room.bytes)
                answer = await self._backend.freezer.freeze(request)
                if lacking := answer.get("lacking"):
                    raise no_room("A copy", lacking, _ROOM_ADVICE)
                if not (tree := trees / answer["name"]).exists():
                    await asyncio.to_thread(durability.flush, trees / answer["partial"])
                    (trees / answer["partial"]).rename(tree)
                    await asyncio.to_thread(durability.flush_names, trees)
                self._store.file_lists.set_frozen(workspace_id, tree.name)
            finally:
                await self._remove_unused(source.owner)
        return list(answer["changing"])

    async def thaw(self, workspace_id: str) -> None:
        """Put a workspace's frozen files into it, if it has a frozen tree."""
        if not (tree := self.tree_of(workspace_id)):
            return

        def check_room() -> None:
            self._room.require(tree.bytes, "A copy", _ROOM_ADVICE)

        if not tree.files.exists():
            raise Conflict("Its frozen files are gone from the daemon's disk. Submit it again.")
        await self._backend.freezer.thaw(workspace_id, tree.folder, check_room)

    async def release(self, owner: str, workspace_id: str) -> None:
        """Release a removed workspace's tree, and delete the tree if no other workspace uses it."""
        async with self._locks[owner]:
            self._store.file_lists.drop_frozen(workspace_id)
            await self._remove_unused(owner)

    async def _remove_unused(self, owner: str) -> None:
        trees, used = self._folder / owner, self._store.file_lists.frozen_in_use(owner)
        for tree in [tree for tree in trees.glob("*") if tree.name not in used]:
            # A power cut must not bring back a job whose files have been removed.
            await self._store.synced()
            # The tree is renamed first, so that no freeze mistakes a half-removed tree for a
            # complete one.
            gone = tree if tree.name.startswith("gone-") else trees / f"gone-{tree.name}"
            await self._backend.storage.remove_folder(tree.rename(gone))
