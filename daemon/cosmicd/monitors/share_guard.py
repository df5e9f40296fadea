"""Enforcing GPU memory shares: a job that stays over its share is warned, and then ended."""

import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace

from cosmic.protocol.errors import CosmicError
from cosmic.protocol.states import NotifyEvent, Reason, Status
from cosmic.rules.units import format_duration, format_size
from cosmicd import aio
from cosmicd.backends.interface.access import Access
from cosmicd.controller.reconciler import Reconciler
from cosmicd.model.job import Job
from cosmicd.model.shards import targets_of
from cosmicd.model.transitions import lifecycle
from cosmicd.monitors.sampler import Sampler
from cosmicd.settings import SharingSettings
from cosmicd.store.store import Store
from cosmicd.streams import processes


@dataclass
class _Excess:
    """When a job went over its share, and the most that it has used since."""

    since: float
    peak: int


def _card_size(job: Job) -> float:
    """Return the memory of the card that a running job has a share of."""
    assert job.attempt
    return job.spec.needs.gpu_memory / job.attempt.gpu_fraction


class ShareGuard:
    def __init__(
        self,
        store: Store,
        access: Access,
        sampler: Sampler,
        reconciler: Reconciler,
        settings: SharingSettings,
    ) -> None:
        self._store = store
        self._access = access
        self._sampler = sampler
        self._reconciler = reconciler
        self._settings = settings
        self._over: dict[tuple[str, int], _Excess] = {}
        """The jobs that are over their shares now, by job id and attempt number."""
        self._last_warnings: dict[str, str] = {}
        """The latest warning that each live job was given, by job id."""

    async def poll(self) -> None:
        """Compare each share with the GPU memory that its jobs used at their last sample."""
        grants = defaultdict(list)
        for job in self._store.live.values():
            if job.spec.needs.gpu_memory and job.status is Status.RUNNING and job.attempt:
                grants[job.grant, job.attempt.gpus].append(job)
        was_over, self._over = self._over, {}
        for job_id in self._last_warnings.keys() - self._store.live.keys():
            del self._last_warnings[job_id]
        used = {
            job.id: self._sampler.own_gpu_memory(job) for jobs in grants.values() for job in jobs
        }
        claimed: Counter[str] = Counter()
        excesses = []
        for (_, cards), jobs in grants.items():
            allowed = jobs[0].spec.needs.gpu_memory + self._settings.margin
            together = sum((used[job.id] for job in jobs), Counter[str]())
            claimed.update({card: max(allowed, together[card]) for card in cards})
            if over := {card: size for card, size in together.items() if size > allowed}:
                excesses.append((jobs, over))
        for jobs, over in excesses:
            # When several jobs run on one share, the newest is taken as the one that does not fit.
            users = [member for member in jobs if any(used[member.id].values())]
            job = max(users, key=lambda member: member.created_at)
            # The card is short only if a neighbour could not have all of its own share.
            if any(claimed[card] > max(size, _card_size(job)) for card, size in over.items()):
                others = [member.name for member in users if member is not job]
                before = was_over.get((job.id, job.attempt_number))
                self._warn_or_end(job, others, max(over.values()), before)

    def _warn_or_end(self, job: Job, others: list[str], used: int, before: _Excess | None) -> None:
        """Warn a job that has just gone over its share, or end one that has stayed over.

        `used` includes the memory of `others`, the jobs that run on the same share.
        """
        excess = _Excess(before.since, max(used, before.peak)) if before else None
        self._over[job.id, job.attempt_number] = excess or _Excess(time.monotonic(), used)
        share, grace_s = format_size(job.spec.needs.gpu_memory), self._settings.patience
        together = f", together with {', '.join(others)}" if others else ""
        if excess is None:
            self._warn(
                job,
                f"{job.name} reached {format_size(used)} of GPU memory{together}, and its share "
                f"was {share}. Other jobs need the rest, so a job that stays over its share for "
                f"{format_duration(grace_s)} is ended.",
            )
        elif time.monotonic() - excess.since >= grace_s:
            cause = (
                f"It stayed over its share of {share} of GPU memory, with a peak of "
                f"{format_size(excess.peak)}{together}. Use less, or give it "
                f"{'a share of its own' if others else 'more'}: "
                f"`cosmicac jobs start {job.name} --gpu-memory SIZE`."
            )
            job = self._without_warning(job)
            self._store.save(lifecycle.begin_ending(job, Reason.GPU_MEMORY, cause, time.time()))
            self._reconciler.wake(job.id)

    def _without_warning(self, job: Job) -> Job:
        """Return the job without its last warning, which a newer one or its end supersedes."""
        warning = self._last_warnings.pop(job.id, None)
        return replace(job, notices=tuple(notice for notice in job.notices if notice != warning))

    def _warn(self, job: Job, text: str) -> None:
        self._store.save(lifecycle.with_notices(self._without_warning(job), text))
        self._last_warnings[job.id] = text
        self._store.outbox.warn(NotifyEvent.GPU_MEMORY_WARNING, job, text)
        aio.spawn(self._tell_terminals(job, text))

    async def _tell_terminals(self, job: Job, text: str) -> None:
        for target in targets_of(job):
            with suppress(CosmicError, OSError):
                await processes.warn_terminals(self._access, target, text)
