"""Capturing what a job with `from` starts with: a snapshot of its source, and its files."""

import asyncio
import posixpath
from dataclasses import dataclass, field, replace

from cosmic.protocol.errors import Conflict, Invalid, NotFound, TooLarge
from cosmic.protocol.states import Status
from cosmicd import aio
from cosmicd.backends.interface import Backend
from cosmicd.backends.interface.launch import Progress
from cosmicd.controller.launches import Launches
from cosmicd.guest.paths import WORKSPACE
from cosmicd.model.job import Job
from cosmicd.model.transitions import lifecycle
from cosmicd.store.store import Store
from cosmicd.transfer import frozen_commit
from cosmicd.transfer.uploads import Uploads


def workspace_holder(store: Store, job: Job) -> Job:
    """Return a job that holds the /workspace of this job's `from` job.

    The `from` job itself may have been deleted.
    """
    first = store.get(job.spec.snapshot_of or "")
    holder = first if first and first.spec.shares_workspace else store.get(job.spec.source or "")
    if holder is None:
        raise Conflict("The job that it ran --from has been deleted, with its /workspace.")
    return holder


@dataclass(frozen=True)
class Capturing:
    store: Store
    backend: Backend
    launches: Launches
    uploads: Uploads
    _sharing_locks: aio.Locks = field(default_factory=aio.Locks)

    async def capture(self, job: Job, progress: Progress) -> str:
        """Give the job its files and its snapshot, and return the snapshot's name."""
        first = await self._once_captured(job.spec.snapshot_of)
        if first and not first.snapshot:
            first = None
        if job.spec.rerun_of and job.spec.snapshot_of and not first:
            raise Conflict("The first run's snapshot is gone. Rerun it with --from JOB.")
        source = first or await self._once_captured(job.spec.source)
        if source is None:
            raise Conflict("The job that it ran --from has been deleted. Create it again.")
        if job.spec.workspace == "copy" and not self.uploads.frozen.tree_of(job.workspace_id):
            if first and job.sweep and first.sweep == self._current(job).sweep:
                await self._share_files(first, job)
            else:
                await self._freeze_files(workspace_holder(self.store, job), job, progress)
        environments = self.backend.environments
        if first is None:
            return await environments.capture_for_job(self.launches.of(source), job.id, progress)
        async with self._sharing_locks[job.owner]:
            await environments.share_snapshot(first.id, job.id)
        return str(first.snapshot)

    async def _once_captured(self, job_id: str | None) -> Job | None:
        """Wait until a job no longer needs a snapshot, then return it, or None if it is gone."""

        def is_captured() -> bool:
            return not ((job := self.store.get(job_id or "")) and job.needs_snapshot)

        await self.store.changes.until(job_id or "", is_captured)
        return self.store.get(job_id or "")

    def _current(self, job: Job) -> Job:
        return self.store.get(job.id) or job

    async def _share_files(self, first: Job, job: Job) -> None:
        """Give a run of a sweep the files of the sweep's first run."""
        async with self.uploads.locks[job.workspace_id]:
            self._record_commit(job, first.git_commit, first.git_dirty)
            if tree := self.uploads.frozen.tree_of(first.workspace_id):
                self.store.file_lists.set_frozen(job.workspace_id, tree.folder.name)

    async def _freeze_files(self, source: Job, job: Job, progress: Progress) -> None:
        """Freeze the source's /workspace as the job's files, and record their git commit."""
        progress(f"Copying the /workspace of {source.name}")
        container, running = self.launches.ref(source), source.status is Status.RUNNING
        try:
            changing = await self.uploads.freeze(container, running, job.workspace_id)
        except (Conflict, Invalid, NotFound, TooLarge) as error:
            raise Conflict(f"The /workspace of {source.name} was not copied. {error}") from error
        if changing:
            names = ", ".join(changing)
            notice = f"Its copy lacks these files, since {source.name} kept rewriting them: {names}"
            self.store.save(lifecycle.with_notices(self._current(job), notice[:500]))
        tree = self.uploads.frozen.tree_of(job.workspace_id)
        if tree and tree.checkpoints:
            names = ", ".join(f"{name[-100:]!a}" for name in tree.checkpoints)
            notice = (
                f"Its copy of {source.name} has {names}. A script that finds a checkpoint by "
                "itself goes on from there. To train afresh, give it a new output folder."
            )
            self.store.save(lifecycle.with_notices(self._current(job), notice))
        git_state = await self._commit_of(source, job)
        if uploaded := job.git_commit:
            # The upload is laid over a copy of the source, which may have other files.
            self._record_commit(job, uploaded, job.git_dirty or git_state != (uploaded, False))
        elif git_state:
            self._record_commit(job, *git_state)

    async def _commit_of(self, source: Job, job: Job) -> tuple[str, bool] | None:
        """Return the git commit of the job's frozen files, and whether they differ from it.

        The commit is that of a repository among the files, or else that of the source's upload.
        """
        if not (tree := self.uploads.frozen.tree_of(job.workspace_id)):
            return None
        workdir = posixpath.relpath(posixpath.join(WORKSPACE, job.spec.workdir or ""), WORKSPACE)
        if git_state := await asyncio.to_thread(frozen_commit.commit_in, tree, workdir):
            return git_state
        if not source.git_commit:
            return None
        listed = self.store.file_lists.of(source.workspace_id)
        if source.git_dirty or not listed:
            return source.git_commit, True
        uploaded = await self.uploads.baseline_or_empty(source.workspace_id)
        differs = await asyncio.to_thread(frozen_commit.differs_from_upload, tree, uploaded)
        return source.git_commit, differs

    def _record_commit(self, job: Job, commit: str | None, dirty: bool) -> None:
        if commit:
            self.store.save(replace(self._current(job), git_commit=commit, git_dirty=dirty))
