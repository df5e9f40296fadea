"""Keeping jobs to their shares of a card: one that stays over is warned, and then ended."""

import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace

from cosmic.protocol.errors import CosmicError
from cosmic.protocol.states import Reason, Status
from cosmic.rules.units import format_duration, format_size
from cosmicd import aio
from cosmicd.backends.interface.access import Access
from cosmicd.controller.reconciler import Reconciler
from cosmicd.guest.scripts import script_text
from cosmicd.model import lifecycle
from cosmicd.model.job import Job
from cosmicd.model.shards import targets_of
from cosmicd.monitors.sampler import Sampler
from cosmicd.monitors.webhook import Webhook
from cosmicd.settings import SharingSettings
from cosmicd.store.store import Store
from cosmicd.streams import processes

_WARN = script_text("shells/warn_terminals.sh")


@dataclass
class _Excess:
    since: float
    peak: int


class ShareGuard:
    def __init__(
        self,
        store: Store,
        access: Access,
        sampler: Sampler,
        reconciler: Reconciler,
        webhook: Webhook,
        settings: SharingSettings,
    ) -> None:
        self._store = store
        self._access = access
        self._sampler = sampler
        self._reconciler = reconciler
        self._webhook = webhook
        self._settings = settings
        self._over: dict[tuple[str, int], _Excess] = {}
        """By job's id and attempt."""

    async def look(self) -> None:
        grants = defaultdict(list)
        for job in self._store.live.values():
            if job.spec.needs.gpu_memory and job.status is Status.RUNNING and job.attempt:
                grants[job.grant, job.attempt.gpus].append(job)
        over, self._over = self._over, {}
        for jobs in grants.values():
            used = {job.id: self._sampler.own_gpu_memory(job) for job in jobs}
            cards = {uuid for each in used.values() for uuid in each}
            most = max((sum(e.get(uuid, 0) for e in used.values()) for uuid in cards), default=0)
            if most > jobs[0].spec.needs.gpu_memory + self._settings.margin:
                # Of jobs on one grant, the last to come is the one that does not fit.
                job = max((e for e in jobs if any(used[e.id].values())), key=lambda e: e.created_at)
                others = [e.name for e in jobs if e is not job and any(used[e.id].values())]
                self._deal_with(job, others, most, over.get((job.id, job.attempt_number)))

    def _deal_with(self, job: Job, others: list[str], used: int, before: _Excess | None) -> None:
        """`used` is with the `others`, which run on the same share."""
        excess = _Excess(before.since, max(used, before.peak)) if before else None
        self._over[job.id, job.attempt_number] = excess or _Excess(time.monotonic(), used)
        share, patience_s = format_size(job.spec.needs.gpu_memory), self._settings.patience
        together = f", together with {', '.join(others)}" if others else ""
        if excess is None:
            self._warn(
                job,
                f"{job.name} uses {format_size(used)} of GPU memory{together}, and its share is "
                f"{share}. It is ended if that lasts {format_duration(patience_s)}.",
            )
        elif time.monotonic() - excess.since >= patience_s:
            cause = (
                f"It stayed over its share of {share} of GPU memory, with a peak of "
                f"{format_size(excess.peak)}{together}. Use less, or give it "
                f"{'a share of its own' if others else 'more'}: "
                f"`cosmicac jobs start {job.name} --gpu-memory SIZE`."
            )
            self._store.save(lifecycle.begin_ending(job, Reason.GPU_MEMORY, cause, time.time()))
            self._reconciler.wake(job.id)

    def _warn(self, job: Job, text: str) -> None:
        # One that goes over again and again keeps only its latest warning.
        others = (each for each in job.spec.notices if "and its share is" not in each)
        self._store.save(replace(job, spec=replace(job.spec, notices=(*others, text))))
        self._webhook.send("gpu_memory_warning", job, text)
        aio.spawn(self._tell_terminals(job, text))

    async def _tell_terminals(self, job: Job, text: str) -> None:
        for target in targets_of(job):
            with suppress(CosmicError, OSError):
                await processes.run(self._access, target, processes.script(_WARN, text), True)
