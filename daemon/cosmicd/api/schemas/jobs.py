"""Jobs as the API shows them."""

import zlib

from pydantic import BaseModel, Field

from cosmic.protocol.states import JobType, Reason, Status
from cosmicd.api.schemas.services import ServiceView, service_view, url_of
from cosmicd.assembly import Daemon
from cosmicd.model.conditions import Conditions, Transfer
from cosmicd.model.job import Attempt, DesiredState, Event, Job
from cosmicd.model.observation import SlurmJob
from cosmicd.model.spec import Mount
from cosmicd.model.timestamps import timestamp
from cosmicd.model.transitions import dependencies
from cosmicd.scheduler import waiting


class ContainerView(BaseModel):
    id: str
    shard: int
    name: str | None = Field(description="Its DNS name, in a job with several shards.")
    gpus: list[str]


class GpuRequestView(BaseModel):
    type: str | None
    count: int
    held: str | None = Field(description="The type of the GPUs that it holds now.")
    memory: int | None = Field(description="Its share of each, in bytes. None for all of it.")
    min_memory: int | None = Field(description="The least memory that each card must have.")
    same_as: str | None = Field(description="The id of the job whose cards it runs on.")


class JobView(BaseModel):
    id: str
    name: str
    owner: str
    type: JobType
    status: Status
    reason: Reason | None
    message: str | None
    exit_code: int | None
    attempt: int
    containers: list[ContainerView]
    position: int | None = Field(description="In the queue, from 1.")
    submitted: bool = Field(description="Whether it waits in the queue of a cluster's scheduler.")
    slurm: SlurmJob | None = Field(description="Its latest attempt, as Slurm knows it.")
    stalled: str | None = Field(description="What keeps the daemon from acting on the job.")
    transfer: Transfer | None = Field(description="How far its pull or its snapshot has come.")
    deleting: bool
    revision: str = Field(description="Changes whenever the fields above do.")
    url: str | None = Field(description="Where a service answers.")
    service: ServiceView | None
    image: str
    source: str | None = Field(description="The id of the job that it runs `from`.")
    workspace: str | None = Field(description="With `source`: live, copy or upload.")
    sweep: str | None = Field(description="The name of the one that it is a run of.")
    spread: str | None = Field(description="Shared by a sweep's parts on several machines.")
    moved_from: str | None = Field(description="Its id on the machine that it was moved from.")
    moving: bool = Field(description="Whether it is to be queued again at the end of a move.")
    parameters: dict[str, str] = Field(description="Its values in that sweep, as typed.")
    gpu: GpuRequestView | None
    cpus: float | None
    memory: int | None = Field(description="Bytes.")
    command: list[str]
    mounts: list[Mount]
    priority: int
    preemptible: bool = Field(description="Whether it can be evicted now.")
    time_limit: float | None = Field(description="Seconds.")
    idle_timeout: float | None = Field(description="Seconds.")
    secrets: list[str]
    remark: str | None = Field(description="What an admin last did to the job, and why.")
    created_at: str
    started_at: str | None
    ended_at: str | None
    expires_at: str | None = Field(description="When a finished batch job will be deleted.")
    requirements: list[str]
    notices: list[str] = Field(description="What will not go, or did not, as its owner expects.")
    storage_path: str = Field(description="Where the daemon keeps its output and checkpoints.")


class EventView(BaseModel):
    at: str
    attempt: int
    status: Status
    reason: Reason | None
    message: str | None


class AttemptView(BaseModel):
    number: int
    started_at: str | None
    ended_at: str | None
    exit_code: int | None
    image_id: str | None
    gpus: list[str] = Field(description="Their names.")
    driver: str | None
    peak_memory: int | None = Field(description="Bytes, once it has ended.")
    slurm: SlurmJob | None


class DependencyView(BaseModel):
    id: str
    name: str
    status: Status | None = Field(description="None once it is deleted.")
    is_input: bool
    is_met: bool


class GitView(BaseModel):
    commit: str
    dirty: bool


def attempt_view(attempt: Attempt) -> AttemptView:
    return AttemptView(
        number=attempt.number,
        started_at=timestamp(attempt.started_at) if attempt.started_at else None,
        ended_at=timestamp(attempt.ended_at) if attempt.ended_at else None,
        exit_code=attempt.exit_code,
        image_id=attempt.image_id,
        gpus=list(attempt.gpu_names or filter(None, [attempt.gpu_type])),
        driver=attempt.driver,
        peak_memory=attempt.peak_memory,
        slurm=attempt.slurm,
    )


def _explanation(job: Job, conditions: Conditions) -> tuple[Reason | None, str | None, int | None]:
    """Return the reason, message and queue position to show for a job."""
    working, wait = conditions.working, conditions.waiting
    if job.status is Status.STARTING:
        return None, working.message if working else job.message, None
    if job.status is Status.QUEUED and job.open_attempt and wait and wait.after == job.attempt:
        return job.reason, f"{job.message or ''}{wait.message}".strip(), None
    if job.status is not Status.QUEUED or job.open_attempt:
        return job.reason, job.message, None
    if job.needs_build:
        return Reason.IMAGE_BUILD, working.message if working else None, None
    if job.needs_snapshot:
        return Reason.SNAPSHOT, working.message if working else None, None
    if job.awaits_others:
        return Reason.DEPENDENCY, dependencies.waiting_message(job), None
    if not job.released and job.spec.type is JobType.GPU_CONTAINER:
        return Reason.SAVING, waiting.SAVING, None
    if wait is None or wait.after != job.attempt:
        return job.reason, job.message, None
    if job.reason is Reason.PREEMPTED:
        return job.reason, f"{job.message} {wait.message}", wait.position
    return wait.reason, wait.message, wait.position


def position_of(daemon: Daemon, job: Job) -> int | None:
    """Return the job's position in the queue, from 1, or None if it has none."""
    return _explanation(job, daemon.conditions.of(job))[2]


def job_view(daemon: Daemon, job: Job) -> JobView:
    spec, needs, attempt = job.spec, job.spec.needs, job.open_attempt
    conditions, retention_s = daemon.conditions.of(job), daemon.settings.batch_retention
    reason, message, position = _explanation(job, conditions)
    stalled = conditions.stalled_by or daemon.services.problems.get((job.owner, job.name))
    transfer = conditions.working.transfer if conditions.working else None
    slurm = job.attempt.slurm if job.attempt else None
    state = (
        job.name,
        slurm,
        job.status,
        reason,
        message,
        position,
        stalled,
        transfer,
        job.attempt_number,
        job.desired_state,
        job.notices,
    )
    started_at = job.attempt.started_at if job.attempt else None
    held = attempt.gpu_type if attempt else None
    gpu = GpuRequestView(
        type=needs.gpu_type,
        count=needs.gpu_count,
        held=held,
        memory=needs.gpu_memory or None,
        min_memory=needs.min_gpu_memory or None,
        same_as=spec.same_gpu_as,
    )
    expires_at = (
        spec.type is JobType.BATCH and retention_s and job.ended_at and job.ended_at + retention_s
    )
    return JobView(
        id=job.id,
        name=job.name,
        owner=job.owner,
        type=spec.type,
        status=job.status,
        reason=reason,
        message=message,
        exit_code=job.exit_code,
        attempt=job.attempt_number,
        containers=[
            ContainerView(
                id=container_id,
                shard=shard,
                name=spec.shard_name(shard) if spec.shards > 1 else None,
                gpus=list(job.gpus_of(shard)) if attempt else [],
            )
            for shard, container_id in enumerate(job.container_ids)
        ],
        position=position,
        submitted=job.status is Status.QUEUED and attempt is not None,
        slurm=slurm,
        stalled=stalled,
        transfer=transfer,
        deleting=job.desired_state is DesiredState.DELETE,
        revision=f"{zlib.crc32(repr(state).encode()):08x}",
        url=url_of(daemon, job),
        service=service_view(job),
        image=spec.image,
        source=spec.source,
        workspace=spec.workspace if spec.source else None,
        sweep=job.sweep,
        spread=spec.spread,
        moved_from=job.origin.job_id if job.origin and not job.origin.is_environment else None,
        moving=job.queue_after_move,
        parameters=spec.parameters,
        gpu=gpu if gpu.count else None,
        cpus=needs.cpus or None,
        memory=needs.memory or None,
        command=list(spec.command),
        mounts=list(spec.mounts),
        priority=spec.priority,
        preemptible=job.is_preemptible,
        time_limit=spec.time_limit_s,
        idle_timeout=spec.idle_timeout_s,
        secrets=list(spec.secrets),
        remark=job.remark,
        created_at=timestamp(job.created_at),
        started_at=timestamp(started_at) if started_at else None,
        ended_at=timestamp(job.ended_at) if job.ended_at else None,
        expires_at=timestamp(expires_at) if expires_at else None,
        requirements=list(spec.requirements),
        notices=list(job.notices),
        storage_path=daemon.backend.storage.storage_path(job.id),
    )


def event_view(event: Event) -> EventView:
    return EventView(**{**vars(event), "at": timestamp(event.at)})
