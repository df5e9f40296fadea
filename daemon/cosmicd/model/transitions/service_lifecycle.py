"""The changes of state that only a service has, as pure functions."""

from dataclasses import replace

from cosmic.protocol.states import ENDED, Reason, Status
from cosmicd.model.job import DesiredState, Job
from cosmicd.model.observation import Observation
from cosmicd.model.transitions import attempt_end, lifecycle

RETRIES_BEFORE_FIRST_READY = 2
_STEADY_RUN_S = 60
_SLEEP_MESSAGES = {
    Reason.IDLE: "It is idle, and holds nothing. A request wakes it.",
    Reason.UPDATE: "It has made room for its new version, and starts again if that one fails.",
}
_AS_FOR_ANY_JOB = (
    *(
        Reason.USER,
        Reason.ADMIN,
        Reason.CANCELLED,
        Reason.RESOURCES,
        Reason.DISK,
        Reason.GPU_MEMORY,
    ),
    *(Reason.IMAGE_PULL, Reason.IMAGE_BUILD, Reason.START_FAILED),
)
"""The ends that somebody asked for, or that another attempt would only repeat."""
_EVICTIONS = (Reason.PREEMPTED, Reason.DRAINED, Reason.GPU_FAULT, Reason.TIME_LIMIT)


def ready(job: Job) -> Job:
    return replace(job, reason=None, message=None, has_served=True)


def put_to_sleep(job: Job, why: Reason, now: float) -> Job:
    """End a service's attempt or take it out of the queue, until a request wakes it."""
    if job.open_attempt:
        return lifecycle.begin_ending(job, why, None, now)
    return _asleep(job, why)


def _asleep(job: Job, why: Reason) -> Job:
    job = replace(
        job, retries_used=0, not_before=None, evicted=False, exit_code=None, ended_at=None
    )
    return replace(job, status=Status.SLEEPING, reason=why, message=_SLEEP_MESSAGES[why])


def retired(job: Job, now: float) -> Job:
    """Stop a version that another has replaced."""
    if job.status in ENDED:
        return job
    if job.open_attempt:
        job = lifecycle.begin_ending(job, Reason.UPDATE, None, now)
    job = lifecycle.request_stop(replace(job, is_update=False), DesiredState.STOP, now)
    return job if job.open_attempt else _explained_as_replaced(job)


def _explained_as_replaced(job: Job) -> Job:
    message = f"A newer version has replaced it. `cosmicac jobs start {job.name}` goes back to it."
    return replace(job, reason=Reason.UPDATE, message=message)


def ended(job: Job, seen: Observation, now: float, shard: int = 0) -> Job:
    """Close a service's attempt. It sleeps or stops if it was told to, and else starts again."""
    reason, cause = attempt_end.cause_of(job, seen)
    is_over_time = reason is Reason.TIME_LIMIT and job.spec.time_limit_s
    if job.desired_state is not DesiredState.RUN or reason in _AS_FOR_ANY_JOB or is_over_time:
        # A server has no end to reach, so it never succeeds.
        job = attempt_end.ended(job, replace(seen, signalled=True), now, shard)
        is_replaced = reason is Reason.UPDATE and job.status is Status.STOPPED
        return _explained_as_replaced(job) if is_replaced else job
    job = attempt_end.closed(job, seen, now)
    if reason is Reason.IDLE or reason is Reason.UPDATE:
        return _asleep(job, reason)
    if reason in _EVICTIONS:
        return replace(lifecycle.requeued(job, reason, cause), evicted=True)
    if reason is Reason.UNREADY:
        return _crashed(job, reason, str(cause), now)
    return _crashed(job, *attempt_end.describe_crash(job, seen, shard, reason and cause), now)


def _crashed(job: Job, reason: Reason, message: str, now: float) -> Job:
    """Queue a service again after a pause. One that has never been ready soon stays failed."""
    allowed = RETRIES_BEFORE_FIRST_READY if job.spec.retries is None else job.spec.retries
    if not job.has_served and (job.retries_used >= allowed or reason is Reason.UNREADY):
        return lifecycle.finished(job, now, Status.FAILED, reason, message)
    ran_s = now - (lifecycle.latest_attempt(job).started_at or now)
    retry = 1 if job.has_served and ran_s > _STEADY_RUN_S else job.retries_used + 1
    job = replace(job, retries_used=retry, not_before=now + attempt_end.retry_pause_s(retry))
    return lifecycle.requeued(job, reason, message)
