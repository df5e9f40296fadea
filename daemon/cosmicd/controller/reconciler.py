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
from cosmicd.model import lifecycle, shards
from cosmicd.model.conditions import Stalled
from cosmicd.model.job import DesiredState, Job
from cosmicd.model.observation import Observation, Phase, Target
from cosmicd.scheduler.placement import Evict, Start
from cosmicd.scheduler.waiting import seen_by
from cosmicd.store.store import Store

SWEEP_S = 10.0
# No event says that an outside process has left a GPU, or that the driver has loaded.
QUEUE_SWEEP_S = 2.0
MAX_BACKOFF_S = 300.0
_FIRST_BACKOFF_S = 0.5
_BACKEND_S = 120
_OBSERVING = "Looking at containers"


class Reconciler:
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
        """Jobs with a slow step under way. A job has one at a time."""

    def wake(self, job_id: str = "") -> None:
        """Ask for a pass. A stalled job that is named is tried again at once."""
        self._conditions.stalled.clear(job_id)
        self._woken.set()

    async def run(self) -> None:
        repeat, watch = self._supervisor.repeat, partial(self._containers.watch, self.wake)
        await aio.first(
            repeat("Watching the back end", watch, every_s=0.5, longest_pause_s=QUEUE_SWEEP_S),
            repeat("Reconciling jobs", self._turn, every_s=0, longest_pause_s=QUEUE_SWEEP_S),
        )

    async def _turn(self) -> None:
        self._woken.clear()
        try:
            await self._pass()
        except Exception as error:
            self._conditions.set_backend_problem(describe_error(error))
            raise
        self._conditions.set_backend_problem(None)
        self._supervisor.note_success("Reconciling jobs")
        await asyncio.sleep(self._queue.rest_s)
        await aio.wait_at_most(self._pause_s(), self._woken)

    def _pause_s(self) -> float:
        now, live = self._clock.now(), self._store.live.values()
        pauses = [deadline - now for deadline in map(lifecycle.deadline, live) if deadline]
        retries = [job.not_before - now for job in live if job.not_before]
        pauses += [each.retry_at - time.monotonic() for each in self._stalls_at_rest().values()]
        sweep_s = QUEUE_SWEEP_S if self._queue.jobs() else SWEEP_S
        return max(0.05, min([sweep_s, *pauses, *(each for each in retries if each > -0.05)]))

    async def _pass(self) -> None:
        began, now, live = time.monotonic(), self._clock.now(), self._store.live
        for job in list(live.values()):
            if (deadline := lifecycle.deadline(job)) and deadline <= now:
                with self._isolated(job):
                    self._store.save(lifecycle.begin_ending(job, Reason.TIME_LIMIT, None, now))
        # A job whose step is under way is left out: what is seen of it may be stale on arrival.
        await self._observe([j for j in live.values() if j.open_attempt and j.id not in self._busy])
        dependencies.settle(self._store)
        in_use = dependencies.being_read(self._store).keys() | {
            needed
            for job in live.values()
            if job.needs_snapshot
            for needed in (job.spec.snapshot_of, job.spec.source)
        }
        for job in [job for job in live.values() if job.open_attempt is None]:
            if job.desired_state is DesiredState.DELETE and job.id not in in_use:
                self._begin(job, self._steps.remove)
            elif not job.released:
                self._begin(job, self._steps.release)
            elif job.needs_build:
                self._begin(job, self._steps.build)
            elif job.needs_snapshot:
                self._begin(job, self._steps.capture)
        for decision in await self._queue.decide():
            with self._isolated(decision.job):
                self._carry_out(decision)
        # What was due and neither failed nor began again is no longer needed: a launch whose
        # reply was lost, say, or a look that has worked since.
        for job_id, stalled in self._stalls_at_rest().items():
            if stalled.retry_at <= began:
                self.wake(job_id)

    def _stalls_at_rest(self) -> dict[str, Stalled]:
        stalls = self._conditions.stalled.items()
        return {job_id: stalled for job_id, stalled in stalls if job_id not in self._busy}

    async def _observe(self, jobs: Sequence[Job]) -> None:
        """All are asked about at once. If that fails, each alone, to find whose fault it is."""
        try:
            seen = await self._ask_about(jobs) if jobs else {}
        except Unavailable:
            raise
        except Exception as error:
            self._supervisor.note_failure(_OBSERVING, error)
            await asyncio.gather(*map(self._observe_alone, jobs))
        else:
            self._supervisor.note_success(_OBSERVING)
            for job in jobs:
                self._take_in(job, seen)

    async def _ask_about(self, jobs: Sequence[Job]) -> dict[Target, Observation]:
        targets = [target for job in jobs for target in shards.targets_of(job)]
        return await aio.within(_BACKEND_S, "The back end", self._containers.observe(targets))

    async def _observe_alone(self, job: Job) -> None:
        try:
            seen = await self._ask_about([job])
        except Exception as error:
            self._lose_sight_of(job, error)
        else:
            self._take_in(job, seen)

    def _take_in(self, job: Job, seen: dict[Target, Observation]) -> None:
        try:
            self._follow(self._store.live[job.id], [seen[each] for each in shards.targets_of(job)])
        except Exception as error:
            self._lose_sight_of(job, error)

    def _lose_sight_of(self, job: Job, error: Exception) -> None:
        """A job that cannot be seen can still be stopped."""
        if (job := self._store.live[job.id]).ending:
            self._begin(job, self._steps.abandon)
        else:
            self._stall(job, error)

    def _follow(self, job: Job, seen: list[Observation]) -> None:
        phases = {each.phase for each in seen}
        assert job.attempt is not None
        if Phase.UNSTARTED in phases and not (job.attempt.started_at or job.ending):
            self._begin(job, self._steps.launch)
            return
        for later in lifecycle.observed(job, seen, time.time()):
            self._store.save(job := later)
        if phases.isdisjoint((Phase.RUNNING, Phase.PENDING)):
            self._begin(job, partial(self._steps.finish, seen=seen))
        elif job.ending:
            self._begin(job, self._steps.stop)

    def _carry_out(self, decision: Start | Evict) -> None:
        now = time.time()
        if isinstance(decision, Evict):
            winner = decision.in_favour_of
            name = seen_by(decision.job.owner, winner)
            message = f"Evicted for {name}, of priority {winner.spec.priority}."
            self._store.save(lifecycle.begin_ending(decision.job, Reason.PREEMPTED, message, now))
            self.wake()
            return
        for passed in (self._store.live[job_id] for job_id in decision.overtakes):
            self._store.save(replace(passed, overtaken=passed.overtaken + 1))
        self._store.save(job := lifecycle.begin_attempt(decision.job, decision.gpus, now))
        self.wake(job.id)
        self._begin(job, self._steps.launch)

    @contextmanager
    def _isolated(self, job: Job) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._stall(job, error)

    def _stall(self, job: Job, error: Exception) -> None:
        """The error shows on the job, which alone waits before it is tried again."""
        before, cause = self._conditions.stalled.get(job.id), describe_error(error)
        if before is None or before.cause != cause:
            report(f"A step for job {job.id}", error)
        # Saving a disk is dear, so it backs off far. The other steps hold a GPU meanwhile.
        longest_s = QUEUE_SWEEP_S if job.open_attempt else MAX_BACKOFF_S
        pause_s = min(2 * before.pause_s if before else _FIRST_BACKOFF_S, longest_s)
        self._conditions.stalled.set(job.id, Stalled(cause, time.monotonic() + pause_s, pause_s))

    def _begin(self, job: Job, step: Callable[[Job], Awaitable[None]]) -> None:
        stalled = self._conditions.stalled.get(job.id)
        if job.id not in self._busy and not (stalled and stalled.retry_at > time.monotonic()):
            self._busy.add(job.id)
            aio.spawn(self._take(job, step))

    async def _take(self, job: Job, step: Callable[[Job], Awaitable[None]]) -> None:
        with self._isolated(job):
            await step(job)
            self.wake(job.id)
        self._busy.discard(job.id)
        self._conditions.working.clear(job.id)
        self._woken.set()
