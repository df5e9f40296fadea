"""The changes of a job's state, as pure functions. attempt_end.py has what follows an attempt."""

import signal
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from cosmic.protocol.states import ENDED, JobType, Reason, Status
from cosmic.rules import bashisms
from cosmicd.model import shards
from cosmicd.model.gpu_types import short_type
from cosmicd.model.job import Attempt, DesiredState, Ending, Job
from cosmicd.model.node import Gpu
from cosmicd.model.observation import Observation, Phase

SHORT_GRACE_S = 5
_URGENT_REASONS = (Reason.SHARD, Reason.DISK, Reason.GPU_FAULT)
INTERRUPTED = 128 + signal.SIGINT
"""The exit code after Ctrl-C, which does not count as a crash and is not retried."""


def latest_attempt(job: Job) -> Attempt:
    assert job.attempt is not None
    return job.attempt


def _with_status(
    job: Job, status: Status, reason: Reason | None = None, message: str | None = None
) -> Job:
    return replace(job, status=status, reason=reason, message=message)


def finished(
    job: Job, now: float, status: Status, reason: Reason | None, message: str | None
) -> Job:
    desired_state = (
        DesiredState.DELETE if job.desired_state is DesiredState.DELETE else DesiredState.STOP
    )
    code = job.exit_code if status is not Status.STOPPED else None
    return replace(
        _with_status(job, status, reason, message),
        desired_state=desired_state,
        ended_at=now,
        exit_code=code,
    )


def how_to_start(job: Job) -> str:
    return f"`cosmicac jobs start {job.name}` starts it again, with its files."


def stopped(job: Job, now: float, reason: Reason, cause: str) -> Job:
    return finished(job, now, Status.STOPPED, reason, f"{cause} {how_to_start(job)}")


def stopped_by_user(job: Job, now: float) -> Job:
    if job.remark:
        return stopped(job, now, Reason.ADMIN, job.remark)
    return stopped(job, now, Reason.USER, "Stopped on request.")


def requeued(job: Job, reason: Reason | None = None, message: str | None = None) -> Job:
    return replace(_with_status(job, Status.QUEUED, reason, message), exit_code=None, ended_at=None)


def request_run(job: Job, now: float) -> Job:
    """Record that a job should run, and queue it again if it has ended or sleeps."""
    job = replace(job, cannot_move=None)
    if job.status is Status.SLEEPING:
        return replace(requeued(job), queued_at=now)
    if job.desired_state is DesiredState.RUN:
        return job
    job = replace(
        job,
        desired_state=DesiredState.RUN,
        queued_at=now,
        retries_used=0,
        evicted=False,
        overtaken=0,
        remark=None,
        not_before=None,
    )
    return requeued(job) if job.status in ENDED else job


def with_imported_attempt(job: Job, attempt_number: int, has_run: bool, now: float) -> Job:
    """Give an arriving job its last attempt, which ran elsewhere and so is not charged."""
    attempt = Attempt(attempt_number, (), now, ended_at=now, released=True)
    has_disk = has_run and job.spec.type is JobType.GPU_CONTAINER
    return replace(
        job,
        attempt=attempt if attempt_number else None,
        last_gpus=() if has_disk else None,
        has_run=has_run,
    )


def imported(job: Job, now: float) -> Job:
    """End an arriving job. A batch job from a file that had succeeded or failed stays so."""
    if job.origin and job.origin.is_environment:
        message = "Another machine's environment, kept so that the next run sends less."
        return stopped(job, now, Reason.USER, message)
    if job.origin:
        return stopped(job, now, Reason.USER, "Moved here from another machine.")
    if job.status is Status.SUCCEEDED:
        return finished(job, now, job.status, None, "Imported.")
    if job.status is Status.FAILED:
        return finished(job, now, job.status, job.reason, f"Imported. {how_to_start(job)}")
    return stopped(job, now, Reason.USER, "Imported.")


def request_stop(
    job: Job, desired_state: DesiredState, now: float, remark: str | None = None
) -> Job:
    """Record that a job should be stopped or deleted, and begin to end any open attempt.

    `remark` is given when an admin does this to another user's job.
    """
    if job.desired_state is DesiredState.RUN:
        job = replace(job, remark=remark)
    if job.desired_state is not DesiredState.DELETE:
        job = replace(job, desired_state=desired_state)
    if job.open_attempt:
        return begin_ending(job, Reason.ADMIN if remark else Reason.USER, remark, now)
    return job if job.status in ENDED else stopped_by_user(job, now)


def forced(job: Job) -> Job:
    """Cancel the rest of the grace period of an attempt that is ending."""
    if job.ending is None:
        return job
    return replace(
        job, attempt=replace(latest_attempt(job), ending=replace(job.ending, forced=True))
    )


def begin_attempt(job: Job, gpus: Sequence[Gpu], now: float) -> Job:
    """Give a job a new attempt on these GPUs, and mark it as starting."""
    kinds = "+".join(dict.fromkeys(map(short_type, gpus)))
    attempt = Attempt(job.attempt_number + 1, tuple(gpu.uuid for gpu in gpus), now, kinds or None)
    if gpus:
        attempt = replace(attempt, gpu_names=tuple(gpu.name for gpu in gpus), driver=gpus[0].driver)
    share, sizes = job.spec.needs.gpu_memory, [gpu.memory for gpu in gpus if gpu.memory]
    fraction = share / max(sizes) if share and sizes else job.spec.gpu_fraction
    attempt = replace(attempt, gpu_fraction=fraction)
    why = job.reason if job.evicted else None
    return replace(
        _with_status(job, Status.STARTING, why), attempt=attempt, overtaken=0, not_before=None
    )


def pinned_to_image(job: Job, image_id: str | None) -> Job:
    """Pin a job that keeps no disk to this image id, whatever its image's name later means."""
    if job.spec.keeps_disk or job.pinned_image_id or job.spec.source or job.snapshot:
        return job
    return replace(job, pinned_image_id=image_id)


def synced(job: Job, commit: str | None, dirty: bool) -> Job:
    """Record the commit of a folder that was synced to the job.

    A batch job has then run two versions of the code, so it keeps its commit and is marked dirty.
    """
    if job.spec.type is JobType.BATCH:
        job = with_notices(job, "`jobs sync` changed its files as it ran.")
    elif commit:
        return replace(job, git_commit=commit, git_dirty=dirty)
    return replace(job, git_dirty=True)


def with_attempt_fields(job: Job, **fields: Any) -> Job:
    """Return the job with these fields set on its latest attempt."""
    return replace(job, attempt=replace(latest_attempt(job), **fields))


def with_notices(job: Job, *notices: str | None) -> Job:
    """Add the notices that a job does not have yet. Return the same object if none is new."""
    new = [notice for notice in dict.fromkeys(notices) if notice and notice not in job.notices]
    return replace(job, notices=(*job.notices, *new)) if new else job


def waiting(job: Job, pending: Sequence[Observation]) -> Job:
    """Show on a job why the cluster has not yet started some of its attempt's shards."""
    observation = next((shard for shard in pending if shard.reason), pending[0])
    if job.status not in (Status.QUEUED, Status.STARTING):
        return job
    if observation.reason is None:
        return _with_status(
            job, Status.STARTING, job.reason if job.evicted else None, observation.message
        )
    if job.evicted:
        return _with_status(
            job, Status.QUEUED, job.reason, f"It is to resume. {observation.message}"
        )
    return _with_status(job, Status.QUEUED, observation.reason, observation.message)


def started(
    job: Job, now: float, disk_notice: str | None = None, gpu_type: str | None = None
) -> Job:
    """Record that a job's attempt has begun to run."""
    attempt = replace(
        latest_attempt(job), started_at=now, gpu_type=gpu_type or latest_attempt(job).gpu_type
    )
    job = replace(job, attempt=attempt, evicted=False, may_start_afresh=False)
    if job.spec.type is JobType.GPU_CONTAINER:
        job = replace(job, last_gpus=attempt.gpus, cannot_move=None)
    if job.status not in (Status.STARTING, Status.QUEUED):
        return job
    if job.spec.service:
        return unready(job)
    return _with_status(job, Status.RUNNING, Reason.DISK_LOST if disk_notice else None, disk_notice)


def unready(job: Job, http_status: int | None = None) -> Job:
    """Mark a running service as one whose server fails its check, with this status or with none."""
    service = job.spec.service
    assert service is not None
    message = f"Its server has yet to answer on port {service.port}."
    if http_status:
        message = f"Its server answers {service.health or '/'} with the status {http_status}."
    return _with_status(job, Status.RUNNING, Reason.UNREADY, message)


def command_ended(job: Job, seen: Sequence[Observation]) -> Job:
    """Show how the command of a job that stays up last ended.

    Return the same object if nothing has changed.
    """
    exits = [shard.command_exit for shard in seen if shard.command_exit]
    if not exits or job.status is not Status.RUNNING or not job.spec.keeps_disk:
        return job
    last, allowed = max(exits, key=lambda command_exit: command_exit.code), job.spec.retries or 0
    if last.code == 0:
        return _with_status(job, Status.RUNNING) if job.reason is Reason.EXIT_CODE else job
    will_retry = last.retries_used < allowed and last.code != INTERRUPTED
    outlook = f"Retry {last.retries_used + 1} of {allowed}." if will_retry else "The job stays up."
    message = (
        f"Its command exited with {last.code}{exit_code_meaning(last.code)}. {outlook} "
        f"See `cosmicac jobs logs {job.name}`."
    )
    if advice := bashisms.advice(job.spec.command, last.code):
        message += f" {advice}"
    if message == job.message:
        return job
    return _with_status(job, Status.RUNNING, Reason.EXIT_CODE, message)


def begin_ending(job: Job, why: Reason, cause: str | None, now: float) -> Job:
    """Mark a job as stopping. If its attempt is already ending, the first reason is kept."""
    if job.status is Status.STOPPING:
        return job
    attempt = replace(latest_attempt(job), ending=job.ending or Ending(why, now, cause))
    return replace(_with_status(job, Status.STOPPING, why, cause), attempt=attempt)


def give_up(job: Job, seen: Observation, now: float) -> Job:
    """End an attempt that a cluster will never run. It is not shown as stopping."""
    assert seen.reason is not None
    attempt = replace(latest_attempt(job), ending=Ending(seen.reason, now, seen.message))
    not_before = now + seen.retry_after_s if seen.retry_after_s else None
    return replace(job, attempt=attempt, not_before=not_before)


def deadline(job: Job) -> float | None:
    """Return the time at which the running attempt reaches its time limit, or None."""
    attempt, limit = job.open_attempt, job.spec.time_limit_s
    if attempt and attempt.started_at and limit and not attempt.ending:
        return attempt.started_at + limit
    return None


def released(job: Job) -> Job:
    return replace(job, attempt=replace(latest_attempt(job), released=True))


def with_attempt_closed(job: Job, now: float, exit_code: int | None = None) -> Job:
    attempt = latest_attempt(job)
    attempt = replace(attempt, ended_at=max(now, attempt.started_at or 0), exit_code=exit_code)
    has_run = job.has_run or attempt.started_at is not None
    return replace(job, attempt=attempt, exit_code=exit_code, has_run=has_run)


def failed_to_start(job: Job, reason: Reason, message: str, now: float) -> Job:
    return after_failed_start(with_attempt_closed(job, now), reason, message, now)


def after_failed_start(job: Job, reason: Reason, message: str | None, now: float) -> Job:
    """Fail a job whose closed attempt never ran, unless `--fresh` lets it try another image."""
    may_change_image = job.may_start_afresh and job.desired_state is DesiredState.RUN
    if not (may_change_image and job.pinned_image_id and reason is Reason.IMAGE_PULL):
        return finished(job, now, Status.FAILED, reason, message)
    notice = f"Its exact image was not available, so it uses {job.spec.image} as that is now."
    job = replace(job, pinned_image_id=None, may_start_afresh=False)
    return requeued(with_notices(job, notice), reason, notice)


def requeue_unstarted(job: Job, message: str, now: float) -> Job:
    """Close an attempt that cannot use its GPUs after all, and requeue a job that should run."""
    job = with_attempt_closed(job, now)
    if job.desired_state is not DesiredState.RUN:
        return stopped_by_user(job, now)
    return requeued(job, Reason.RESOURCES, message)


def handle_no_disk_space(job: Job, lacking: str, now: float) -> Job:
    """Handle an attempt that could not start because there was no space to copy the job's disk.

    If only the GPUs differed, the job waits for those that it last ran on. Otherwise it fails.
    """
    gpus, last = latest_attempt(job).gpus, job.last_gpus or ()
    need = f"its disk has to be copied, which needs {lacking} more free space"
    retry = f"Once `cosmicac disk` shows that, run `cosmicac jobs start {job.name}`."
    if gpus != last and len(gpus) == len(last):
        why = f"Waiting for the GPUs that it last ran on. For others {need}. {retry}"
        return replace(requeue_unstarted(job, why, now), cannot_move=why)
    why = f"Its limits or mounts have changed, so {need}. {retry} `jobs cp` still reads its files."
    return failed_to_start(job, Reason.DISK, why, now)


def never_started(job: Job, reason: Reason, message: str, now: float) -> Job:
    """Fail a queued job before it gets an attempt, unless it has been told to stop."""
    if job.desired_state is not DesiredState.RUN:
        return job
    return finished(job, now, Status.FAILED, reason, message)


def shard_failed(job: Job, shard: int, now: float) -> Job:
    message = f"{label_of_shard(job, shard)} has ended, so the others are being stopped."
    return begin_ending(job, Reason.SHARD, message, now)


def grace_s(job: Job, allowed_s: float) -> float:
    """Return the seconds that an ending attempt gets before it is killed.

    The grace is cut short after a shard or a GPU fails, since the job may be stuck waiting for it,
    and when the disk is full, which cannot wait.
    """
    assert job.ending is not None
    if job.ending.forced:
        return 0
    return min(allowed_s, SHORT_GRACE_S) if job.ending.reason in _URGENT_REASONS else allowed_s


def label_of_shard(job: Job, shard: int) -> str:
    return f"Shard {shard} ({job.spec.shard_name(shard)})"


def exit_code_meaning(code: int) -> str:
    """Return an exit code's meaning in brackets, such as " (SIGKILL)", or an empty string."""
    names = {128 + sig.value: f" ({sig.name})" for sig in signal.Signals}
    return {**names, 126: " (not executable)", 127: " (not found)"}.get(code, "")


def with_checkpoint_use(job: Job, seen: Sequence[Observation]) -> Job:
    """Record that a job uses its checkpoint folder. Return the same object if that is not new."""
    is_seen = any(shard.uses_checkpoints or shard.has_checkpoint for shard in seen)
    return replace(job, uses_checkpoints=True) if is_seen and not job.uses_checkpoints else job


def observed(job: Job, seen: Sequence[Observation], now: float) -> Iterator[Job]:
    """Yield each state that an open attempt passes through, given observations of its shards.

    An attempt that no longer runs is left open here: `ended` closes it once its files are safe.
    """
    running = [shard for shard in seen if shard.phase is Phase.RUNNING]
    pending = [shard for shard in seen if shard.phase is Phase.PENDING]
    if (slurm := seen[0].slurm) and slurm != (known := latest_attempt(job).slurm):
        # A daemon that has just started knows only the id, until it has asked Slurm.
        slurm = replace(known or slurm, **{k: v for k, v in vars(slurm).items() if v})
        if slurm != known:
            yield (job := with_attempt_fields(job, slurm=slurm))
    if (resumable := with_checkpoint_use(job, seen)) is not job:
        yield (job := resumable)
    if (warned := with_notices(job, *(shard.notice for shard in seen))) is not job:
        yield (job := warned)
    if latest_attempt(job).started_at is None and (running or seen[0].started_at) and not pending:
        yield (job := started(job, min(now, seen[0].started_at or now), gpu_type=seen[0].gpu_type))
    if running and running[0].image_id and not latest_attempt(job).image_id:
        image_id = running[0].image_id
        yield (job := with_attempt_fields(pinned_to_image(job, image_id), image_id=image_id))
    if job.ending or not (running or pending):
        return
    failed = shards.first_to_fail(seen)
    if hopeless := next((shard for shard in pending if shard.give_up), None):
        yield give_up(job, hopeless, now)
    elif (evicted := next((shard for shard in running if shard.reason), None)) and evicted.reason:
        yield begin_ending(job, evicted.reason, evicted.message, now)
    elif failed is not None:
        yield shard_failed(job, failed, now)
    elif (updated := waiting(job, pending) if pending else command_ended(job, seen)) != job:
        yield updated
