"""Sampling what running jobs use: every second at first, so that a short job has a history too."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from cosmicd import aio
from cosmicd.backends.interface.access import Access, Usage
from cosmicd.model import lifecycle
from cosmicd.model.job import Job
from cosmicd.model.observation import HighWater, Observation, Target
from cosmicd.model.resource_history import ResourceHistory
from cosmicd.model.shards import targets_of
from cosmicd.store.store import Store

_LONGEST_PAUSE_S = 5.0
_LONGEST_UNSAVED_S = 120.0
_BACKEND_S = 60
_COUNTS = {"cpu": "cpu_seconds", "read": "bytes_read", "written": "bytes_written"}


@dataclass
class _Watch:
    history: ResourceHistory
    last: Sequence[Usage] = ()
    peak_memory: int | None = None
    sampled_at: float = -math.inf
    saved_at: float = -math.inf
    is_saved: bool = True


def _spike(now: HighWater | None, before: HighWater | None) -> int:
    """The kernel's mark catches what came and went between samples, but counts the cache too."""
    if now is None or (before and now.bytes <= before.bytes):
        return 0
    return now.bytes - max(now.cache, before.cache if before else 0)


def _values(now: Sequence[Usage], before: Sequence[Usage]) -> dict[str, float]:
    pairs = list(zip(now, before, strict=False))
    spikes = [_spike(each.high_water, last.high_water) for each, last in pairs]
    values: dict[str, float] = {"memory": max([sum(each.memory for each in now), *spikes])}
    for name, count in _COUNTS.items() if pairs else ():
        rates = (
            max(0, getattr(each, count) - getattr(last, count)) / (each.at - last.at)
            for each, last in pairs
            if each.at > last.at
        )
        values[name] = round(sum(rates), 3)
    gpus = [gpu for each in now for gpu in each.gpus]
    if loads := [gpu.load_percent for gpu in gpus if gpu.load_percent is not None]:
        values["gpu_load"] = sum(loads) / len(loads)
    if used := [gpu.memory_used for gpu in gpus if gpu.memory_used is not None]:
        values["gpu_memory"] = sum(used)
    return values


class Sampler:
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
        """By UUID, as of its last sample."""
        watch = self._watches.get(targets_of(job)[0])
        return sum((Counter(e.own_gpu_memory) for e in (watch.last if watch else ())), Counter())

    def _running(self) -> dict[Target, Job]:
        jobs = (job for job in self._store.live.values() if job.attempt and job.open_attempt)
        return {targets_of(j)[0]: j for j in jobs if j.attempt and j.attempt.started_at}

    async def look(self) -> None:
        now, running = time.monotonic(), self._running()
        self._watches = {each: self._watch(each, job) for each, job in running.items()}
        due = {
            first: job
            for first, job in running.items()
            if now - self._watches[first].sampled_at >= min(_LONGEST_PAUSE_S, _age_s(job) / 10)
        }
        if not due:
            return
        asked = {t: job.gpus_of(t.shard) for job in due.values() for t in targets_of(job)}
        seen = await aio.within(_BACKEND_S, "The back end", self._access.usage(asked))
        for first, job in self._running().items():
            if first in due and (watch := self._watches.get(first)):
                watch.sampled_at = now
                self._take_in(job, watch, [seen[t] for t in targets_of(job) if t in seen])

    def _watch(self, first: Target, job: Job) -> _Watch:
        return self._watches.get(first) or _Watch(self._store.resource_history(job.id))

    def _take_in(self, job: Job, watch: _Watch, shards: list[Usage]) -> None:
        if len(shards) < job.spec.shards or shards == watch.last:
            return
        values = _values(shards, watch.last)
        # A peak can come before the first sample too. After a restart it is in the history.
        if all(each.attempt != job.attempt_number for each in watch.history.stretches[-1:]):
            values["memory"] = max(values["memory"], *(_spike(e.high_water, None) for e in shards))
        self._add(job, watch, values)
        watch.last = shards
        if time.monotonic() - watch.saved_at > min(_LONGEST_UNSAVED_S, max(5, _age_s(job) / 5)):
            self._save(job, watch)
        # A cluster does not say which cards it gave.
        if (gpus := [gpu for each in shards for gpu in each.gpus]) and job.attempt:
            named = {"gpu_names": tuple(gpu.name for gpu in gpus), "driver": gpus[0].driver}
            if not job.attempt.gpu_names:
                self._store.save(lifecycle.noted(job, **named))

    def _add(self, job: Job, watch: _Watch, values: dict[str, float]) -> None:
        watch.history.add(round(time.time(), 1), job.attempt_number, values)
        watch.peak_memory = max(watch.peak_memory or 0, round(values["memory"]))
        watch.is_saved = False

    def _save(self, job: Job, watch: _Watch) -> None:
        if not watch.is_saved:
            self._store.set_resource_history(job.id, watch.history)
        watch.saved_at, watch.is_saved = time.monotonic(), True

    def closed(self, job: Job, seen: Sequence[Observation]) -> Job:
        """Store the end of an attempt's history. Returns the job with that attempt's peak."""
        assert job.attempt is not None
        watch = self._watch(first := targets_of(job)[0], job)
        before = [each.high_water for each in watch.last] or [None] * len(seen)
        last = max(map(_spike, (each.high_water for each in seen), before))
        # The kernel kills only once a job is at its limit, whatever the last sample showed.
        if any(each.out_of_memory for each in seen):
            last = job.spec.needs.memory or last
        stretches = (each for each in watch.history.stretches if each.attempt == first.attempt)
        peak = max([watch.peak_memory or 0, *(round(e.values["memory"]) for e in stretches)])
        if last > peak:
            self._add(job, watch, {"memory": last})
        self._save(job, watch)
        return replace(job, attempt=replace(job.attempt, peak_memory=max(last, peak) or None))


def _age_s(job: Job) -> float:
    return time.time() - ((job.attempt and job.attempt.started_at) or 0)
