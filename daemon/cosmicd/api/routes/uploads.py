"""Uploads, for a new job or to sync a running one."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, Field

from cosmic.protocol.errors import TooLarge
from cosmic.rules.units import format_size
from cosmic.transfer import file_list
from cosmicd import aio
from cosmicd.api.access import Caller, CallersJob, TheDaemon
from cosmicd.api.middleware.route_rules import Callers, open_to
from cosmicd.api.routes.files import raise_when_job_ends
from cosmicd.model.shards import running_target
from cosmicd.model.transitions import lifecycle

router = APIRouter(tags=["uploads"])


class OfferView(BaseModel):
    """An upload that has begun, and the contents that the daemon still needs for it."""

    id: str = Field(description="For `POST /jobs`. An upload that no job claims is removed.")
    list_id: str = Field(description="The `base` for the next changes.")
    missing: list[str] = Field(description="The digests whose contents are still to be sent.")


class SyncView(BaseModel):
    written: list[str]
    removed: list[str]
    conflicts: list[str] = Field(description="Changed on both sides, and left as the job has them.")


@router.post("/file-lists")
@open_to(Callers.USERS, streams_body=True)
async def offer_files(
    request: Request,
    daemon: TheDaemon,
    caller: Caller,
    base: Annotated[str | None, Query(pattern="^[0-9a-f]{64}$")] = None,
) -> OfferView | None:
    """Begin an upload from a list of files, or from the changes to the list `base`.

    The reply is null if the list `base` is no longer kept.
    """
    changes = bytearray()
    async for chunk in request.stream():
        changes += chunk
        if len(changes) > file_list.MAX_BYTES:
            raise TooLarge(f"A list of files can have up to {format_size(file_list.MAX_BYTES)}.")
    offer = await daemon.uploads.offer(caller.name, base, bytes(changes))
    return OfferView(**vars(offer)) if offer else None


@router.put("/workspaces/{upload}/contents", status_code=204)
@open_to(Callers.USERS, streams_body=True)
async def send_contents(upload: str, request: Request, daemon: TheDaemon, caller: Caller) -> None:
    """Receive a tar of an upload's missing contents, each named by its digest."""
    await daemon.uploads.receive(caller.name, upload, request.stream())


@router.post("/jobs/{job}/sync")
@open_to(Callers.USERS_AND_JOBS)
async def sync(
    job: CallersJob,
    upload: str,
    daemon: TheDaemon,
    force: bool = False,
    check_folder: bool = False,
    partial: bool = False,
    commit: Annotated[str | None, Query(pattern="^[0-9a-f]{40,64}$")] = None,
    dirty: bool = False,
) -> SyncView:
    """Bring a running job's /workspace up to date with an upload, which is used up.

    `check_folder` refuses an upload that lacks most of what the job was sent before. With
    `partial`, the upload has only some of the folder's files, and the others are left as they are.
    """
    running_target(job, "0")
    syncing = daemon.syncs.sync(daemon.launches.ref(job), upload, force, check_folder, partial)
    result = await aio.first(syncing, raise_when_job_ends(daemon, job))
    if result.written or result.removed or commit not in (None, job.git_commit):
        ids = job.id, job.spec.source if job.spec.shares_workspace else None
        jobs = filter(None, (daemon.store.get(job_id or "") for job_id in ids))
        dirty = dirty or bool(result.conflicts)
        daemon.store.save(*(lifecycle.synced(other, commit, dirty) for other in jobs))
    return SyncView(**{kind: list(map(_text, names)) for kind, names in vars(result).items()})


def _text(name: str) -> str:
    """Replace the bytes of a file's name that are not UTF-8, since JSON cannot carry them."""
    return name.encode("utf-8", "surrogateescape").decode(errors="replace")
