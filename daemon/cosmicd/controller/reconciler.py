"""The one place that acts: it compares the store with the back end, and closes the gap."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from cosmic.protocol.errors import Unavailable
from cosmic.protocol.states import Reason
from cosmicd import aio
from cosmicd.backends.interface.containers import Containers
from cosmicd.controller import dependencies
from cosmicd.controller.clock import Clock
from cosmicd.controller.conditions import ConditionTable
from cosmicd.controller.queue import Queue
from cosmicd.controller.steps import Steps
from cosmicd.controller.supervisor import Supervisor
from cosmicd.failures import describe_error, report
from cosmicd.model import shards
from cosmicd.model.conditions import Stalled
from cosmicd.model.job import DesiredState, Job
from cosmicd.model.observation import Observation, Phase, Target
from cosmicd.model.transitions import lifecycle
from cosmicd.scheduler.placement import Evict, Start
from cosmicd.scheduler.waiting import name_shown_to
from cosmicd.store.store import Store

RECHECK_S = 10.0
# No event says that an outside process has left a GPU, or that the driver has loaded.
QUEUE_RECHECK_S = 2.0
MAX_BACKOFF_S = 300.0
_FIRST_BACKOFF_S = 0.5
_SHORTEST_PAUSE_S = 0.05
_BACKEND_TIMEOUT_S = 120
_OBSERVING = "Looking at containers"


class Reconciler:
    """The control loop that brings each job to its desired state."""

    def __init__(
        self,
        store: Store,
        containers: Containers,
        conditions: ConditionTable,
        steps: Steps,
        queue: Queue,
        clock: Clock,
        supervisor: Supervisor,
    ) -> None:
        self._store = store
        self._containers = containers
        self._conditions = conditions
        self._steps = steps
        self._queue = queue
        self._clock = clock
        self._supervisor = supervisor
        self._woken = asyncio.Event()
        self._busy: set[str] = set()
        """The ids of the jobs that have a slow step under way. A job has one step at a time."""

    def wake(self, job_id: str = "") -> None:
        """Ask for a pass. A stalled job that is named is tried again at once."""
        self._conditions.stalled.clear(job_id)
        self._woken.set()

    async def run(self) -> None:
        repeat, watch = self._supervisor.repeat, partial(self._containers.watch, self.wake)
        await aio.first(
            repeat("Watching the back end", watch, every_s=0.5, longest_pause_s=QUEUE_RECHECK_S),
            repeat(
                "Reconciling jobs", self._pass_and_wait, every_s=0, longest_pause_s=QUEUE_RECHECK_S
            ),
        )

    async def _pass_and_wait(self) -> None:
        self._woken.clear()
        try:
            await self._pass()
        except Exception as error:
            self._conditions.set_backend_problem(describe_error(error))
            raise
        self._conditions.set_backend_problem(None)
        self._supervisor.record_success("Reconciling jobs")
        await asyncio.sleep(self._queue.rest_s)
        await aio.wait_at_most(self._pause_s(), self._woken)

    def _pause_s(self) -> float:
        """Return the seconds until the next deadline, retry or periodic check."""
        now, live = self._clock.now(), self._store.live.values()
        pauses = [deadline - now for deadline in map(lifecycle.deadline, live) if deadline]
        retries = [job.not_before - now for job in live if job.not_before]
        pauses += [stalled.retry_at - time.monotonic() for stalled in self._idle_stalls().values()]
        recheck_s = QUEUE_RECHECK_S if self._queue.jobs() else RECHECK_S
        pauses += [delay_s for delay_s in retries if delay_s > -_SHORTEST_PAUSE_S]
        return max(_SHORTEST_PAUSE_S, min([recheck_s, *pauses]))

    async def _pass(self) -> None:
        """Reconcile once: enforce time limits, observe attempts, start steps, place the queue."""
        began, now, live = time.monotonic(), self._clock.now(), self._store.live
        for job in list(live.values()):
            if (deadline := lifecycle.deadline(job)) and deadline <= now:
                with self._stall_on_error(job):
                    self._store.save(lifecycle.begin_ending(job, Reason.TIME_LIMIT, None, now))
        # A job whose step is under way is left out, as its observation could be stale on arrival.
        await self._observe(
            [job for job in live.values() if job.open_attempt and job.id not in self._busy]
        )
        dependencies.settle(self._store)
        in_use = dependencies.readers_by_input(self._store).keys() | {
            needed
            for job in live.values()
            if job.needs_snapshot
            for needed in (job.spec.snapshot_of, job.spec.source)
        }
        for job in [job for job in live.values() if job.open_attempt is None]:
            if job.desired_state is DesiredState.DELETE and job.id not in in_use:
                self._start_step(job, self._steps.remove)
            elif not job.released:
                self._start_step(job, self._steps.release)
            elif job.needs_build:
                self._start_step(job, self._steps.build)
            elif job.needs_snapshot:
                self._start_step(job, self._steps.capture)
        for decision in await self._queue.decide():
            with self._stall_on_error(decision.job):
                self._carry_out(decision)
        # A stall is cleared if its retry was due and it neither failed nor began again. That
        # happens after a launch whose reply was lost, or an observation that has since worked.
        for job_id, stalled in self._idle_stalls().items():
            if stalled.retry_at <= began:
                self.wake(job_id)

    def _idle_stalls(self) -> dict[str, Stalled]:
        """Return the stalls of the jobs that have no step under way, by job id."""
        stalls = self._conditions.stalled.items()
        return {job_id: stalled for job_id, stalled in stalls if job_id not in self._busy}

    async def _observe(self, jobs: Sequence[Job]) -> None:
        """Observe the jobs' containers, and act on what is seen.

        All are queried at once. If that fails, each is queried alone, to find the one at fault.
        """
        try:
            seen = await self._query_containers(jobs) if jobs else {}
        except Unavailable:
            raise
        except Exception as error:
            self._supervisor.record_failure(_OBSERVING, error)
            await asyncio.gather(*map(self._observe_alone, jobs))
        else:
            self._supervisor.record_success(_OBSERVING)
            for job in jobs:
                self._apply_observations(job, seen)

    async def _query_containers(self, jobs: Sequence[Job]) -> dict[Target, Observation]:
        targets = [target for job in jobs for target in shards.targets_of(job)]
        return await aio.within(
            _BACKEND_TIMEOUT_S, "The back end", self._containers.observe(targets)
        )

    async def _observe_alone(self, job: Job) -> None:
        try:
            seen = await self._query_containers([job])
        except Exception as error:
            self._handle_unobservable(job, error)
        else:
            self._apply_observations(job, seen)

    def _apply_observations(self, job: Job, seen: dict[Target, Observation]) -> None:
        try:
            self._advance(
                self._store.live[job.id], [seen[target] for target in shards.targets_of(job)]
            )
        except Exception as error:
            self._handle_unobservable(job, error)

    def _handle_unobservable(self, job: Job, error: Exception) -> None:
        """Stall a job that cannot be observed, or stop it anyway if it is meant to end."""
        if (job := self._store.live[job.id]).ending:
            self._start_step(job, self._steps.abandon)
        else:
            self._stall(job, error)

    def _advance(self, job: Job, seen: list[Observation]) -> None:
        """Store what was observed of the job's shards, and start the step that it needs next."""
        phases = {observation.phase for observation in seen}
        assert job.attempt is not None
        if Phase.UNSTARTED in phases and not (job.attempt.started_at or job.ending):
            self._start_step(job, self._steps.launch)
            return
        for updated in lifecycle.observed(job, seen, time.time()):
            self._store.save(job := updated)
        if phases.isdisjoint((Phase.RUNNING, Phase.PENDING)):
            self._start_step(job, partial(self._steps.finish, seen=seen))
        elif job.ending:
            self._start_step(job, self._steps.stop)

    def _carry_out(self, decision: Start | Evict) -> None:
        now = time.time()
        if isinstance(decision, Evict):
            winner = decision.in_favour_of
            name = name_shown_to(decision.job.owner, winner)
            message = f"Evicted for {name}, of priority {winner.spec.priority}."
            self._store.save(lifecycle.begin_ending(decision.job, Reason.PREEMPTED, message, now))
            self.wake()
            return
        for passed in (self._store.live[job_id] for job_id in decision.overtakes):
            self._store.save(replace(passed, overtaken=passed.overtaken + 1))
        self._store.save(job := lifecycle.begin_attempt(decision.job, decision.gpus, now))
        self.wake(job.id)
        self._start_step(job, self._steps.launch)

    @contextmanager
    def _stall_on_error(self, job: Job) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._stall(job, error)

    def _stall(self, job: Job, error: Exception) -> None:
        """Show the error on the job, and back off before its retry. Other jobs are unaffected."""
        before, cause = self._conditions.stalled.get(job.id), describe_error(error)
        if before is None or before.cause != cause:
            report(f"A step for job {job.id}", error)
        # Saving a disk is expensive, so its retries back off far. An open attempt holds its GPUs
        # while it waits, so it is retried sooner.
        longest_s = QUEUE_RECHECK_S if job.open_attempt else MAX_BACKOFF_S
        pause_s = min(2 * before.pause_s if before else _FIRST_BACKOFF_S, longest_s)
        self._conditions.stalled.set(job.id, Stalled(cause, time.monotonic() + pause_s, pause_s))

    def _start_step(self, job: Job, step: Callable[[Job], Awaitable[None]]) -> None:
        """Run a step in the background, unless the job already has one or is backing off."""
        stalled = self._conditions.stalled.get(job.id)
        if job.id not in self._busy and not (stalled and stalled.retry_at > time.monotonic()):
            self._busy.add(job.id)
            aio.spawn(self._run_step(job, step))

    async def _run_step(self, job: Job, step: Callable[[Job], Awaitable[None]]) -> None:
        with self._stall_on_error(job):
            await step(job)
            self.wake(job.id)
        self._busy.discard(job.id)
        self._conditions.working.clear(job.id)
        self._woken.set()
