"""FastAPI dependencies for who is calling, and which jobs they may reach.

The gate has already authenticated the caller, and checked that they may call the route.
"""

from typing import Annotated

from fastapi import Depends, Header
from starlette.requests import HTTPConnection

from cosmic.protocol.errors import Forbidden
from cosmicd.api.middleware.gate import IDENTITY
from cosmicd.api.middleware.idempotency import SHORTEST_KEY
from cosmicd.assembly import Daemon
from cosmicd.model.accounts import User
from cosmicd.model.job import Job


async def _daemon(connection: HTTPConnection) -> Daemon:
    daemon: Daemon = connection.app.state.daemon
    return daemon


async def _caller(connection: HTTPConnection) -> User:
    user: User = connection.scope[IDENTITY].user
    return user


async def _calling_job(connection: HTTPConnection) -> Job | None:
    job: Job | None = connection.scope[IDENTITY].job
    return job


async def _request_key(idempotency_key: Annotated[str, Header(max_length=128)] = "") -> str | None:
    return idempotency_key if len(idempotency_key) >= SHORTEST_KEY else None


RequestKey = Annotated[str | None, Depends(_request_key)]
"""The request's Idempotency-Key header, or None if it is missing or too short."""
CallingJob = Annotated[Job | None, Depends(_calling_job)]
"""The job whose code sent the request, or None if the request came from outside any job."""
TheDaemon = Annotated[Daemon, Depends(_daemon)]
Caller = Annotated[User, Depends(_caller)]


def own_job(daemon: Daemon, caller: User, reference: str, asker: Job | None) -> Job:
    """Find the job that `reference` names, and raise Forbidden unless the caller owns it."""
    job = daemon.jobs.find(caller.name, reference, caller.admin, asker)
    if job.owner != caller.name:
        raise Forbidden(f"Only its owner, {job.owner}, can do that with {job.name}.")
    return job


async def _own_job(job: str, daemon: TheDaemon, caller: Caller, asker: CallingJob) -> Job:
    return own_job(daemon, caller, job, asker)


async def _managed_job(job: str, daemon: TheDaemon, caller: Caller, asker: CallingJob) -> Job:
    return daemon.jobs.find(caller.name, job, caller.admin, asker)


CallersJob = Annotated[Job, Depends(_own_job)]
"""The job in the URL, which the caller must own. Even admins cannot look inside another's job."""
ManagedJob = Annotated[Job, Depends(_managed_job)]
"""The job in the URL, which the caller must own unless they are an admin."""
