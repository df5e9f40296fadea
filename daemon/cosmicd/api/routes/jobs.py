"""Creating, showing, stopping, starting and deleting jobs."""

import asyncio
from contextlib import suppress
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from pydantic import Field

from cosmic.protocol.errors import NotFound
from cosmic.protocol.states import JobType, Status
from cosmic.rules.reruns import rerun_config
from cosmicd.api.access import (
    Caller,
    CallersJob,
    CallingJob,
    ManagedJob,
    RequestKey,
    TheDaemon,
)
from cosmicd.api.middleware.route_rules import Callers, open_to, require_admin
from cosmicd.api.schemas.jobs import (
    AttemptView,
    DependencyView,
    EventView,
    GitView,
    JobView,
    attempt_view,
    event_view,
    job_view,
)
from cosmicd.api.schemas.services import TrafficView, traffic_view
from cosmicd.model.config.fields import validated
from cosmicd.model.config.job_config import JobConfig, Resizing
from cosmicd.model.job import Job
from cosmicd.model.job_record import environment_id_of, written_config_of
from cosmicd.operations.creation import CreationSources, Part
from cosmicd.operations.offers import Offer
from cosmicd.scheduler.sources import may_act_on
from cosmicd.store.store import Store
from cosmicd.streams.shells import ShellView

LISTED_FINISHED_BATCH_JOBS = 50
LONG_POLL_S = 20

router = APIRouter(tags=["jobs"])

Why = Annotated[str | None, Query(max_length=500)]


class JobDetail(JobView):
    config: dict[str, Any] = Field(
        description="The job.config.json that would make it again. Only its owner gets `env`."
    )
    image_id: str | None
    environment_id: str | None = Field(description="Differs if what it began with installed does.")
    git: GitView | None = Field(description="Of the files that it began with.")
    credentials: list[str] = Field(description="Its variables that are kept as secrets are.")
    rerun_of: str | None
    max_parallel: int | None = Field(description="Of its sweep.")
    dependencies: list[DependencyView] = Field(description="The jobs of its `after` and `inputs`.")
    attempts: list[AttemptView]
    history: list[EventView]
    shells: list[ShellView]
    traffic: TrafficView | None
    log_tail: str | None = Field(
        description="The last lines of the log of any job but a batch job that is well."
    )


class NewJob(JobView):
    renamed: list[str] = Field(description="The new names of what had its name before.")


async def _origin(
    workspace: str | None = None,
    recipe_files: str | None = None,
    commit: Annotated[str | None, Query(pattern="^[0-9a-f]{40,64}$")] = None,
    dirty: bool = False,
    rerun_of: str | None = None,
    same_files: bool = False,
    spread: Annotated[str | None, Query(pattern=r"^[0-9a-f]{12}-[0-9]{1,3}$")] = None,
    first_run: Annotated[int, Query(ge=1)] = 1,
    last_run: Annotated[int, Query(ge=1)] = 1,
) -> CreationSources:
    part = Part(spread, first_run, last_run) if spread else None
    return CreationSources(workspace, recipe_files, commit, dirty, rerun_of, same_files, part)


TheOrigin = Annotated[CreationSources, Depends(_origin)]


@router.post("/jobs", status_code=201)
@open_to(Callers.USERS_AND_JOBS, stores_reply=False)
async def create_job(
    config: JobConfig,
    origin: TheOrigin,
    daemon: TheDaemon,
    caller: Caller,
    asker: CallingJob,
    idempotency_key: Annotated[str | None, Header(max_length=128)] = None,
    attached: bool = False,
) -> NewJob:
    """Create a job, or all the runs of a sweep.

    `workspace` and `recipe_files` are the ids of uploads, and `commit` is the git commit of the
    `workspace` upload.

    For a config with `sweep`, the reply is the first run. With `spread`, which is a token and the
    number of machines, only the runs from `first_run` to `last_run` are made.

    With `rerun_of`, the new job has that job's environment where the config names none, and with
    `same_files` that job's upload. An `attached` batch job waits for its `attach` stream.
    """
    key = idempotency_key or None
    job, renamed = await daemon.creation.create(caller.name, config, origin, key, attached, asker)
    if job.is_current_version:
        daemon.services.opened_for(job)
    return NewJob(**dict(job_view(daemon, job)), renamed=renamed)


@router.post("/plans")
@open_to(Callers.USERS_AND_JOBS, stores_reply=False)
async def plan_job(
    config: JobConfig, origin: TheOrigin, daemon: TheDaemon, caller: Caller, asker: CallingJob
) -> dict[str, Any]:
    """Return what the back end would be asked to run for this config. Nothing is created."""
    return await daemon.creation.plan(caller.name, config, asker, origin)


@router.post("/offers")
@open_to(Callers.USERS, stores_reply=False)
async def offer_for(
    config: JobConfig,
    daemon: TheDaemon,
    caller: Caller,
    files: Annotated[str | None, Query(pattern="^[0-9a-f]{64}$")] = None,
) -> Offer:
    """Estimate how soon a job with this config would start. Nothing is created.

    `files` is the id of the list of files that the job would upload.
    """
    return await daemon.offers.of(caller.name, config, files)


@router.get("/jobs", response_model=list[JobView])
@open_to(Callers.USERS_AND_JOBS)
async def list_jobs(
    request: Request,
    daemon: TheDaemon,
    caller: Caller,
    asker: CallingJob,
    everything: Annotated[bool, Query(alias="all")] = False,
    everyone: bool = False,
    in_sweeps: bool = True,
    status: Annotated[list[Status] | None, Query()] = None,
    name: Annotated[str | None, Query(max_length=200)] = None,
    sweep: Annotated[str | None, Query(max_length=200)] = None,
) -> Response:
    """List jobs, oldest first.

    Without `all` or a filter, only the latest 50 of the finished batch jobs are included. `name` is
    a part of the name, or a pattern with * and ? that matches the whole name.
    """
    if everyone:
        require_admin(caller)
    owner = None if everyone else caller.name
    if status or name or sweep:
        pattern = name if not name or set(name) & set("*?[") else f"*{name}*"
        jobs = daemon.store.matching(owner, status or (), pattern, sweep)
    else:
        limit = None if everything else LISTED_FINISHED_BATCH_JOBS
        jobs = daemon.store.owned_by(owner, limit, in_sweeps)
    listed = request.app.state.listing.of(job for job in jobs if may_act_on(job, asker))
    return Response(listed, media_type="application/json")


def _config_of(job: Job, store: Store) -> dict[str, Any]:
    """Return the config that would create this job again."""
    spec = job.spec
    source = store.get(spec.source) if spec.source else None
    config = written_config_of(job, source, store.workspaces.has_upload(job.workspace_id))
    # A dependency that succeeded and was then deleted need not be waited for again.
    existing = store.names_of([dependency.job_id for dependency in job.dependencies])
    needed = [
        dependency
        for dependency in job.dependencies
        if dependency.job_id in existing or dependency.is_input or not dependency.is_met
    ]
    for field, is_input in (("after", False), ("inputs", True)):
        if names := [
            existing.get(dependency.job_id, dependency.job_id)
            for dependency in needed
            if dependency.is_input == is_input
        ]:
            config[field] = names
    return config


@router.get("/jobs/{job}")
@open_to(Callers.USERS_AND_JOBS)
async def show_job(job: ManagedJob, daemon: TheDaemon, caller: Caller) -> JobDetail:
    # The command of an interactive job can fail without failing the job.
    shows_log = job.status is Status.FAILED or job.spec.type is not JobType.BATCH
    spec, store = job.spec, daemon.store
    config, outcomes = (
        _config_of(job, store),
        store.outcomes([dependency.job_id for dependency in job.dependencies]),
    )
    names = store.names_of(outcomes)
    if job.owner != caller.name:
        config = {name: value for name, value in config.items() if name not in ("env", "sbatch")}
    return JobDetail(
        **dict(job_view(daemon, job)),
        config=config,
        image_id=(image_id := store.image_id(job.id)),
        environment_id=environment_id_of(job, image_id),
        credentials=list(spec.credentials) if job.owner == caller.name else [],
        git=GitView(commit=job.git_commit, dirty=job.git_dirty) if job.git_commit else None,
        rerun_of=spec.rerun_of,
        max_parallel=spec.max_parallel,
        dependencies=[
            DependencyView(
                id=dependency.job_id,
                name=names.get(dependency.job_id, dependency.name),
                status=outcomes[dependency.job_id].status
                if dependency.job_id in outcomes
                else None,
                is_input=dependency.is_input,
                is_met=dependency.is_met,
            )
            for dependency in job.dependencies
        ],
        attempts=[attempt_view(attempt) for attempt in store.attempts(job.id)],
        history=[event_view(event) for event in daemon.store.history(job.id)],
        log_tail=await asyncio.to_thread((await daemon.logs.of(job)).tail)
        if shows_log and job.owner == caller.name
        else None,
        traffic=traffic_view(daemon, job),
        shells=await daemon.shells.of(job),
    )


@router.get("/jobs/{job}/next")
@open_to(Callers.USERS_AND_JOBS)
async def next_state(
    job: ManagedJob,
    revision: str,
    daemon: TheDaemon,
    timeout: Annotated[float, Query(ge=0, le=LONG_POLL_S)] = LONG_POLL_S,
) -> JobView:
    """Return the job once its revision differs from `revision`, or after `timeout` seconds."""

    def view() -> JobView:
        if current := daemon.store.get(job.id):
            return job_view(daemon, current)
        raise NotFound(f"{job.name} has been deleted.")

    with suppress(asyncio.TimeoutError):
        changed = daemon.store.changes.until(job.id, lambda: view().revision != revision)
        await asyncio.wait_for(changed, timeout)
    return view()


@router.post("/jobs/{job}/stop")
@open_to(Callers.USERS_AND_JOBS)
async def stop_job(
    job: ManagedJob, daemon: TheDaemon, caller: Caller, reason: Why = None, force: bool = False
) -> JobView:
    """Stop a job. With `force`, it gets no grace period.

    `reason` is for an admin who stops another user's job.
    """
    return job_view(daemon, daemon.jobs.stop(job, caller.name, reason, force))


@router.post("/jobs/{job}/priority")
@open_to(Callers.ADMINS)
async def set_priority(
    job: ManagedJob,
    priority: Annotated[int, Query(ge=1, le=10)],
    daemon: TheDaemon,
    caller: Caller,
    reason: Why = None,
) -> JobView:
    return job_view(daemon, daemon.jobs.reprioritise(job, priority, caller.name, reason))


@router.post("/jobs/{job}/start")
@open_to(Callers.USERS_AND_JOBS)
async def start_job(
    job: CallersJob, resources: Resizing, daemon: TheDaemon, caller: Caller, fresh: bool = False
) -> JobView:
    """Queue a job again. With `fresh`, a job whose disk is gone starts from its image."""
    return job_view(daemon, await daemon.jobs.start(caller.name, job.id, resources, fresh))


@router.post("/jobs/{job}/rerun", status_code=201)
@open_to(Callers.USERS_AND_JOBS)
async def rerun_job(
    job: CallersJob,
    daemon: TheDaemon,
    asker: CallingJob,
    key: RequestKey,
    request: Request,
    workspace: Literal["live", "copy"] | None = None,
    resizing: Resizing | None = None,
) -> NewJob:
    """Create a batch job with this job's config, files and image, and with any new resources.

    To change more, use `POST /jobs`. A job that ran in a live workspace needs `workspace`, since
    its files were not kept.
    """
    # The config is made of fields as they are written, which `resizing` has already checked.
    changes = dict(await request.json()) if resizing else {}
    changes |= {"workspace": workspace} if workspace else {}
    config = validated(JobConfig, rerun_config(_config_of(job, daemon.store), changes))
    origin = CreationSources(rerun_of=job.id, same_files=workspace is None)
    rerun, renamed = await daemon.creation.create(job.owner, config, origin, key, False, asker)
    return NewJob(**dict(job_view(daemon, rerun)), renamed=renamed)


@router.delete("/jobs/{job}", status_code=202)
@open_to(Callers.USERS_AND_JOBS)
async def delete_job(job: ManagedJob, daemon: TheDaemon, force: bool = False) -> JobView:
    """Begin to delete a job. The deletion is complete once a GET of the job gives 404."""
    return job_view(daemon, daemon.jobs.delete(job, force))


@router.delete("/jobs/{job}/shells/{number}", status_code=204)
@open_to(Callers.USERS_AND_JOBS)
async def kill_shell(job: CallersJob, number: int, daemon: TheDaemon) -> None:
    await daemon.shells.kill(job, number)
