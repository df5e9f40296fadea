"""Saving workspaces in a backup, with the uploads and the frozen trees that they began from."""

import asyncio
import json
import tarfile
from collections import ChainMap, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from cosmic.protocol.states import ENDED, Status
from cosmic.transfer import archive
from cosmic.transfer.file_list import FOLDER
from cosmicd.backup.catalog import Item, Kind
from cosmicd.backup.parts import Parts
from cosmicd.backup.records import TreeFacts, TreesRecord, UploadsRecord, WorkspaceRecord
from cosmicd.backup.repository import Repository
from cosmicd.backup.saving import folders
from cosmicd.backup.saving.items import Items, digest_of
from cosmicd.guest.paths import WORKSPACE
from cosmicd.model.job import Job
from cosmicd.transfer import files
from cosmicd.transfer.contents import Contents, Damaged, member_of


def may_be_writing(job: Job) -> bool:
    return job.status in (Status.RUNNING, Status.STOPPING)


def _members_named(contents: Contents, digests: Iterable[str]) -> Iterator[archive.Member]:
    for digest in sorted(digests):
        with suppress(Damaged), contents.open(digest) as file:
            member = tarfile.TarInfo(digest)
            member.size = file.seek(0, 2)
            file.seek(0)
            yield member, file


class WorkspaceSaver:
    def __init__(
        self, parts: Parts, repository: Repository, items: Items, jobs: Sequence[Job]
    ) -> None:
        """Plan to save the workspaces of these jobs.

        An owner's uploads are saved together, and so are the trees of one source, so that what
        they share is read once.
        """
        self._parts, self._repository, self._items = parts, repository, items
        self._together: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
        self.left_out: dict[str, list[str]] = {}
        """The files that never kept still, by the key of their workspace's item."""
        for job in jobs:
            self._together[job.owner, ""] |= self._lists_of(job)
            if tree := self._tree_of(job):
                self._together[job.owner, tree.partition("-")[0]].add(tree)

    def _lists_of(self, job: Job) -> set[str]:
        listed, recipe = self._parts.store.file_lists.of(job.workspace_id), job.spec.recipe
        return {listed.list_id if listed else "", recipe.list_id if recipe else ""} - {""}

    def _tree_of(self, job: Job) -> str | None:
        tree = self._parts.uploads.frozen.tree_of(job.workspace_id)
        return tree.folder.name if tree else None

    async def save(self, job: Job) -> dict[Kind, str]:
        """Save a job's workspace and what that began from, and return their items' keys."""
        keys: dict[Kind, str] = {}
        if lists := self._lists_of(job):
            lists |= self._together[job.owner, ""]
            item = _shared_item("uploads", job.owner, lists)
            keys["uploads"] = await self._items.save(item, partial(self._uploads, job.owner, lists))
        if tree := self._tree_of(job):
            in_use = self._parts.store.file_lists.frozen_in_use(job.owner)
            trees = {tree} | (self._together[job.owner, tree.partition("-")[0]] & in_use)
            item = _shared_item("trees", job.owner, trees)
            keys["trees"] = await self._items.save(item, partial(self._trees, job.owner, trees))
        users = self._parts.store.in_workspace(job.workspace_id)
        record = self._record_of(job, users)
        item = Item(kind="workspace", owner=job.owner, name=job.workspace_id)
        if all(user.status in ENDED for user in users):
            ends = [(user.attempt_number, user.ended_at) for user in users]
            item.version = digest_of(record.model_dump(), ends)
        keys["workspace"] = await self._items.save(
            item, partial(self._with_files, record, item, users or [job])
        )
        return keys

    def _record_of(self, job: Job, users: Sequence[Job]) -> WorkspaceRecord:
        store = self._parts.store
        listed = store.file_lists.of(job.workspace_id)
        return WorkspaceRecord(
            users=[user.id for user in users],
            file_list=listed.list_id if listed else None,
            listed_at=listed.listed_at if listed else 0,
            frozen=self._tree_of(job),
            uploaded=store.workspaces.uploaded(job.workspace_id),
            is_filled=store.file_lists.is_filled(job.workspace_id),
        )

    async def _with_files(
        self, record: WorkspaceRecord, item: Item, users: Sequence[Job]
    ) -> WorkspaceRecord:
        """Add the workspace's files to its record: all, or those that a batch job has changed."""
        if not record.is_filled:
            return record
        # Only a job that is writing there can tell which files are half written.
        job = next(filter(may_be_writing, users), users[0])
        container, backend = self._parts.launches.ref(job), self._parts.backend
        where = self._repository, backend, container, WORKSPACE, may_be_writing(job)
        # A change of only a file's mode would be missed, which matters in an interactive job.
        is_interactive = any(user.spec.keeps_disk for user in users)
        if not is_interactive and (base := await self._base_of(job)) is not None:
            changes = folders.Changes(base)
            record.files = await folders.save_job_folder(*where, changes.choose)
            record.has_only_changes = await asyncio.to_thread(changes.are_enough)
        if not (record.files and record.has_only_changes):
            record.files = await folders.save_job_folder(*where)
        if record.files.left_out:
            self.left_out[item.key] = record.files.left_out
        return record

    async def _base_of(self, job: Job) -> Mapping[str, str] | None:
        """Return the fingerprints of the files that a restore can give the workspace to begin."""
        uploads = self._parts.uploads
        try:
            listed = await uploads.baseline(job.workspace_id)
        except Damaged:
            return None
        tree: Any = uploads.frozen.tree_of(job.workspace_id)

        def read() -> Mapping[str, str] | None:
            if uploads.contents.of(job.owner).missing(listed):
                return None
            uploaded = {
                name: files.fingerprint(member_of(name, entry))
                for name, entry in listed.items()
                if entry.kind != FOLDER
            }
            return ChainMap(uploaded, tree) if tree else uploaded or None

        return await asyncio.to_thread(read)

    async def _uploads(self, owner: str, lists: set[str]) -> UploadsRecord:
        async with self._parts.uploads.contents.protected_from_sweep(owner) as contents:
            members = _members_named(contents, await asyncio.to_thread(contents.needed_by, lists))
            stream = await self._repository.save_members(members)
        return UploadsRecord(contents=stream, lists=sorted(lists))

    async def _trees(self, owner: str, names: set[str]) -> TreesRecord:
        backend = self._parts.backend
        folder = backend.freezer.folder / owner
        trees = {
            name: TreeFacts(**json.loads((folder / name / "about.json").read_bytes()))
            for name in sorted(names)
        }
        tar = backend.storage.pack_folder(folder, [f"{name}/files" for name in trees])
        return TreesRecord(trees=trees, tar=await self._repository.save_tar(tar))


def _shared_item(kind: Kind, owner: str, names: set[str]) -> Item:
    """Return the item for some file lists or trees. What those names stand for never changes."""
    digest = digest_of(sorted(names))
    return Item(kind=kind, owner=owner, name=digest, version=digest)
