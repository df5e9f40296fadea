"""What follows the end of an attempt: the job succeeds, fails, stops or is queued again."""

from dataclasses import replace

from cosmic.protocol.states import JobType, Reason, Status
from cosmic.rules import bashisms
from cosmic.rules.units import format_duration, format_size
from cosmicd.model.job import DesiredState, Job
from cosmicd.model.observation import Observation
from cosmicd.model.sbatch import REQUEUE_EXIT_CODE
from cosmicd.model.transitions.lifecycle import (
    INTERRUPTED,
    after_failed_start,
    exit_code_meaning,
    finished,
    how_to_start,
    label_of_shard,
    latest_attempt,
    requeued,
    stopped,
    stopped_by_user,
    with_attempt_closed,
    with_attempt_fields,
    with_checkpoint_use,
    with_notices,
)

RETRIES_WITH_CHECKPOINT = 3
LONGEST_RETRY_PAUSE_S = 300
_BRIEF_RUN_S = 60
_NEVER_RAN = (Reason.IMAGE_PULL, Reason.IMAGE_BUILD, Reason.START_FAILED)
STARTED_OVER = (
    "It was evicted with no checkpoint in COSMIC_CHECKPOINT_DIR, so it may have started over. For "
    "a transformers or Lightning Trainer, add `from cosmic import resumable` and "
    "`resumable(trainer)`. For a loop of your own, use cosmic.CosmicJob."
)


def cause_of(job: Job, seen: Observation) -> tuple[Reason | None, str | None]:
    """Return why an open attempt was ended, by the daemon or else by its back end, if it was."""
    if job.ending and job.ending.reason is not Reason.SHARD:
        return job.ending.reason, job.ending.cause
    return seen.reason, seen.message


def closed(job: Job, seen: Observation, now: float) -> Job:
    """Close a job's attempt, and leave its status as it is."""
    job = with_checkpoint_use(job, [seen])
    job = with_attempt_fields(job, image_id=latest_attempt(job).image_id or seen.image_id)
    code = None if seen.signalled else seen.exit_code
    return with_attempt_closed(job, min(now, seen.ended_at or now), code)


def _peak_of(job: Job) -> str:
    peak = latest_attempt(job).peak_memory
    return f" Its peak was {format_size(peak)}." if peak else ""


def describe_crash(
    job: Job, seen: Observation, shard: int, cause: str | None
) -> tuple[Reason, str]:
    """Return the reason and the message for a closed attempt that nobody meant to end."""
    label, code = label_of_shard(job, shard) if job.spec.shards > 1 else None, job.exit_code
    if seen.out_of_memory and not seen.signalled:
        limit = format_size(job.spec.needs.memory)
        fault = f"used more than its {limit}" if job.spec.needs.memory else "ran the machine out"
        return Reason.OUT_OF_MEMORY, (
            f"{label or 'It'} {fault} of memory and was killed.{_peak_of(job)} "
            "Give it more `memory`, or use less."
        )
    if code is None:
        causes = "a reboot, a restart of the engine, or a kill"
        return Reason.LOST, cause or f"{label or 'Its container'} ended unasked: {causes}."
    log = f"{job.name} {shard}" if label else job.name
    message = (
        f"{label or 'Its command'} exited with {code}{exit_code_meaning(code)}. "
        f"See `cosmicac jobs logs {log}`."
    )
    return Reason.EXIT_CODE, " ".join(
        filter(None, [message, bashisms.advice(job.spec.command, code)])
    )


def ended(job: Job, seen: Observation, now: float, shard: int = 0) -> Job:
    """Close a job's attempt, and decide whether the job succeeds, fails, stops or is queued again.

    `shard` is the shard whose end caused the attempt to end.
    """
    (ending, cause), job = cause_of(job, seen), closed(job, seen, now)
    code = job.exit_code
    if code == 0:
        killed = (
            f"It exited 0, but one of its processes was killed for lack of memory.{_peak_of(job)}"
        )
        warning = STARTED_OVER if STARTED_OVER in job.notices else None
        return finished(job, now, Status.SUCCEEDED, None, killed if seen.out_of_memory else warning)
    if job.desired_state is not DesiredState.RUN:
        return stopped_by_user(job, now)
    if job.spec.sbatch and code == REQUEUE_EXIT_CODE:
        job = requeued(job, Reason.REQUEUED, "Its script ran `scontrol requeue`.")
        return replace(job, queued_at=now, not_before=now + _pause_after_brief_run_s(job, now))
    if ending is Reason.TIME_LIMIT:
        limit = "the cluster's time limit"
        if job.spec.time_limit_s:
            limit = f"its time limit of {format_duration(job.spec.time_limit_s)}"
        again = (
            f"`cosmicac jobs start {job.name}` runs it again, from its checkpoint if it has one."
        )
        if job.spec.type is JobType.GPU_CONTAINER:
            again = how_to_start(job)
        message = f"It reached {limit}. {again} For more time, add `--time-limit`."
        return finished(job, now, Status.FAILED, ending, message)
    if ending is Reason.IDLE:
        unused = format_duration(job.spec.idle_timeout_s or 0)
        return stopped(job, now, ending, f"Stopped after being idle for {unused}.")
    if ending in (Reason.USER, Reason.ADMIN):
        return requeued(job)
    if ending in (Reason.CANCELLED, Reason.DISK):
        return stopped(job, now, ending, str(cause))
    if ending is Reason.GPU_MEMORY and job.spec.type is JobType.GPU_CONTAINER:
        return stopped(job, now, ending, str(cause))
    if ending in _NEVER_RAN:
        return after_failed_start(job, ending, cause, now)
    if ending is Reason.GPU_MEMORY:
        return finished(job, now, Status.FAILED, ending, cause)
    if ending is Reason.RESOURCES:
        return requeued(job, ending, cause)
    # A batch job that has yet to begin its command has nothing to lose.
    may_requeue = job.is_preemptible or (job.spec.preemptible is None and not job.has_run)
    if ending in (Reason.PREEMPTED, Reason.DRAINED) and code is None and may_requeue:
        return _evicted(job, seen, ending, cause)
    if ending is Reason.GPU_FAULT and can_go_on(job):
        return _evicted(job, seen, ending, cause)
    next_step = how_to_start(job)
    if job.spec.preemptible is None and not may_requeue:
        next_step = (
            f"It has no checkpoint that cosmicac knows of, so it is not queued again. {next_step}"
        )
    if ending is Reason.GPU_FAULT or (ending not in (None, Reason.LOST) and code is None):
        return _crashed(job, seen, now, ending, f"{cause} {next_step}")
    reason, message = describe_crash(job, seen, shard, ending and cause)
    if reason is not Reason.LOST:
        return _crashed(job, seen, now, reason, message)
    if job.spec.type is JobType.BATCH and may_requeue:
        pause_s = _pause_after_brief_run_s(job, now)
        return replace(_evicted(job, seen, Reason.LOST, message), not_before=now + pause_s)
    return _crashed(job, seen, now, Reason.LOST, f"{message} {next_step}")


def can_go_on(job: Job) -> bool:
    """Return whether a job loses little by starting again, even if it may not be evicted."""
    has_checkpoints = job.uses_checkpoints or job.spec.resume_args
    return not job.spec.keeps_disk and bool(
        job.is_preemptible or has_checkpoints or job.spec.service
    )


def _evicted(job: Job, seen: Observation, reason: Reason, message: str | None) -> Job:
    has_nothing = not (seen.has_checkpoint or job.spec.resume_args)
    if job.spec.type is JobType.BATCH and latest_attempt(job).started_at and has_nothing:
        job = with_notices(job, STARTED_OVER)
    return replace(requeued(job, reason, message), evicted=True)


def _pause_after_brief_run_s(job: Job, now: float) -> float:
    """Return the pause before an attempt that costs no retry, so that a job cannot spin."""
    is_brief = now - (latest_attempt(job).started_at or now) < _BRIEF_RUN_S
    return min(retry_pause_s(job.attempt_number - 1), _BRIEF_RUN_S) if is_brief else 0


def retry_pause_s(retry: int) -> float:
    return min(2.0 ** min(retry - 1, 20), LONGEST_RETRY_PAUSE_S)


def _crashed(job: Job, seen: Observation, now: float, reason: Reason, message: str) -> Job:
    """Stop an interactive job. Queue a batch job again if it has retries left, or else fail it."""
    if job.spec.type is JobType.GPU_CONTAINER:
        return finished(job, now, Status.STOPPED, reason, message)
    allowed = job.spec.retries
    if allowed is None:
        allowed = RETRIES_WITH_CHECKPOINT if seen.has_checkpoint else 0
    if job.retries_used >= allowed or job.exit_code == INTERRUPTED:
        return finished(job, now, Status.FAILED, reason, message)
    retry = job.retries_used + 1
    job = replace(job, retries_used=retry, not_before=now + retry_pause_s(retry))
    return requeued(job, reason, f"{message} Retry {job.retries_used} of {allowed}.")
