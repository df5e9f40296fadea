"""Environments that users keep as templates."""

import json
from collections.abc import AsyncGenerator
from typing import Annotated

from fastapi import APIRouter, Path, Query

from cosmicd.api.access import Caller, CallersJob, CallingJob, TheDaemon
from cosmicd.api.middleware.route_rules import Callers, open_to, require_admin
from cosmicd.api.streaming import Streamed

router = APIRouter(tags=["templates"])


@router.post("/jobs/{job}/template", response_class=Streamed)
@open_to(Callers.USERS_AND_JOBS, stores_reply=False)
async def save_template(
    job: CallersJob,
    name: Annotated[str, Query(max_length=200)],
    daemon: TheDaemon,
    asker: CallingJob,
) -> Streamed:
    """Save the job's environment as a template, and stream the progress as lines of JSON.

    Lines with `progress` and `transfer` come first, then one with `saved` or `error`.
    """

    async def lines() -> AsyncGenerator[bytes, None]:
        async for update in daemon.templates.save(job, name, may_replace=asker is None):
            yield json.dumps(update).encode() + b"\n"

    return await Streamed.begun(lines(), "application/jsonl")


@router.delete("/templates/{name}", status_code=204)
@open_to(Callers.USERS)
async def delete_template(
    name: Annotated[str, Path(max_length=200)], daemon: TheDaemon, caller: Caller
) -> None:
    """Delete a saved template. An admin names another user's as NAME@USER."""
    name, _, owner = name.partition("@")
    if owner not in ("", caller.name):
        require_admin(caller)
    await daemon.templates.delete(owner or caller.name, name)
