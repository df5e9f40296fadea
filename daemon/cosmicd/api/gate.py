"""What every request passes before it reaches a route, so that no route can forget it."""

import asyncio
import re
from contextlib import suppress
from typing import Literal

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cosmic import PROTOCOL, __version__, errors, frames
from cosmic.frames import Kind
from cosmicd import aio
from cosmicd.assembly import Daemon
from cosmicd.store.records import LOCAL, User

CALLER = "cosmic.caller"
ASKER = "cosmic.asker"
SERVER_CHANNELS = "cosmic.server_channels"
MAX_BODY_BYTES = 2 << 20
_STREAMED = re.compile("POST /v1/workspaces|PUT /v1/jobs/[^/]+/files")
_OPEN_TO_JOBS = re.compile(r"\w+ /v1/(?:jobs|plans)(?:/.*)?|GET /v1/(?:gpus|pools|images|schema)")

Entrance = Literal["owner", "network", "jobs"]


def error_reply(error: errors.CosmicError) -> JSONResponse:
    body = {"error": errors.to_wire(error)}
    return JSONResponse(body, error.http_status, {"Cosmic-Version": __version__})


class Gate:
    def __init__(self, app: ASGIApp, daemon: Daemon, entrance: Entrance) -> None:
        """The "owner" is the Unix socket that only the daemon's own user can open."""
        self._app = app
        self._users = daemon.users
        self._job_keys = daemon.site.keys
        self._entrance = entrance

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        scope[SERVER_CHANNELS], scope[ASKER] = (receive, send), None
        try:
            _check_protocol(headers)
            if self._entrance == "owner":
                return await self._enter(User(LOCAL, admin=True), scope, receive, send)
            scheme, _, key = headers.get("authorization", "").partition(" ")
            if self._entrance == "jobs":
                return await self._enter_from_job(key, scope, receive, send)
            with self._users.admitted(key if scheme.lower() == "bearer" else "") as (user, revoked):
                await self._until_revoked(revoked, user, scope, receive, send)
        except (errors.Unauthorized, errors.Forbidden, errors.Incompatible) as error:
            await error_reply(error)(scope, receive, send)

    async def _enter_from_job(self, key: str, scope: Scope, receive: Receive, send: Send) -> None:
        scope[ASKER] = job = self._job_keys.holder(key)
        if not _OPEN_TO_JOBS.fullmatch(f"{scope.get('method', 'GET')} {scope['path']}"):
            raise errors.Forbidden(
                "Inside a job, cosmicac acts only on that job and those it starts. Run it outside."
            )
        await self._enter(User(job.owner), scope, receive, send)

    async def _until_revoked(
        self, revoked: asyncio.Event, user: User, scope: Scope, receive: Receive, send: Send
    ) -> None:
        last_sent = None

        async def noting(message: Message) -> None:
            nonlocal last_sent
            last_sent = message["type"]
            await send(message)

        if await aio.first(self._enter(user, scope, receive, noting), revoked.wait()):
            refusal = errors.Unauthorized("The key has been revoked. Ask an admin for a new one.")
            if last_sent is None:
                raise refusal
            if last_sent == "websocket.accept":
                last = frames.message(Kind.ERROR, errors.to_wire(refusal))
                with suppress(OSError, RuntimeError, asyncio.TimeoutError):
                    await asyncio.wait_for(send({"type": "websocket.send", "bytes": last}), 1)

    async def _enter(self, user: User, scope: Scope, receive: Receive, send: Send) -> None:
        scope[CALLER] = user
        if scope["type"] == "http" and not _STREAMED.fullmatch(
            f"{scope['method']} {scope['path']}"
        ):
            receive = _limited(receive)
        await self._app(scope, receive, send)


def _check_protocol(headers: Headers) -> None:
    if (spoken := headers.get("cosmic-protocol", PROTOCOL)) != PROTOCOL:
        raise errors.Incompatible(
            f"The client speaks protocol {spoken[:20]}, and the daemon ({__version__}) speaks "
            f"{PROTOCOL}. Upgrade the older of the two."
        )


def _limited(receive: Receive) -> Receive:
    size = 0

    async def counted() -> Message:
        nonlocal size
        message = await receive()
        size += len(message.get("body", b""))
        if size > MAX_BODY_BYTES:
            raise HTTPException(413, f"A request can have up to {MAX_BODY_BYTES >> 20} MiB.")
        return message

    return counted
