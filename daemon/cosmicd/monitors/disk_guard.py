"""Stopping the job that is filling the disk, before every other job's writes fail."""

import asyncio
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from cosmic.protocol.errors import CosmicError
from cosmic.protocol.states import Reason
from cosmic.rules.units import format_size
from cosmicd.backends.interface import Backend
from cosmicd.backends.interface.storage import Footprint
from cosmicd.backends.shell import Shell
from cosmicd.controller.launches import Launches
from cosmicd.controller.reconciler import Reconciler
from cosmicd.guest.scripts import script_text
from cosmicd.model.job import Job
from cosmicd.model.shards import targets_of
from cosmicd.model.transitions import lifecycle
from cosmicd.store.store import Store

EVERY_S = 0.5
_WATCH_AHEAD_S = 60
_ACT_AHEAD_S = 3
_COUNT_TIMEOUT_S = 5
_BYTES_WRITTEN_SCRIPT = script_text("usage/bytes_written.sh")


@dataclass(frozen=True)
class Reading:
    """One measurement of a job's disk use."""

    footprint: Footprint
    written: int
    """The bytes that the job's processes have written, anywhere. Overwrites count too."""
    unlinked: int = 0
    """The bytes in files that its processes have open, and that no folder lists."""


def culprit(
    before: Mapping[str, Reading], after: Mapping[str, Reading], lost: int, least: int
) -> tuple[str, int] | None:
    """Return the id of the job that took most of the `lost` bytes, and how many it took.

    Return None if that is less than `least`. Growth in a job's own folders is charged to it in
    full. Growth in shared folders, or in those of its folders that could not be counted, is charged
    to it only up to what its processes have written.
    """

    def growth(job_id: str, part: str) -> int:
        old, new = (getattr(readings[job_id].footprint, part) for readings in (before, after))
        return 0 if old is None or new is None else max(0, new - old)

    def is_counted(job_id: str) -> bool:
        footprints = before[job_id].footprint, after[job_id].footprint
        return all(None not in (footprint.own, footprint.shared) for footprint in footprints)

    jobs = before.keys() & after.keys()
    own = {
        job_id: growth(job_id, "own") + max(0, after[job_id].unlinked - before[job_id].unlinked)
        for job_id in jobs
    }
    shared = {job_id: growth(job_id, "shared") for job_id in jobs}
    unseen = max(0, lost - sum(own.values()) - max(shared.values(), default=0))
    taken = {
        job_id: own[job_id]
        + min(
            max(0, after[job_id].written - before[job_id].written - own[job_id]),
            shared[job_id] + (0 if is_counted(job_id) else unseen),
        )
        for job_id in jobs
    }
    worst = max(taken.items(), key=lambda item: item[1], default=None)
    return worst if worst and worst[1] >= least else None


class DiskGuard:
    """Watches free disk space, and stops the job that is using it up.

    Jobs are measured once when free space nears `floor` (min_free_disk), and again when it nears
    half of that. The difference shows which job is responsible.
    """

    def __init__(
        self, store: Store, backend: Backend, launches: Launches, reconciler: Reconciler, floor: int
    ) -> None:
        self._store = store
        self._backend = backend
        self._launches = launches
        self._reconciler = reconciler
        self._floor = floor
        self._last: tuple[float, int] | None = None
        self._baseline: dict[str, Reading] = {}
        self._free_at_baseline = self._free_at_verdict = 0
        self._reading_s = 0.0

    async def poll(self) -> None:
        """Check the free space and how fast it is falling, and act if it will soon run out."""
        live = self._store.live.values()
        jobs = [job for job in live if job.open_attempt and job.open_attempt.started_at]
        free = await self._backend.storage.free_disk() if jobs else None
        last, now = self._last, time.monotonic()
        self._last = None if free is None else (now, free)
        rate = max(0, (last[1] - free) / (now - last[0])) if last and free is not None else 0
        if free is None or free - rate * _WATCH_AHEAD_S >= self._floor:
            # The baseline is kept until the space comes back, since the job may only have paused.
            if free is None or free >= self._free_at_baseline:
                self._baseline = {}
        elif stopping := [job for job in jobs if job.ending and job.ending.reason is Reason.DISK]:
            if free - rate * _ACT_AHEAD_S < self._floor / 4:
                for job in stopping:
                    self._end(job, None)
        else:
            await self._watch(jobs, free, rate)

    async def _watch(self, jobs: Sequence[Job], free: int, rate: float) -> None:
        """Take each job's baseline. Once space is about to run out, stop the job responsible."""
        if not self._baseline:
            self._free_at_baseline = self._free_at_verdict = free
        if any(job.id not in self._baseline for job in jobs):
            self._baseline = await self._read(jobs) | self._baseline
            return
        urgent = free - rate * (_ACT_AHEAD_S + self._reading_s) < self._floor / 2
        if urgent and self._free_at_verdict - free >= max(1, self._floor / 16):
            self._free_at_verdict, lost = free, self._free_at_baseline - free
            least = max(self._floor // 8, lost // 4)
            if worst := culprit(self._baseline, await self._read(jobs), lost, least):
                self._baseline = {}
                self._end(
                    next(job for job in jobs if job.id == worst[0]),
                    f"It was filling the machine's disk: it took {format_size(worst[1])}, which "
                    f"left {format_size(free)}. Nothing is deleted. `cosmicac disk` shows what "
                    "uses the space.",
                )

    async def _read(self, jobs: Sequence[Job]) -> dict[str, Reading]:
        began = time.monotonic()
        footprints, *written = await asyncio.gather(
            self._backend.storage.footprints([self._launches.ref(job) for job in jobs]),
            *map(self._written_by, jobs),
        )
        self._reading_s = time.monotonic() - began
        return {
            job.id: Reading(footprints[job.id], *counts)  # type: ignore[index, arg-type]
            for job, counts in zip(jobs, written, strict=True)
        }

    async def _written_by(self, job: Job) -> tuple[int, int]:
        """Return the `written` and `unlinked` of a job's reading."""
        written = unlinked = 0
        for target in targets_of(job):
            with suppress(CosmicError):
                output = await Shell.in_job(self._backend.access, target).run(
                    "count its writes", _BYTES_WRITTEN_SCRIPT, within_s=_COUNT_TIMEOUT_S
                )
                if counts := re.match(rb"(\d{1,18}) (\d{1,18})", output):
                    written, unlinked = written + int(counts[1]), unlinked + int(counts[2])
        return written, unlinked

    def _end(self, seen: Job, message: str | None) -> None:
        """Stop the job with `message`. Kill it if there is none, or it is already stopping."""
        job = self._store.live.get(seen.id)
        if job and job.open_attempt and job.attempt_number == seen.attempt_number:
            if message and not job.open_attempt.ending:
                self._store.save(lifecycle.begin_ending(job, Reason.DISK, message, time.time()))
            else:
                self._store.save(lifecycle.forced(job))
            self._reconciler.wake(job.id)
