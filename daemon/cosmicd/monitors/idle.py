"""Stopping jobs that nobody uses, after a warning."""

import asyncio
import math
import time
from dataclasses import dataclass

from cosmic.protocol.errors import CosmicError
from cosmic.protocol.states import NotifyEvent, Reason, Status
from cosmic.rules.units import format_duration
from cosmicd import aio
from cosmicd.backends.interface.access import Access
from cosmicd.controller.launches import Launches
from cosmicd.controller.reconciler import Reconciler
from cosmicd.failures import report
from cosmicd.model.job import Job
from cosmicd.model.observation import Target
from cosmicd.model.shards import targets_of
from cosmicd.model.transitions import lifecycle
from cosmicd.store.store import Store
from cosmicd.streams import processes
from cosmicd.streams.shells import Shells

BUSY_CORES = 0.02
MAX_WARNING_S = 600
_POLL_TIMEOUT_S = 300
_ECHO_S = 0.5
"""How long after a warning activity is ignored, since the warning is itself shell output."""


@dataclass
class _Watch:
    """What is known about the activity of one running attempt."""

    active_at: float
    looked_at: float
    cpu_seconds: float | None = None
    warned_at: float | None = None
    typed_at: float = 0
    touched_at: float = 0
    looking: bool = False


class IdleReclaim:
    """Warns, and then stops, jobs that have been idle for their idle timeout.

    Idle time counts from the daemon's start at the earliest, so a job is never stopped early.
    """

    def __init__(
        self,
        store: Store,
        access: Access,
        launches: Launches,
        shells: Shells,
        reconciler: Reconciler,
    ) -> None:
        self._store = store
        self._access = access
        self._launches = launches
        self._shells = shells
        self._reconciler = reconciler
        self._watches: dict[Target, _Watch] = {}

    def touch(self, job: Job) -> None:
        """Note that data has passed through a command, an ssh connection or a port of the job."""
        if watch := self._watches.get(Target(job.id, job.attempt_number)):
            watch.touched_at = time.monotonic()

    async def poll(self) -> None:
        """Start a poll of each running job that has an idle timeout and is due for one."""
        jobs = {
            targets_of(job)[0]: job
            for job in self._store.live.values()
            if job.status is Status.RUNNING and job.spec.idle_timeout_s and not job.spec.service
        }
        now = time.monotonic()
        self._watches = {
            target: self._watches.get(target) or _Watch(now, -math.inf) for target in jobs
        }
        for target, job in jobs.items():
            watch = self._watches[target]
            if not watch.looking and now - watch.looked_at >= min(30, _timeout(job) / 10):
                watch.looking = True
                aio.spawn(self._poll_in_background(job, watch))

    async def _poll_in_background(self, job: Job, watch: _Watch) -> None:
        """Poll one job. This runs as its own task, so that a slow job delays no other."""
        try:
            await aio.within(_POLL_TIMEOUT_S, "The job", self._poll(job, watch))
        except Exception as error:
            # A job that cannot be observed just now is not taken for idle.
            watch.looked_at, watch.cpu_seconds = time.monotonic(), None
            if not isinstance(error, CosmicError):
                report(f"Looking at whether job {job.id} is idle", error)
        finally:
            watch.looking = False

    async def _poll(self, job: Job, watch: _Watch) -> None:
        """Update when the job was last active, and warn or stop it if that is too long ago."""
        before, watch.cpu_seconds = watch.cpu_seconds, await self._cpu_seconds(job)
        now, since = time.monotonic(), watch.looked_at
        watch.looked_at = now
        # The shell holder uses the wall clock, which can jump, so only a change in its time counts.
        typed_before, watch.typed_at = watch.typed_at, await self._shells.active_at(job)
        touched_at = watch.touched_at
        if watch.typed_at != typed_before:
            touched_at = max(touched_at, min(now, max(since, now - (time.time() - watch.typed_at))))
        cores = (
            math.inf
            if before is None or watch.cpu_seconds is None
            else abs(watch.cpu_seconds - before) / (now - since)
        )
        if cores > BUSY_CORES:
            touched_at = now
        if touched_at > (watch.warned_at + _ECHO_S if watch.warned_at else watch.active_at):
            watch.active_at, watch.warned_at = touched_at, None
        notice_s = min(MAX_WARNING_S, _timeout(job) / 3)
        if watch.warned_at is None and now - watch.active_at >= _timeout(job) - notice_s:
            await self._warn(job, watch, notice_s)
        elif watch.warned_at and now - watch.warned_at >= notice_s:
            self._stop(job)

    async def _cpu_seconds(self, job: Job) -> float | None:
        """Return the job's total CPU time, or None if a GPU is busy or a shard is not seen."""
        launches = self._launches.all_of(job)
        seen = await asyncio.gather(
            *(self._access.activity(launch.target, launch.allocation) for launch in launches)
        )
        quiet = [activity.cpu_seconds for activity in seen if activity and not activity.gpu_busy]
        return sum(quiet) if len(quiet) == len(seen) else None

    async def _warn(self, job: Job, watch: _Watch, notice_s: float) -> None:
        text = (
            f"{job.name} is idle, and will be stopped in {format_duration(notice_s)}, with its "
            "files kept. Any key keeps it running."
        )
        for target in targets_of(job):
            await processes.warn_terminals(self._access, target, text)
        self._store.outbox.warn(NotifyEvent.IDLE_WARNING, job, text)
        watch.cpu_seconds = await self._cpu_seconds(job)
        watch.warned_at = watch.looked_at = time.monotonic()

    def _stop(self, watched: Job) -> None:
        job = self._store.live.get(watched.id)
        if job and job.status is Status.RUNNING and job.attempt == watched.attempt:
            self._store.save(
                lifecycle.begin_ending(job, Reason.IDLE, "It has been idle too long.", time.time())
            )
            self._reconciler.wake(job.id)


def _timeout(job: Job) -> float:
    return job.spec.idle_timeout_s or 0
