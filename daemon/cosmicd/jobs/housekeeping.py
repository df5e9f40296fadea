"""Keeping the disk from filling: long logs, expired batch jobs, and uploads that made no job."""

import asyncio
import logging
import time

from cosmic.errors import CosmicError
from cosmicd.backends.interface import Backend
from cosmicd.jobs.logs import Logs
from cosmicd.jobs.service import Jobs
from cosmicd.store.store import Store

_EVERY_S = 2.0
_UNCLAIMED_UPLOAD_S = 6 * 3600

log = logging.getLogger(__name__)


async def keep_house(
    store: Store, backend: Backend, jobs: Jobs, logs: Logs, retention_s: float | None
) -> None:
    trimmed: dict[tuple[str, int], int] = {}
    last_round = 0.0
    while True:
        now = time.time()
        try:
            running = [job for job in store.live.values() if job.open_attempt]
            before, trimmed = trimmed, {}
            for job in running + store.batch_jobs_ended(last_round, now):
                for part, job_log in enumerate(await logs.all_of(job)):
                    trimmed[job.id, part] = job_log.start
                    if job_log.start > before.get((job.id, part), 0):
                        await asyncio.to_thread(job_log.trim)
            for job in store.batch_jobs_ended(0, now - retention_s) if retention_s else ():
                if not job.live:
                    jobs.delete(job)
            for workspace_id in store.unused_workspaces(now - _UNCLAIMED_UPLOAD_S):
                await backend.remove_workspace(workspace_id)
                store.forget_workspace(workspace_id)
        except (CosmicError, OSError) as error:
            log.warning("Housekeeping failed: %s", error)
            await asyncio.sleep(60)
        last_round = now
        await asyncio.sleep(_EVERY_S)
