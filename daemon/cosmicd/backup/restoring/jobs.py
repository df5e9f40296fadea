"""Restoring a job from a backup. It is stored, whole, only once all its files are in place."""

import asyncio
import os
import re
from collections.abc import Iterable
from dataclasses import replace

from cosmic.protocol.errors import Invalid
from cosmic.transfer import archive
from cosmicd.backends.host import durability
from cosmicd.backends.host.layout import make_folder
from cosmicd.backup.catalog import Item
from cosmicd.backup.parts import Parts
from cosmicd.backup.records import JobBackup, WorkspaceRecord
from cosmicd.backup.repository import Repository
from cosmicd.backup.restoring.drafts import Draft
from cosmicd.backup.restoring.files import FileRestorer
from cosmicd.backup.sealing import Sealed
from cosmicd.controller.launches import image_of
from cosmicd.guest.paths import CHECKPOINT_DIR, OUTPUT_DIR, WORKSPACE
from cosmicd.model.job import Job, new_id
from cosmicd.model.transitions import lifecycle
from cosmicd.operations import linking
from cosmicd.operations.exporting import without_mounts
from cosmicd.operations.unclaimed_uploads import remove_upload

_NO_DISK = "The backup did not have its disk, so what was installed in it is gone."
_INCOMPLETE = "It was restored from a damaged backup, without some of its files."
_MOST_LOSSES_SHOWN = 5


class JobRestorer:
    def __init__(
        self,
        parts: Parts,
        repository: Repository,
        files: FileRestorer,
        sealed: Sealed,
        is_trusted: bool,
    ) -> None:
        self._parts, self._repository, self._files = parts, repository, files
        self._sealed, self._is_trusted = sealed, is_trusted
        self._first_in: dict[str, Job] = {}
        """The first job that was restored in each environment, by the key of its item."""

    def here(self, owner: str, job_id: str) -> Job | None:
        """Return the owner's job that has this id, or had it in a backup or an export."""
        return self._parts.store.by_exported_id(owner, [job_id]).get(job_id)

    async def restore(self, owner: str, item: Item) -> Job:
        parts, backup = self._parts, await self._repository.record(item, JobBackup)
        credentials = self._sealed.credentials.get(backup.record.id)
        draft = Draft(parts, backup, owner, credentials, self._is_trusted)
        job = draft.job(await self._id_for(backup.record.id), item.saved_at)
        job = lifecycle.with_notices(job, *item.warnings)
        async with parts.provisional(owner, job.id):
            job = await self._with_workspace(job, item)
            job = await self._with_environment(job, item)
            await self._put_own_files(job, item, backup)
            if lost := self._files.losses.notes_for(item):
                job = lifecycle.with_notices(job, _INCOMPLETE, *lost[:_MOST_LOSSES_SHOWN])
            job = self._add(job, item, draft)
        if key := item.needs.get("environment"):
            self._first_in.setdefault(key, job)
        return job

    async def _id_for(self, old_id: str) -> str:
        """Return the id that a job had if it may keep that, or else a new one."""
        store = self._parts.store
        if not self._is_trusted or store.get(old_id) or old_id in self._parts.uploads.receiving:
            return new_id()
        # A restore that was cut off may have left files under the id.
        await remove_upload(store, self._parts.backend, old_id)
        return new_id() if store.in_workspace(old_id) else old_id

    async def _with_workspace(self, job: Job, item: Item) -> Job:
        """Return the job with its workspace in place. One that it shares may be here already."""
        parts, files = self._parts, self._files
        if uploads := files.needed(item, "uploads"):
            await files.uploads(job.owner, uploads)
        if not (workspace := files.needed(item, "workspace")):
            return job
        record = await self._repository.record(workspace, WorkspaceRecord)
        for sharer in parts.store.by_exported_id(job.owner, record.users).values():
            return replace(job, workspace_id=sharer.workspace_id)
        if trees := files.needed(item, "trees"):
            await files.trees(job.owner, trees)
            files.note_lost_files_of_tree(workspace, trees, str(record.frozen))
        list_id = record.file_list
        if list_id and uploads and files.losses.of(uploads):
            list_id = await files.list_without_lost_files(job.owner, workspace, list_id)
        lists = parts.store.file_lists
        lists.add_upload(job.id, job.owner, list_id, record.listed_at, record.frozen)
        parts.store.workspaces.set_uploaded(job.id, record.uploaded)
        if record.has_only_changes:
            await parts.uploads.fill(job.id)
        if record.is_filled:
            lists.set_filled(job.id)
        if record.files:
            container = without_mounts(parts.launches.ref(job))
            await parts.backend.storage.import_folder(
                container, WORKSPACE, files.tar_of(workspace, record.files)
            )
        return job

    async def _with_environment(self, job: Job, item: Item) -> Job:
        """Return the job with its own disks, or with the snapshot or image that it starts from."""
        environments, files = self._parts.backend.environments, self._files
        containers = [without_mounts(ref) for ref in self._parts.launches.refs(job)]
        if disk := files.needed(item, "disk"):
            await files.disks(containers, disk)
            return replace(job, last_gpus=())
        if job.spec.keeps_disk and job.has_run:
            job = lifecycle.with_notices(job, _NO_DISK)
        if job.pinned_image_id and await environments.keep_image(job.owner, image_of(job)):
            return job
        if not (environment := files.needed(item, "environment")):
            return job
        first = self._first_in.get(environment.key)
        if first and first.snapshot:
            await environments.share_snapshot(first.id, job.id)
        elif not first:
            await files.disks(containers[:1], environment)
        if job.snapshot:
            return job
        return replace(
            job, pinned_image_id=first.pinned_image_id if first else await self._pin(job)
        )

    async def _pin(self, job: Job) -> str | None:
        """Keep the snapshot that a job was just given as an image to be fixed to. Return its id."""
        environments, launch = self._parts.backend.environments, self._parts.launches.of(job)
        as_snapshot = replace(launch.environment, has_snapshot=True)
        image_id = await environments.image_id(replace(launch, environment=as_snapshot))
        await environments.keep_image(job.owner, replace(launch.environment, image_id=image_id))
        return image_id

    async def _put_own_files(self, job: Job, item: Item, backup: JobBackup) -> None:
        backend, containers = self._parts.backend, self._parts.launches.refs(job)
        logs = self._repository.members(backup.logs, self._files.losses.of(item))
        await asyncio.to_thread(self._put_logs, job, logs)
        for path in backup.folders.keys() & {OUTPUT_DIR, CHECKPOINT_DIR}:
            tar = self._files.tar_of(item, backup.folders[path])
            await backend.storage.import_folder(without_mounts(containers[0]), path, tar)
        await backend.storage.flush(containers)

    def _put_logs(self, job: Job, members: Iterable[archive.Member]) -> None:
        paths, written = self._parts.logs.files_of(job), []
        for member, data in members:
            name, _, offset = member.name.partition("@")
            if not (data and name in paths and re.fullmatch("[0-9]{1,15}", offset)):
                raise Invalid(f"It has no log called {member.name[:80]!r}.")
            self._parts.uploads.room.require(member.size, "Its log")
            make_folder((path := paths[name]).parent, 0o755)
            with path.open("wb") as file:
                file.truncate(file.seek(int(offset)))
                file.writelines(archive.all_blocks(data))
            path.chmod(0o644)
            os.utime(path, (member.mtime, member.mtime))
            written.append(path)
        durability.flush(*written)

    def _add(self, job: Job, item: Item, draft: Draft) -> Job:
        """Store the job with its history. This does not await, so its name is still free."""
        store, backup = self._parts.store, draft.backup
        job = replace(job, exported_id=backup.record.id)
        job, dependents = linking.linked(store, job, backup.record, joins_sweep=True)
        if (template := job.spec.template) and draft.credentials:
            template = replace(template, env=template.env | draft.credentials.env)
            job = replace(job, spec=replace(job.spec, template=template))
        if job.name != backup.past.name:
            job = linking.under_own_name(replace(job, name=backup.past.name), job.name)
        old_image = backup.past.pinned_image_id
        attempts = [
            replace(attempt, image_id=job.pinned_image_id)
            if old_image and attempt.image_id == old_image
            else attempt
            for attempt in draft.attempts(item.saved_at)
        ]
        job = draft.ended(replace(job, attempt=attempts[-1] if attempts else None))
        store.add_restored(job, dependents, attempts, backup.events, backup.resources)
        for endpoint in self._sealed.endpoints:
            if (endpoint.owner, endpoint.name) == (item.owner, job.name):
                self._parts.services.reopen(job, endpoint.port, endpoint.token)
        return job
