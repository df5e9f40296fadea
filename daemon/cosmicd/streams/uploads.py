"""Uploads, from the client's list of files to a workspace that holds them."""

import asyncio
import shutil
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cosmic import archive, file_list
from cosmic.errors import Conflict, Invalid, NotFound, TooLarge
from cosmic.file_list import FILE, FOLDER, LINK, PROGRAM, FileList, Item
from cosmic.limits import MAX_UPLOAD_BYTES, MAX_UPLOAD_FILES, USE_A_VOLUME
from cosmic.units import format_size
from cosmicd import aio
from cosmicd.backends.interface import Backend
from cosmicd.backends.interface.launch import ContainerRef
from cosmicd.guest.paths import WORKSPACE
from cosmicd.model import dockerfile
from cosmicd.model.accounts import LOCAL
from cosmicd.model.job import Job, Recipe, Uploaded, new_id
from cosmicd.store.file_lists import Listed
from cosmicd.store.store import Store
from cosmicd.streams import files
from cosmicd.streams.content_store import ContentStore
from cosmicd.streams.contents import Contents, Damaged, blocks_of, member_of

_LIMITS = f"{format_size(MAX_UPLOAD_BYTES)} and {MAX_UPLOAD_FILES:,} files"
_EXPIRED = "That upload has expired, or another job has it. Upload again."


@dataclass(frozen=True)
class Offer:
    id: str
    list_id: str
    missing: list[str]


def _check_size(size: int) -> None:
    if size > MAX_UPLOAD_BYTES:
        raise TooLarge(f"An upload can have up to {_LIMITS}. {USE_A_VOLUME}")


def _dating() -> int:
    """Times are in whole seconds, and a change by the job must always show as a later one."""
    return int(time.time()) - 2


def _store_tar(
    contents: Contents,
    reader: archive.ChunkReader,
    depth: int | None,
    admit: Callable[[str, int], bool],
) -> str:
    """Returns its list's id. With no `depth`, the first member is the folder that holds all."""
    found: FileList = {}
    with contents.adding() as put:
        for count, (member, data) in enumerate(archive.members(reader)):
            if count > MAX_UPLOAD_FILES:
                raise TooLarge(f"It has over {MAX_UPLOAD_FILES:,} files. {USE_A_VOLUME}")
            parts = archive.parts_of(member.name)
            depth = len(parts) if depth is None else depth
            if not (name := "/".join(parts[depth:])) or not admit(name, member.size):
                continue
            if data:
                kind = PROGRAM if member.mode & 0o100 else FILE
                mtime = int(min(max(0, member.mtime), time.time()))
                found[name] = Item(kind, member.size, mtime, put(blocks_of(data)))
            elif member.isdir():
                found[name] = Item(FOLDER)
            elif member.issym():
                found[name] = Item(LINK, value=member.linkname)
            elif twin := found.get("/".join(archive.parts_of(member.linkname)[depth:])):
                found[name] = twin
        reader.read_to_end()
        encoded = file_list.encode(file_list.with_folders(found))
        file_list.check(file_list.decode(encoded))
        return put([encoded])


class Uploads:
    def __init__(self, store: Store, backend: Backend, folder: Path, min_free_disk: int) -> None:
        self.contents = ContentStore(store, folder)
        self.turns = aio.Locks()
        """By workspace, for whatever gives it files or removes it."""
        self.receiving: list[str] = []
        self._store = store
        self._lists = store.file_lists
        self._backend = backend
        self._folder = folder
        self._min_free_disk = min_free_disk

    def _add(self, owner: str, list_id: str, complete: bool) -> str:
        self._lists.add_upload(upload := new_id(), owner, list_id, _dating())
        self.contents.note_list(owner, list_id)
        if complete:
            self._store.set_uploaded(upload, {})
        return upload

    async def offer(self, owner: str, base: str | None, changes: bytes) -> Offer | None:
        """Make an upload of the list `base` with changes. None if that list is not here."""
        async with self.contents.kept_whole(owner) as contents:
            is_whole = self._lists.has_all_contents(owner, base) if base else False
            if is_whole is None or (base and not contents.has(base)):
                return None
            if base and is_whole and not changes:
                return Offer(self._add(owner, base, complete=True), base, [])

            def store() -> tuple[str, list[str]]:
                before = contents.read_list(base) if base else {}
                file_list.check(after := file_list.applied(before, file_list.decode(changes)))
                _check_size(sum(item.size for item in after.values()))
                return contents.put_list(after), sorted(contents.missing(after))

            list_id, missing = await asyncio.to_thread(store)
            return Offer(self._add(owner, list_id, complete=not missing), list_id, missing)

    def again(self, job: Job) -> str | None:
        """A new upload of the files that a job was given, if it was given any."""
        if listed := self._lists.of(job.workspace_id):
            return self._add(job.owner, listed.list_id, complete=True)
        if self._store.has_upload(job.workspace_id):
            raise Conflict(
                f"The files that {job.name} began with were not kept: it is imported, or older "
                "than `jobs rerun`. Submit it again from its folder."
            )
        return None

    def unclaimed(self, owner: str, upload: str) -> Listed:
        listed = self._lists.of(upload)
        if not listed or listed.owner != owner or listed.claimed:
            raise NotFound(_EXPIRED)
        return listed

    async def recipe_list(self, owner: str, upload: str, recipe: Recipe) -> str:
        """The id of a whole upload's list, once the recipe's file in it is known to be usable."""
        list_id, contents = self.unclaimed(owner, upload).list_id, self.contents.of(owner)
        if not self._store.is_unclaimed_upload(owner, upload):
            raise NotFound(_EXPIRED)

        def check() -> None:
            if not (item := contents.read_list(list_id).get(recipe.file)) or not item.is_file:
                raise Invalid(f"{recipe.file[:200]} is not among the files that were sent.")
            if recipe.tool == "dockerfile":
                with contents.open_file(item) as file:
                    dockerfile.parse(
                        recipe.file, file.read(dockerfile.MAX_BYTES + 1), owner != LOCAL
                    )

        await asyncio.to_thread(check)
        return list_id

    async def receive(self, owner: str, upload: str, tar: AsyncIterator[bytes]) -> None:
        """Take the contents that an offer lacked, each as a member that is named by its digest."""
        listed, reader = self.unclaimed(owner, upload), files.Reader(tar)

        def store(contents: Contents) -> None:
            listing = contents.read_list(listed.list_id)
            wanted = {item.value: (item.size, name) for name, item in listing.items()}
            with contents.adding() as put:
                for member, data in archive.members(reader):
                    size, name = wanted.pop(member.name, (None, None))
                    if not data or member.size != size:
                        raise Invalid(f"The upload's list has no {member.name[:80]!r} of its size.")
                    if put(blocks_of(data)) != member.name:
                        raise Conflict(
                            f"{name} keeps changing while it is sent. Name it in .cosmicignore."
                        )
                reader.read_to_end()
            if contents.missing(listing):
                raise Invalid("The upload still lacks files. Send all that were named as missing.")

        self.receiving.append(upload)
        try:
            async with self.contents.kept_whole(owner) as contents:
                await asyncio.to_thread(store, contents)
                self.unclaimed(owner, upload)
                self._store.set_uploaded(upload, {})
        finally:
            self.receiving.remove(upload)

    async def receive_whole(self, owner: str, tar: AsyncIterator[bytes]) -> str:
        """Make an upload of an archive's files."""
        total, reader = 0, files.Reader(tar)

        def admit(name: str, size: int) -> bool:
            nonlocal total
            _check_size(total := total + size)
            return True

        async with self.contents.kept_whole(owner) as contents:
            list_id = await asyncio.to_thread(_store_tar, contents, reader, 0, admit)
            return self._add(owner, list_id, complete=True)

    async def freeze(self, source: ContainerRef, running: bool, workspace_id: str) -> None:
        """Give a new workspace the list of what another holds now. Its mounts are left out."""
        if self._lists.of(workspace_id):
            return
        await self.fill(source.workspace_id)
        source, mounted = files.without_mounts_under(source, WORKSPACE)
        left_out = tuple(f"{each}/" for each in mounted)

        def admit(name: str, size: int) -> bool:
            if f"{name}/".startswith(left_out):
                return False
            if shutil.disk_usage(self._folder).free - size < self._min_free_disk:
                raise Conflict("The disk has no room for it. See `cosmicac disk`.")
            return True

        _, tar = await files.send(self._backend, source, running, WORKSPACE, mounted)
        async with files.reading(tar) as reader, self.contents.kept_whole(source.owner) as contents:
            list_id = await asyncio.to_thread(_store_tar, contents, reader, None, admit)
            self._lists.give(workspace_id, list_id, _dating())
            self.contents.note_list(source.owner, list_id)

    async def given(self, workspace_id: str) -> FileList:
        """The files that a workspace was given, dated as they are in it."""
        if not (listed := self._lists.of(workspace_id)):
            return {}

        def read() -> FileList:
            found = self.contents.of(listed.owner).read_list(listed.list_id)
            late = {name: i for name, i in found.items() if i.mtime > listed.listed_at}
            return found | {name: i._replace(mtime=listed.listed_at) for name, i in late.items()}

        return await asyncio.to_thread(read)

    async def given_if_known(self, workspace_id: str) -> FileList:
        """If the list is gone, every file counts as the job's own, and none is lost."""
        with suppress(Damaged):
            return await self.given(workspace_id)
        return {}

    async def fingerprints(self, workspace_id: str) -> Uploaded:
        given = await self.given_if_known(workspace_id)
        return self._store.uploaded(workspace_id) | await asyncio.to_thread(
            lambda: {name: files.fingerprint(member_of(name, i)) for name, i in given.items()}
        )

    def is_filled(self, workspace_id: str) -> bool:
        return not (listed := self._lists.of(workspace_id)) or listed.filled

    async def fill(self, workspace_id: str) -> None:
        """Turn a workspace that is only a list into files. It may be cancelled."""
        called_off = threading.Event()
        try:
            if not self.is_filled(workspace_id):
                await aio.to_the_end(self._fill(workspace_id, called_off))
        finally:
            called_off.set()

    async def _fill(self, workspace_id: str, called_off: threading.Event) -> None:
        async with self.turns[workspace_id]:
            if not (listed := self._lists.of(workspace_id)) or listed.filled:
                return
            contents, given = self.contents.of(listed.owner), await self.given(workspace_id)

            def members() -> Iterator[archive.Member]:
                for member, data in contents.members(given):
                    if called_off.is_set():
                        raise Conflict("The job was stopped.")
                    member.mtime = member.mtime if data else listed.listed_at
                    yield member, data

            # An earlier try may have been cut short. No job has run in it yet.
            await self._backend.storage.remove_workspace(workspace_id)
            try:
                await self._backend.storage.fill_workspace(workspace_id, members())
            except Conflict as error:
                if isinstance(error, Damaged):
                    # The next upload is then checked file by file, and mends the store.
                    await asyncio.to_thread(contents.remove, [listed.list_id])
                await self._backend.storage.remove_workspace(workspace_id)
                raise
            self._lists.set_filled(workspace_id)

    async def remove(self, workspace_id: str) -> None:
        async with self.turns[workspace_id]:
            await self._backend.storage.remove_workspace(workspace_id)
