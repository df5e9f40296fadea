"""Uploads, from the client's list of files to a workspace that holds them."""

import asyncio
import functools
import hashlib
import threading
import time
from collections import ChainMap
from collections.abc import AsyncIterator, Container, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cosmic.protocol.errors import Conflict, Invalid, NotFound, TooLarge
from cosmic.protocol.limits import MAX_UPLOAD_BYTES, MAX_UPLOAD_FILES, USE_A_VOLUME
from cosmic.rules.units import format_size
from cosmic.transfer import archive, file_list
from cosmic.transfer.file_list import FileList, Item
from cosmicd import aio, tar_streams
from cosmicd.backends.host.free_space import Room
from cosmicd.backends.interface import Backend
from cosmicd.backends.interface.launch import ContainerRef
from cosmicd.model.accounts import LOCAL
from cosmicd.model.dockerfile import restricted, stages
from cosmicd.model.job import Job, new_id
from cosmicd.model.spec import Recipe
from cosmicd.store.file_lists import Listed
from cosmicd.store.store import Store
from cosmicd.transfer import files
from cosmicd.transfer.content_store import ContentStore
from cosmicd.transfer.contents import Contents, Damaged, member_of
from cosmicd.transfer.frozen_workspaces import FrozenWorkspaces

_LIMITS = f"{format_size(MAX_UPLOAD_BYTES)} and {MAX_UPLOAD_FILES:,} files"
_SMALL_UPLOAD_BYTES = 1 << 20
_EXPIRED = "That upload has expired, or another job has it. Upload again."


@dataclass(frozen=True)
class Offer:
    """A new upload, with the digests of the files that the client must still send."""

    id: str
    list_id: str
    missing: list[str]


def _check_size(size: int) -> None:
    if size > MAX_UPLOAD_BYTES:
        raise TooLarge(f"An upload can have up to {_LIMITS}. {USE_A_VOLUME}")


def _listing_time() -> int:
    """Return the latest mtime that an uploaded file may have, which is just in the past.

    Times are in whole seconds, and a change by the job must always show as a later one.
    """
    return int(time.time()) - 2


@functools.lru_cache(1024)
def _content_id(folder: Path, list_id: str) -> str:
    """Return a digest of a file list that, unlike the list's id, ignores the files' times."""
    listed = Contents(folder).read_list(list_id).items()
    undated = {name: item.dated(0) for name, item in listed}
    return hashlib.sha256(file_list.encode(undated)).hexdigest()


def _dockerfile(contents: Contents, item: Item, recipe: Recipe) -> stages.Dockerfile:
    with contents.open_file(item) as file:
        return stages.parse(recipe.file, file.read(stages.MAX_BYTES + 1), recipe.build_args)


class Uploads:
    """Receives users' uploads, and fills workspaces from them or from frozen trees."""

    def __init__(self, store: Store, backend: Backend, folder: Path, min_free_disk: int) -> None:
        self.contents = ContentStore(store, folder)
        self.frozen = FrozenWorkspaces(store, backend, min_free_disk)
        self.locks = aio.Locks()
        """A lock for each workspace, held while giving it files or removing it."""
        self.receiving: list[str] = []
        """The ids of the uploads whose files are arriving now."""
        self._store = store
        self._lists = store.file_lists
        self._backend = backend
        self._folder = folder
        self.room = Room(folder, min_free_disk)

    def _add(self, owner: str, list_id: str, complete: bool) -> str:
        self._lists.add_upload(upload := new_id(), owner, list_id, _listing_time())
        self.contents.note_list(owner, list_id)
        if complete:
            self._store.workspaces.set_uploaded(upload, {})
        return upload

    async def offer(self, owner: str, base: str | None, changes: bytes) -> Offer | None:
        """Create an upload from the file list `base` and the client's changes to it.

        Returns None if that list is not here.
        """
        async with self.contents.protected_from_sweep(owner) as contents:
            is_whole = self._lists.has_all_contents(owner, base) if base else False
            if is_whole is None or (base and not contents.has(base)):
                return None
            if base and is_whole and not changes:
                return Offer(self._add(owner, base, complete=True), base, [])

            def store() -> tuple[str, list[str]]:
                before = contents.read_list(base) if base else {}
                file_list.check(after := file_list.applied(before, file_list.decode(changes)))
                _check_size(sum(item.size for item in after.values()))
                missing = contents.missing(after)
                sizes = {item.value: item.size for item in after.values() if item.value in missing}
                # A small upload always passes, so that a fix can be sent when the disk is low.
                if sum(sizes.values()) > _SMALL_UPLOAD_BYTES:
                    self.room.require(sum(sizes.values()), "The upload")
                return contents.put_list(after), sorted(missing)

            list_id, missing = await asyncio.to_thread(store)
            return Offer(self._add(owner, list_id, complete=not missing), list_id, missing)

    def copy_of_upload(self, job: Job) -> str | None:
        """Make a new upload of the files that a job was given, if it was given any."""
        listed, tree = self._lists.of(job.workspace_id), self.frozen.tree_of(job.workspace_id)
        if listed or tree:
            list_id, frozen = listed.list_id if listed else None, tree.folder.name if tree else None
            self._lists.add_upload(upload := new_id(), job.owner, list_id, _listing_time(), frozen)
            self._store.workspaces.set_uploaded(upload, {})
            return upload
        if self._store.workspaces.has_upload(job.workspace_id):
            raise Conflict(
                f"The files that {job.name} began with were not kept: it is imported, or older "
                "than `jobs rerun`. Add --upload to send this folder in their place."
            )
        return None

    def unclaimed(self, owner: str, upload: str) -> Listed:
        """Return the owner's upload. Raises `NotFound` if it is gone or a job has it."""
        listed = self._lists.of(upload)
        if not listed or listed.owner != owner or listed.claimed:
            raise NotFound(_EXPIRED)
        return listed

    async def recipe_list(self, owner: str, upload: str, recipe: Recipe) -> str:
        """Return the list id of a complete upload, after checking the recipe's file in it."""
        list_id, contents = self.unclaimed(owner, upload).list_id, self.contents.of(owner)
        if not self._store.workspaces.is_unclaimed_upload(owner, upload):
            raise NotFound(_EXPIRED)

        def check() -> None:
            if not (item := contents.read_list(list_id).get(recipe.file)) or not item.is_file:
                raise Invalid(f"{recipe.file[:200]} is not among the files that were sent.")
            if recipe.tool == "dockerfile":
                parsed = _dockerfile(contents, item, recipe)
                parsed.needed_for(recipe.target)
                if owner != LOCAL:
                    restricted.check(parsed, recipe.target)

        await asyncio.to_thread(check)
        return list_id

    async def base_image_of(self, owner: str, recipe: Recipe | None) -> str | None:
        """Return the image that a recipe is built on, if it is a Dockerfile that names one."""
        if not recipe or recipe.tool != "dockerfile":
            return None

        def read() -> str | None:
            item = contents.read_list(recipe.list_id)[recipe.file]
            return _dockerfile(contents, item, recipe).base_of(recipe.target)

        contents = self.contents.of(owner)
        return await asyncio.to_thread(read)

    async def receive(self, owner: str, upload: str, tar: AsyncIterator[bytes]) -> None:
        """Store the files that an offer lacked, from a tar whose members are named by digest."""
        listed, reader = self.unclaimed(owner, upload), tar_streams.Reader(tar)

        def store(contents: Contents) -> None:
            listing = contents.read_list(listed.list_id)
            wanted = {item.value: (item.size, name) for name, item in listing.items()}
            with contents.adding() as put:
                for member, data in archive.members_to_end(reader):
                    size, name = wanted.pop(member.name, (None, None))
                    if not data or member.size != size:
                        raise Invalid(f"The upload's list has no {member.name[:80]!r} of its size.")
                    if put(archive.blocks(data, member.size, member.name)) != member.name:
                        raise Conflict(
                            f"{name} keeps changing while it is sent. Name it in .cosmicignore."
                        )
            if contents.missing(listing):
                raise Invalid("The upload still lacks files. Send all that were named as missing.")

        self.receiving.append(upload)
        try:
            async with self.contents.protected_from_sweep(owner) as contents:
                await asyncio.to_thread(store, contents)
                self.unclaimed(owner, upload)
                self._store.workspaces.set_uploaded(upload, {})
        finally:
            self.receiving.remove(upload)

    async def baseline(self, workspace_id: str, only: Container[str] | None = None) -> FileList:
        """Return the files that a workspace was given, with the mtimes that they got there."""
        if not (listed := self._lists.of(workspace_id)):
            return {}

        def read() -> FileList:
            listing = self.contents.of(listed.owner).read_list(listed.list_id, only)
            late = {name: item for name, item in listing.items() if item.mtime > listed.listed_at}
            return listing | {name: item.dated(listed.listed_at) for name, item in late.items()}

        return await asyncio.to_thread(read)

    async def baseline_or_empty(
        self, workspace_id: str, only: Container[str] | None = None
    ) -> FileList:
        """Return what `baseline` does, or an empty list if the stored one is gone.

        Every file then counts as the job's own, so none is lost.
        """
        with suppress(Damaged):
            return await self.baseline(workspace_id, only)
        return {}

    async def fingerprints(self, workspace_id: str) -> Mapping[str, str]:
        """Return a fingerprint of each file that a workspace began with. A look-up may block."""
        baseline = await self.baseline_or_empty(workspace_id)
        uploaded = self._store.workspaces.uploaded(workspace_id) | await asyncio.to_thread(
            lambda: {
                name: files.fingerprint(member_of(name, item)) for name, item in baseline.items()
            }
        )
        tree: Any = self.frozen.tree_of(workspace_id)
        return ChainMap(uploaded, tree) if tree else uploaded

    async def code_id(self, workspace_id: str) -> str | None:
        """Return an id that two workspaces share only if they began with the same files."""
        listed, tree = self._lists.of(workspace_id), self.frozen.tree_of(workspace_id)

        def read() -> str | None:
            with suppress(Damaged, OSError):
                ids = [tree.code_id] if tree else []
                if listed:
                    ids.append(_content_id(self._folder / listed.owner, listed.list_id))
                return hashlib.sha256(" ".join(ids).encode()).hexdigest()[:12] if ids else None
            return None

        return await asyncio.to_thread(read)

    def is_filled(self, workspace_id: str) -> bool:
        """Return whether a workspace has received the files that it begins with."""
        return self._lists.is_filled(workspace_id)

    async def fill(self, workspace_id: str) -> None:
        """Give a workspace the files that it is to begin with. It may be cancelled."""
        cancelled = threading.Event()
        try:
            if not self.is_filled(workspace_id):
                await aio.run_shielded(self._fill(workspace_id, cancelled))
        finally:
            cancelled.set()

    async def _fill(self, workspace_id: str, cancelled: threading.Event) -> None:
        async with self.locks[workspace_id]:
            if self.is_filled(workspace_id):
                return
            # An earlier try may have been cut short. No job has run in it yet.
            await self._backend.storage.remove_workspace(workspace_id)
            try:
                if listed := self._lists.of(workspace_id):
                    await self._unpack(workspace_id, listed, cancelled)
                await self.frozen.thaw(workspace_id)
            except Conflict:
                await self._backend.storage.remove_workspace(workspace_id)
                raise
            self._lists.set_filled(workspace_id)

    async def _unpack(self, workspace_id: str, listed: Listed, cancelled: threading.Event) -> None:
        contents, listing = self.contents.of(listed.owner), await self.baseline(workspace_id)

        def members() -> Iterator[archive.Member]:
            for member, data in contents.members(listing):
                if cancelled.is_set():
                    raise Conflict("The job was stopped.")
                member.mtime = member.mtime if data else listed.listed_at
                yield member, data

        try:
            await self._backend.storage.fill_workspace(workspace_id, members())
        except Damaged:
            # Without the list, the next upload is checked file by file, which repairs the store.
            await asyncio.to_thread(contents.remove, [listed.list_id])
            raise

    async def freeze(self, source: ContainerRef, running: bool, workspace_id: str) -> list[str]:
        """Call `FrozenWorkspaces.freeze`, after filling the source's workspace if need be."""
        await self.fill(source.workspace_id)
        async with self.locks[workspace_id]:
            return await self.frozen.freeze(source, running, workspace_id)

    async def remove(self, owner: str, workspace_id: str) -> None:
        async with self.locks[workspace_id]:
            await self._backend.storage.remove_workspace(workspace_id)
            if self.frozen.tree_of(workspace_id):
                await self.frozen.release(owner, workspace_id)
