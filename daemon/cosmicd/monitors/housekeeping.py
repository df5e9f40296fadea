"""Keeping the disk from filling: long logs, expired batch jobs, and uploads that made no job."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from cosmicd import aio
from cosmicd.backends.interface import Backend
from cosmicd.controller.supervisor import Supervisor
from cosmicd.logs.job_logs import Logs
from cosmicd.model.job import Job
from cosmicd.operations.jobs import Jobs
from cosmicd.operations.unclaimed_uploads import remove_upload
from cosmicd.store.store import Store
from cosmicd.transfer.uploads import Uploads

EVERY_S = 2.0
MAX_DAEMON_LOG_BYTES = 4 << 20
_UNCLAIMED_UPLOAD_S = 6 * 3600


class Housekeeping:
    def __init__(
        self,
        store: Store,
        backend: Backend,
        jobs: Jobs,
        logs: Logs,
        uploads: Uploads,
        supervisor: Supervisor,
        retention_s: float | None,
    ) -> None:
        self._store = store
        self._backend = backend
        self._jobs = jobs
        self._logs = logs
        self._contents = uploads.contents
        self._receiving = uploads.receiving
        self._supervisor = supervisor
        self._retention_s = retention_s
        self._interrupted = {
            upload.id for upload in store.workspaces.unclaimed_uploads() if not upload.complete
        }
        self._under_way: set[str] = set()
        self._trimmed_to: dict[str, list[int]] = {}
        self._last_round = 0.0

    async def round(self) -> None:
        """Trim logs, and remove expired batch jobs, unclaimed uploads and unused contents."""
        now, store = time.time(), self._store
        logging = [job for job in store.live.values() if job.open_attempt]
        logging += store.batch_jobs_ended(self._last_round, now)
        self._trimmed_to = {job.id: self._trimmed_to.get(job.id, []) for job in logging}
        self._last_round = now
        for job in logging:
            self._beside(f"Trimming the log of job {job.id}", partial(self._trim, job))
        for job in store.expired_batch_jobs(now - self._retention_s) if self._retention_s else ():
            self._jobs.delete(job)
        for upload in store.workspaces.unclaimed_uploads():
            is_stale = (
                upload.id in self._interrupted or upload.created_at < now - _UNCLAIMED_UPLOAD_S
            )
            if is_stale and upload.id not in self._receiving:
                removal = partial(remove_upload, store, self._backend, upload.id)
                self._beside(f"Removing the upload {upload.id}", removal)
        for owner in self._contents.owners_to_sweep():
            self._beside(f"Sweeping the uploads of {owner}", partial(self._contents.sweep, owner))

    def _beside(self, name: str, chore: Callable[[], Awaitable[object]]) -> None:
        """Run a chore in its own task, so that a slow or failing one delays no other.

        Do nothing if a chore of that name is still running.
        """

        async def run() -> None:
            try:
                await chore()
                self._supervisor.record_success(name)
            except Exception as error:
                count = self._supervisor.record_failure(name, error)
                await asyncio.sleep(2 ** min(count, 6))
            finally:
                self._under_way.discard(name)

        if name not in self._under_way:
            self._under_way.add(name)
            aio.spawn(run())

    async def _trim(self, job: Job) -> None:
        parts = await self._logs.all_of(job)
        starts = [part.start for part in parts]
        if any(starts) and starts != self._trimmed_to.get(job.id):
            for part in parts:
                await asyncio.to_thread(part.trim)
            self._trimmed_to[job.id] = starts


def rotate_daemon_log(path: Path) -> None:
    """Move the newest part of an oversized log to NAME.1, and empty the log.

    The file is truncated in place, since the daemon and the shell holder both have it open.
    """
    with suppress(FileNotFoundError), path.open("r+b") as log:
        if log.seek(0, os.SEEK_END) > MAX_DAEMON_LOG_BYTES:
            log.seek(-MAX_DAEMON_LOG_BYTES, os.SEEK_END)
            newest = log.read(MAX_DAEMON_LOG_BYTES)
            log.truncate(0)
            path.with_name(f"{path.name}.1").write_bytes(newest)
