"""The queue: it asks the strategy which jobs start, and publishes why the others wait."""

import time
from collections.abc import Sequence
from dataclasses import replace

from cosmic.protocol.states import Status
from cosmicd import aio
from cosmicd.controller.clock import Clock
from cosmicd.controller.conditions import ConditionTable
from cosmicd.controller.inventory import Inventory
from cosmicd.model.accounts import Quota
from cosmicd.model.conditions import Waiting
from cosmicd.model.job import DesiredState, Job
from cosmicd.model.node import Node
from cosmicd.scheduler.cluster_evictions import waiting_behind_lower_priority
from cosmicd.scheduler.placement import Evict, Start, Wait
from cosmicd.scheduler.policy import Policy
from cosmicd.scheduler.strategy import Strategy
from cosmicd.scheduler.waiting import for_disk, for_retry
from cosmicd.store.store import Store

# A driver that is slower than this holds up only the jobs that need it.
_DRIVER_WAIT_S = 3.0
_BACKEND_TIMEOUT_S = 120
# Resting after a placement keeps a burst of submissions from costing a placement each.
_REST_FACTOR = 20


class Queue:
    def __init__(
        self,
        store: Store,
        conditions: ConditionTable,
        inventory: Inventory,
        policy: Policy,
        strategy: Strategy,
        clock: Clock,
    ) -> None:
        self._store = store
        self._conditions = conditions
        self._inventory = inventory
        self._policy = policy
        self._strategy = strategy
        self._clock = clock
        self._fruitless_inputs: object = None
        """The inputs of the last placement, if it moved no job. The same would move none again."""
        self._quotas: dict[str, Quota] = {}
        """The quotas of the queue's owners at the last placement."""
        self.rest_s = 0.0
        """How long to wait before the next placement."""

    def jobs(self) -> list[Job]:
        return [job for job in self._store.live.values() if self._is_queued(job)]

    def _is_queued(self, job: Job) -> bool:
        """Return whether the job is ready to be placed.

        A job keeps its place while its last attempt's disk is being saved, unless that fails.
        """
        is_ready = not (job.needs_snapshot or job.needs_build or job.awaits_others)
        if job.desired_state is not DesiredState.RUN or job.open_attempt or not is_ready:
            return False
        if job.status is Status.SLEEPING:
            return False
        return job.released or self._conditions.stalled.get(job.id) is None

    async def decide(self) -> list[Start | Evict]:
        """Return the starts and evictions to carry out now.

        The caller must store them without awaiting anything first.
        """
        self.rest_s = 0
        running = [job for job in self._store.live.values() if job.open_attempt]
        if not (queue := self.jobs()) and not waiting_behind_lower_priority(running):
            self._conditions.waiting.replace_all({})
            return []
        needs_gpus = not queue or any(job.spec.needs.gpu_count for job in queue)
        # On some cards, a share also takes from the machine's memory.
        needs_gpus |= any(job.spec.needs.gpu_memory for job in running)
        query = self._inventory.node(_DRIVER_WAIT_S if needs_gpus else None)
        node, now = await aio.within(_BACKEND_TIMEOUT_S, "The back end", query), self._clock.now()
        # A job may have arrived during the await. If it needs GPUs and they were not queried, it is
        # left for the next pass.
        queue = [job for job in self.jobs() if needs_gpus or not job.spec.needs.gpu_count]
        paused = [job for job in queue if (job.not_before or 0) > now]
        queue = [job for job in queue if (job.not_before or 0) <= now]
        quotas = {owner: self._policy.quota_of(owner) for owner in {job.owner for job in queue}}
        # Most passes find nothing new, and placing a long queue would hold up every shell.
        inputs = self._store.changes.revision, len(queue), quotas, _placement_facts(node)
        if inputs == self._fruitless_inputs:
            return []
        began = time.monotonic()
        running = [job for job in self._store.live.values() if job.open_attempt]
        decisions = self._strategy.decide(queue, node, running, quotas)
        self.rest_s = min(1, _REST_FACTOR * (time.monotonic() - began))
        waits = [decision for decision in decisions if isinstance(decision, Wait)]
        moves = [decision for decision in decisions if not isinstance(decision, Wait)]
        self._fruitless_inputs = None if moves else inputs
        starting = [move.job if isinstance(move, Start) else move.in_favour_of for move in moves]
        # Jobs that join the queue after a quota has changed are looked at as they start.
        if self._apply_quotas(starting if quotas == self._quotas else queue):
            self._fruitless_inputs = None
            return await self.decide()
        self._quotas = quotas
        waits += [Wait(job, n, *for_retry(job)) for n, job in enumerate(paused, len(waits) + 1)]
        self._conditions.waiting.replace_all(
            {
                wait.job.id: Waiting(wait.position, wait.reason, wait.message, wait.job.attempt)
                for wait in waits
            }
        )
        return [
            decision for decision in moves if isinstance(decision, Evict) or decision.job.released
        ]

    def _apply_quotas(self, jobs: Sequence[Job]) -> bool:
        """Give queued jobs the limits of their owners' quotas. Return whether any has changed."""
        changed = {}
        for job in (self._store.live[job.id] for job in jobs):
            # A remark says that an admin has set this job's priority.
            spec = self._policy.limited(job.owner, job.spec, keeps_priority=job.remark is not None)
            if self._policy.forces_preemption(job.owner, spec):
                spec = replace(spec, preemptible=True)
            if spec != job.spec:
                changed[job.id] = replace(job, spec=spec)
        if changed:
            self._store.save(*changed.values())
        return bool(changed)


def _placement_facts(node: Node) -> object:
    """Return the facts about the machine whose change calls for a new placement."""
    gpus = [(gpu.uuid, gpu.outsider, gpu.drained, gpu.memory_kept >> 28) for gpu in node.gpus]
    return gpus, node.driver_problem, for_disk(node)
