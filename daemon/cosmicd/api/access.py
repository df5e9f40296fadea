"""Who is asking, and what a route needs to serve them."""

from typing import Annotated

from fastapi import Depends
from starlette.requests import HTTPConnection

from cosmicd.assembly import Daemon
from cosmicd.store.records import Job

LOCAL_OWNER = "local"


async def _daemon(connection: HTTPConnection) -> Daemon:
    daemon: Daemon = connection.app.state.daemon
    return daemon


async def _caller() -> str:
    # Only the daemon's own user can open its socket.
    return LOCAL_OWNER


TheDaemon = Annotated[Daemon, Depends(_daemon)]
Caller = Annotated[str, Depends(_caller)]


async def _job(job: str, daemon: TheDaemon, caller: Caller) -> Job:
    return daemon.jobs.find(caller, job)


CallersJob = Annotated[Job, Depends(_job)]
