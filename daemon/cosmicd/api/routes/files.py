"""Files into and out of a job."""

import os
import posixpath
from dataclasses import replace
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Query, Request

from cosmic.protocol.errors import Conflict, Forbidden
from cosmic.protocol.states import Status
from cosmicd import aio
from cosmicd.api.access import CallersJob, TheDaemon
from cosmicd.api.middleware.route_rules import Callers, open_to
from cosmicd.api.schemas.paging import Page, TheWindow
from cosmicd.api.streaming import TAR, Streamed
from cosmicd.assembly import Daemon
from cosmicd.backends.interface.launch import ContainerRef
from cosmicd.backends.interface.storage import FolderEntry
from cosmicd.model.job import DesiredState, Job
from cosmicd.model.shards import running_target
from cosmicd.transfer import browsing, downloads, files

router = APIRouter(tags=["files"])

PathInJob = Annotated[str, Query(min_length=1, max_length=4096, pattern="^[^\0]*$")]


async def raise_when_job_ends(daemon: Daemon, job: Job) -> None:
    """Wait until the job is being stopped or deleted, then raise Conflict.

    Callers race this against a copy, since a stalled copy would hold up the job's end.
    """

    def must_end() -> bool:
        current = daemon.store.get(job.id)
        if current is None or current.desired_state is DesiredState.DELETE:
            return True
        return job.status is Status.RUNNING and current.status is Status.STOPPING

    await daemon.store.changes.until(job.id, must_end)
    raise Conflict(f"{job.name} was stopped or deleted during the copy.")


def _to_read(daemon: Daemon, job: Job, path: str) -> tuple[ContainerRef, bool]:
    """Return the container from which to read a path, and whether it runs.

    A stopped container still has the volumes that it ran with, and any path on its root disk may
    lead to one. So once a volume is closed to the owner, only the job's own folders can be read.
    """
    container = daemon.launches.ref(job)
    closed = [mount.volume for mount in job.spec.mounts if mount not in container.mounts]
    if closed and not browsing.is_in_own_folder(files.normalized(path)):
        raise Forbidden(
            f"{job.name} mounts the volume {closed[0]}, which you can no longer read. So only its "
            "workspace, output and checkpoints can be copied. `cosmicac jobs export` saves all."
        )
    return container, job.status is Status.RUNNING


@router.get("/jobs/{job}/files", response_class=Streamed)
@open_to(Callers.USERS_AND_JOBS)
async def download(job: CallersJob, path: PathInJob, daemon: TheDaemon) -> Streamed:
    """Stream a tar whose one top entry is `path`.

    The Cosmic-Size header is an estimate of its size, or 0. A file that changed while it was read
    comes again later. If it kept changing, a link whose target says so comes last.
    """
    await daemon.uploads.fill(job.workspace_id)
    container, running = _to_read(daemon, job, path)
    size, tar = await downloads.download(daemon.backend, container, running, path)
    return await Streamed.begun(
        tar, TAR, {"Cosmic-Size": str(size)}, cut_off=lambda: raise_when_job_ends(daemon, job)
    )


@router.get("/jobs/{job}/folder")
@open_to(Callers.USERS_AND_JOBS)
async def list_folder(
    job: CallersJob, path: PathInJob, daemon: TheDaemon, window: TheWindow
) -> Page[FolderEntry]:
    """List a folder in a job, with its folders first."""
    if not job.attempt:
        raise Conflict(f"{job.name} has no files until it has started.")
    container, running = _to_read(daemon, job, path)
    entries = await browsing.folder(daemon.backend, container, running, path)
    offset, shown = window.cut(entries)
    items = [
        replace(entry, name=os.fsencode(entry.name).decode(errors="replace")) for entry in shown
    ]
    return Page(total=len(entries), offset=offset, items=items)


@router.get("/jobs/{job}/file", response_class=Streamed)
@open_to(Callers.USERS_AND_JOBS)
async def download_file(job: CallersJob, path: PathInJob, daemon: TheDaemon) -> Streamed:
    """Stream one file as an attachment, so that a browser saves it and never displays it."""
    await daemon.uploads.fill(job.workspace_id)
    container, running = _to_read(daemon, job, path)
    name = quote(posixpath.basename(path), safe="")
    return await Streamed.begun(
        browsing.file(daemon.backend, container, running, path),
        "application/octet-stream",
        {"Content-Disposition": f"attachment; filename*=UTF-8''{name}"},
        cut_off=lambda: raise_when_job_ends(daemon, job),
    )


@router.put("/jobs/{job}/files", status_code=204)
@open_to(Callers.USERS_AND_JOBS, streams_body=True)
async def upload(
    job: CallersJob, path: PathInJob, name: PathInJob, request: Request, daemon: TheDaemon
) -> None:
    """Copy a file or folder into a running job.

    The body is a tar of `item`, then an empty file `complete`, which shows that nothing is missing.
    `item` becomes `path`, or `path/name` if `path` is a folder.
    """
    running_target(job, "0")
    copying = files.receive(daemon.backend, daemon.launches.ref(job), path, name, request.stream())
    await aio.first(copying, raise_when_job_ends(daemon, job))
