"""Sampling what running jobs use: every second at first, so that a short job has a history too."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from cosmicd import aio
from cosmicd.backends.interface.access import Access, Usage
from cosmicd.model.job import Job
from cosmicd.model.node import Gpu, GpuReadings
from cosmicd.model.observation import HighWater, Observation, Target
from cosmicd.model.resource_history import ResourceHistory
from cosmicd.model.shards import targets_of
from cosmicd.model.transitions import lifecycle
from cosmicd.store.store import Store

_LONGEST_PAUSE_S = 5.0
_LONGEST_UNSAVED_S = 120.0
_BACKEND_TIMEOUT_S = 60
_COUNTS = {"cpu": "cpu_seconds", "read": "bytes_read", "written": "bytes_written"}


@dataclass
class _Watch:
    """The sampling state of one running attempt."""

    history: ResourceHistory
    last: Sequence[Usage] = ()
    peak_memory: int | None = None
    sampled_at: float = -math.inf
    saved_at: float = -math.inf
    is_saved: bool = True


def _spike(current: HighWater | None, before: HighWater | None) -> int:
    """Return the memory peak since the previous sample, or 0 if there was no new peak.

    The kernel's high-water mark catches peaks between samples. It includes the page cache, which is
    subtracted here.
    """
    if current is None or (before and current.bytes <= before.bytes):
        return 0
    return current.bytes - max(current.cache, before.cache if before else 0)


def _values(job: Job, current: Sequence[Usage], before: Sequence[Usage]) -> dict[str, float]:
    """Return one sample's values for a whole job, from its shards' current and previous usage."""
    pairs = list(zip(current, before, strict=False))
    spikes = [_spike(usage.high_water, last.high_water) for usage, last in pairs]
    values: dict[str, float] = {"memory": max([sum(usage.memory for usage in current), *spikes])}
    for name, count in _COUNTS.items() if pairs else ():
        rates = (
            max(0, getattr(usage, count) - getattr(last, count)) / (usage.at - last.at)
            for usage, last in pairs
            if usage.at > last.at
        )
        values[name] = round(sum(rates), 3)
    # A cluster's job reads the whole card's figures, and for a share those include its neighbours'.
    own = (usage for usage in current if not (usage.host and job.spec.needs.gpu_memory))
    gpus = [gpu for usage in own for gpu in usage.gpus]
    if loads := [gpu.load_percent for gpu in gpus if gpu.load_percent is not None]:
        values["gpu_load"] = sum(loads) / len(loads)
    if used := [gpu.memory_used for gpu in gpus if gpu.memory_used is not None]:
        values["gpu_memory"] = sum(used)
    return values


class Sampler:
    """Records the CPU, memory, disk and GPU use of running jobs."""

    def __init__(self, store: Store, access: Access) -> None:
        self._store = store
        self._access = access
        self._watches: dict[Target, _Watch] = {}

    def history_of(self, job: Job) -> ResourceHistory:
        if watch := self._watches.get(targets_of(job)[0]):
            self._save(job, watch)
            return watch.history
        return self._store.resource_history(job.id)

    def own_gpu_memory(self, job: Job) -> Counter[str]:
        """Return the GPU memory that the job itself used at its last sample, by GPU UUID."""
        watch = self._watches.get(targets_of(job)[0])
        return sum(
            (Counter(usage.own_gpu_memory) for usage in (watch.last if watch else ())), Counter()
        )

    def cluster_gpus(self) -> GpuReadings:
        """Return what the running jobs of a cluster last read of their own GPUs."""
        readings: defaultdict[tuple[str, str], list[Gpu]] = defaultdict(list)
        for first, watch in self._watches.items():
            for usage in watch.last:
                if usage.host:
                    readings[first.job_id, usage.host] += usage.gpus
        return readings

    def _running(self) -> dict[Target, Job]:
        """Return the jobs whose attempts have started, by the target of their first shard."""
        jobs = (job for job in self._store.live.values() if job.attempt and job.open_attempt)
        return {targets_of(job)[0]: job for job in jobs if job.attempt and job.attempt.started_at}

    async def poll(self) -> None:
        """Sample the jobs that are due. Older jobs are sampled less often."""
        now, running = time.monotonic(), self._running()
        self._watches = {first: self._watch(first, job) for first, job in running.items()}
        due = {
            first: job
            for first, job in running.items()
            if now - self._watches[first].sampled_at >= min(_LONGEST_PAUSE_S, _age_s(job) / 10)
        }
        if not due:
            return
        gpus_by_target = {
            target: job.gpus_of(target.shard) for job in due.values() for target in targets_of(job)
        }
        seen = await aio.within(
            _BACKEND_TIMEOUT_S, "The back end", self._access.usage(gpus_by_target)
        )
        for first, job in self._running().items():
            if first in due and (watch := self._watches.get(first)):
                watch.sampled_at = now
                self._record_sample(
                    job, watch, [seen[target] for target in targets_of(job) if target in seen]
                )

    def _watch(self, first: Target, job: Job) -> _Watch:
        return self._watches.get(first) or _Watch(self._store.resource_history(job.id))

    def _record_sample(self, job: Job, watch: _Watch, shards: list[Usage]) -> None:
        if len(shards) < job.spec.shards or shards == watch.last:
            return
        values = _values(job, shards, watch.last)
        # A peak can come before the first sample too. After a restart it is in the history.
        if all(stretch.attempt != job.attempt_number for stretch in watch.history.stretches[-1:]):
            values["memory"] = max(
                values["memory"], *(_spike(usage.high_water, None) for usage in shards)
            )
        self._add(job, watch, values)
        watch.last = shards
        if time.monotonic() - watch.saved_at > min(_LONGEST_UNSAVED_S, max(5, _age_s(job) / 5)):
            self._save(job, watch)
        # A cluster does not say which cards it gave.
        if (gpus := [gpu for usage in shards for gpu in usage.gpus]) and job.attempt:
            named = {"gpu_names": tuple(gpu.name for gpu in gpus), "driver": gpus[0].driver}
            if not job.attempt.gpu_names:
                self._store.save(lifecycle.with_attempt_fields(job, **named))

    def _add(self, job: Job, watch: _Watch, values: dict[str, float]) -> None:
        watch.history.add(round(time.time(), 1), job.attempt_number, values)
        watch.peak_memory = max(watch.peak_memory or 0, round(values["memory"]))
        watch.is_saved = False

    def _save(self, job: Job, watch: _Watch) -> None:
        if not watch.is_saved:
            self._store.set_resource_history(job.id, watch.history)
        watch.saved_at, watch.is_saved = time.monotonic(), True

    def closed(self, job: Job, seen: Sequence[Observation]) -> Job:
        """Store the end of an attempt's history, and return the job with its peak memory set."""
        assert job.attempt is not None
        watch = self._watch(first := targets_of(job)[0], job)
        before = [usage.high_water for usage in watch.last] or [None] * len(seen)
        last = max(map(_spike, (observation.high_water for observation in seen), before))
        # The kernel kills only once a job is at its limit, whatever the last sample showed.
        if any(observation.out_of_memory for observation in seen):
            last = job.spec.needs.memory or last
        stretches = (
            stretch for stretch in watch.history.stretches if stretch.attempt == first.attempt
        )
        peak = max(
            [watch.peak_memory or 0, *(round(stretch.values["memory"]) for stretch in stretches)]
        )
        if last > peak:
            self._add(job, watch, {"memory": last})
        self._save(job, watch)
        return replace(job, attempt=replace(job.attempt, peak_memory=max(last, peak) or None))


def _age_s(job: Job) -> float:
    return time.time() - ((job.attempt and job.attempt.started_at) or 0)
