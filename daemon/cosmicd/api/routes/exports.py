"""A job as one file, or on its way to another machine; and back."""

import asyncio
import zlib
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel

from cosmic.protocol.errors import Conflict, Invalid, TooLarge
from cosmicd.api.access import Caller, CallersJob, TheDaemon
from cosmicd.api.schemas.jobs import JobView, job_view
from cosmicd.api.streaming import COPY_PATIENCE_S, TAR, Streamed
from cosmicd.assembly import Daemon
from cosmicd.model.config.job_config import JobConfig
from cosmicd.model.exported import Departure, Holdings
from cosmicd.model.job import DesiredState, Job

_MAX_HOLDINGS_BYTES = 256 << 20

router = APIRouter(tags=["exports"])


class Lacking(BaseModel):
    secrets: list[str]
    mounts: list[str]


async def _while_stopped(daemon: Daemon, job: Job, held: Holdings | None) -> Streamed:
    def has_moved_on() -> bool:
        now = daemon.store.get(job.id)
        return now is None or now.desired_state is not DesiredState.STOP

    async def cut_off() -> None:
        await daemon.store.changes.until(job.id, has_moved_on)
        raise Conflict(f"{job.name} was started or deleted during the export.")

    return (await Streamed.begun(daemon.exporting.whole(job, held), TAR)).until(cut_off)


@router.get("/jobs/{job}/export", response_class=Streamed)
async def export_job(job: CallersJob, daemon: TheDaemon) -> Streamed:
    """The reply is cut off if the job is started or deleted meanwhile."""
    return await _while_stopped(daemon, job, None)


@router.post("/imports", status_code=201)
async def import_job(
    request: Request,
    daemon: TheDaemon,
    caller: Caller,
    name: Annotated[str | None, Query(max_length=200)] = None,
    mounts: bool = True,
) -> JobView:
    """Takes what `export` gave, and makes a stopped job of it."""
    job = await daemon.importing.import_(caller.name, request.stream(), name, mounts)
    return job_view(daemon, job)


@router.post("/imports/lacking")
async def find_lacking(config: JobConfig, daemon: TheDaemon, caller: Caller) -> Lacking:
    """Which of the config's secrets and mounts are not to be had here."""
    return Lacking(**await daemon.importing.lacking(caller.name, config))


@router.get("/jobs/{job}/departure")
async def describe_departure(
    job: CallersJob, daemon: TheDaemon, environment: bool = False
) -> Departure:
    """Refuses a job that cannot be moved. With `environment`, it takes a snapshot instead."""
    return await daemon.exporting.departure(job, environment)


@router.post("/imports/holdings", response_class=Response)
async def list_holdings(departure: Departure, daemon: TheDaemon, caller: Caller) -> Response:
    """What this machine has of another's job, as the body for that one's `export`."""
    held = await daemon.importing.holdings(caller.name, departure)
    packed = await asyncio.to_thread(lambda: zlib.compress(held.model_dump_json().encode()))
    return Response(packed, media_type="application/zlib")


async def _holdings_in(request: Request) -> Holdings:
    text, unpacker = bytearray(), zlib.decompressobj()
    try:
        async for chunk in request.stream():
            text += unpacker.decompress(chunk, _MAX_HOLDINGS_BYTES + 1 - len(text))
            if len(text) + len(unpacker.unused_data) > _MAX_HOLDINGS_BYTES:
                raise TooLarge("The other machine's list of its files is too long.")
        return await asyncio.to_thread(Holdings.model_validate_json, text) if text else Holdings()
    except (zlib.error, ValueError) as error:
        raise Invalid("The body should be empty, or what /imports/holdings gave.") from error


@router.post("/jobs/{job}/export", response_class=Streamed)
async def export_for_another(
    job: CallersJob,
    request: Request,
    daemon: TheDaemon,
    environment: bool = False,
    workspace: bool = True,
    unmounted: Annotated[list[str] | None, Query()] = None,
) -> Streamed:
    """The job less what the body says that the other machine has. A queued one is stopped.

    With `environment`, it is only what `from` uses, less the mounts at the paths `unmounted`.
    """
    held = await _holdings_in(request)
    job = daemon.jobs.find(job.owner, job.id)
    if environment:
        chunks = daemon.exporting.environment(job, held, workspace, unmounted or ())
        reply = await Streamed.begun(chunks, TAR)
    else:
        await daemon.exporting.departure(job, False)
        reply = await _while_stopped(daemon, daemon.jobs.hold_for_move(job), held)
    reply.patience_s = COPY_PATIENCE_S
    return reply


@router.delete("/jobs/{job}/departure", status_code=202)
async def delete_moved(job: CallersJob, attempt: int, daemon: TheDaemon) -> JobView:
    """Deletes the job, unless it has been started since its departure at that attempt."""
    return job_view(daemon, daemon.jobs.delete_moved(job, attempt))
