"""Services that are queued: whether they can start soon, and making room for an update."""

import time
from dataclasses import dataclass, field, replace

from cosmic.protocol.states import Reason, Status
from cosmicd.controller.conditions import ConditionTable
from cosmicd.model.job import DesiredState, Job
from cosmicd.model.transitions import lifecycle
from cosmicd.scheduler.waiting import ROOM_IS_COMING
from cosmicd.services.state import LiveService

_SETTLE_S = 1
_CLUSTER_SETTLE_S = 20
"""A cluster can call a job pending for a while even though it has room."""
_LONGEST_DRAIN_S = 30
_LACK_OF_ROOM = (Reason.RESOURCES, Reason.PRIORITY, Reason.QUOTA)


@dataclass
class Room:
    conditions: ConditionTable
    _waiting_since: dict[str, float] = field(default_factory=dict)

    def forget(self, job_id: str) -> None:
        self._waiting_since.pop(job_id, None)

    def _why_waiting(self, job: Job) -> Reason | None:
        """Return why a job is queued, unless it is about to start."""
        if job.status is not Status.QUEUED or (job.not_before or 0) > time.time():
            return None
        if job.awaits_others:
            return Reason.DEPENDENCY
        if job.open_attempt:
            return job.reason
        wait = self.conditions.waiting.get(job.id)
        is_waiting = wait and wait.after == job.attempt and wait.message != ROOM_IS_COMING
        return wait.reason if wait and is_waiting else None

    def blocked_by(self, job: Job, patience: float = 1) -> Reason | None:
        """Return why a job cannot start, once that has lasted long enough to be believed."""
        if not (reason := self._why_waiting(job)):
            self.forget(job.id)
            return None
        waited_s = time.monotonic() - self._waiting_since.setdefault(job.id, time.monotonic())
        settle_s = _CLUSTER_SETTLE_S if job.open_attempt else _SETTLE_S
        return reason if waited_s >= patience * settle_s else None

    def make_room(self, service: LiveService, current: Job, update: Job | None) -> None:
        """Put the current version to sleep if its update cannot start beside it.

        Requests wait meanwhile. The current version starts again if the update fails.
        """
        is_asleep_for_update = (current.status, current.reason) == (Status.SLEEPING, Reason.UPDATE)
        if update is None or current.desired_state is not DesiredState.RUN:
            service.draining_since = None
            if is_asleep_for_update:
                service.save(lifecycle.request_run(current, time.time()))
        elif is_asleep_for_update:
            if self.blocked_by(update, patience=5):
                service.save(_given_up(update, current))
        elif current.status is Status.STOPPING:
            self.forget(update.id)
            _hold_back_from_port(service, current, update)
        elif current.status is Status.RUNNING:
            self._drain_if_in_the_way(service, current, update)

    def _drain_if_in_the_way(self, service: LiveService, current: Job, update: Job) -> None:
        ours, theirs = current.spec.total, update.spec.total
        would_fit = theirs.gpu_count <= ours.gpu_count and theirs.gpu_type in (None, ours.gpu_type)
        lacks_room = would_fit and self.blocked_by(update) in _LACK_OF_ROOM
        if not (lacks_room or _has_lost_its_port_to(current, update)):
            service.draining_since = None
            return
        service.draining_since = service.draining_since or time.monotonic()
        is_late = time.monotonic() - service.draining_since > _LONGEST_DRAIN_S
        if is_late or not service.traffic.under_way[current.id]:
            service.put_to_sleep(current, Reason.UPDATE)
        else:
            _hold_back_from_port(service, current, update)


def _hold_back_from_port(service: LiveService, current: Job, update: Job) -> None:
    """Put off an update's retry for as long as the current version still has its port."""
    if _has_lost_its_port_to(current, update) and (update.not_before or 0) < time.time() + 1:
        service.save(replace(update, not_before=time.time() + 2))


def _has_lost_its_port_to(current: Job, update: Job) -> bool:
    """Return whether an update has crashed on the Slurm node where `current` has the same port."""
    places = {
        (job.attempt.slurm.node, job.spec.service.port)
        for job in (current, update)
        if job.attempt and job.attempt.slurm and job.spec.service
    }
    is_paused = update.retries_used and not update.open_attempt
    return bool(is_paused and update.attempt and update.attempt.slurm and len(places) == 1)


def _given_up(update: Job, current: Job) -> Job:
    why = f"There is no room for it, even without {current.name}, which goes on serving."
    if update.open_attempt:
        return lifecycle.begin_ending(update, Reason.START_FAILED, why, time.time())
    return lifecycle.never_started(update, Reason.START_FAILED, why, time.time())
