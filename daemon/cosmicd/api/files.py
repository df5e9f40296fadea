"""Files into and out of a job."""

from typing import Annotated

from fastapi import APIRouter, Query, Request

from cosmic.states import Status
from cosmicd.api.access import CallersJob, TheDaemon
from cosmicd.api.streaming import TAR, Streamed
from cosmicd.jobs.service import running_target
from cosmicd.streams import files

router = APIRouter(tags=["files"])

PathInJob = Annotated[str, Query(min_length=1, max_length=4096, pattern="^[^\0]*$")]


@router.get("/jobs/{job}/files", response_class=Streamed)
async def download(job: CallersJob, path: PathInJob, daemon: TheDaemon) -> Streamed:
    """A tar whose one top entry is `path`. The Cosmic-Size header estimates it, or is 0."""
    running = job.status is Status.RUNNING
    size, tar = await files.send(daemon.backend, daemon.site.launch(job), running, path)
    return await Streamed.begun(tar, TAR, {"Cosmic-Size": str(size)})


@router.put("/jobs/{job}/files", status_code=204)
async def upload(
    job: CallersJob, path: PathInJob, name: PathInJob, request: Request, daemon: TheDaemon
) -> None:
    """Takes a tar of `item`, then an empty file `complete`, which shows that nothing is missing.

    `item` becomes `path`, or `path/name` if `path` is a folder.
    """
    running_target(job, "0")
    await files.receive(daemon.backend, daemon.site.launch(job), path, name, request.stream())
