"""Authentication and limits, applied before routing so that no route can forget them."""

import asyncio
import re
from contextlib import suppress
from typing import Literal

from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse
from starlette.types import Message, Receive, Scope, Send

from cosmic import PROTOCOL, __version__
from cosmic.protocol import errors, frames
from cosmic.protocol.frames import Kind
from cosmicd import aio
from cosmicd.api.middleware import credentials
from cosmicd.api.middleware.changes import IdempotentWrites, request_line
from cosmicd.api.middleware.credentials import Identity
from cosmicd.api.middleware.editor_proxy import EditorProxy
from cosmicd.api.streaming import CLIENT_TIMEOUT_S, COPY_TIMEOUT_S
from cosmicd.assembly import Daemon
from cosmicd.model.accounts import User

IDENTITY = "cosmic.pass"
ASKER = "cosmic.asker"
SERVER_CHANNELS = "cosmic.server_channels"
"""The scope key of the server's own `receive` and `send`, which bypass the middleware."""
MAX_BODY_BYTES = 2 << 20
_STREAMED = re.compile(
    "POST /v1/(?:file-lists|imports|jobs/[^/]+/export)"
    "|PUT /v1/(?:(?:jobs|volumes)/[^/]+/files|workspaces/[^/]+/contents)"
)
_OPEN_TO_JOBS = re.compile(
    r"\w+ /v1/(?:jobs|sweeps|plans)(?:/.*)?|GET /v1/(?:gpus|pools|images|schema)"
)
_OPEN_TO_ALL = re.compile("GET /|GET /web/[^/]+/[^/]+|POST /v1/web/session")

Entrance = Literal["owner", "network", "loopback", "jobs"]


def error_reply(error: errors.CosmicError) -> JSONResponse:
    body = {"error": errors.to_wire(error)}
    return JSONResponse(body, error.http_status, {"Cosmic-Protocol": str(PROTOCOL)})


class Gate:
    """The ASGI app in front of one listening socket. It authenticates each request."""

    def __init__(self, app: Starlette, daemon: Daemon, entrance: Entrance) -> None:
        """Guard the socket of the kind that `entrance` names.

        "owner" is the Unix socket that only the daemon's own user can open, "jobs" is the socket
        that is mounted in jobs, "network" is the TLS port, and "loopback" serves local browsers.
        """
        self._app = app
        self._daemon = daemon
        self._entrance = entrance
        self._editors: EditorProxy = app.state.editors
        self._changes = IdempotentWrites(app, daemon.store)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._entrance in ("network", "loopback") and (host := self._editors.host_of(scope)):
            await self._editors.serve(host, scope, receive, send)
            return
        connection, daemon = HTTPConnection(scope), self._daemon
        scope[SERVER_CHANNELS], scope[ASKER] = (receive, send), None
        try:
            _check_protocol(connection.headers)
            # Routes match the decoded path, where the user "ada/keys" would be ada's keys.
            if b"%2f" in scope["raw_path"].lower():
                raise errors.Invalid("A name cannot have a / in it.")
            if self._entrance == "owner":
                await self._enter(Identity(credentials.OWNER), scope, receive, send)
                return
            if self._entrance == "jobs":
                key = credentials.bearer(connection)
                await self._enter_from_job(key, scope, receive, send)
                return
            if _OPEN_TO_ALL.fullmatch(request_line(scope)):
                credentials.check_origin(connection, daemon)
                await self._enter(None, scope, receive, send)
                return
            who = credentials.identify(connection, daemon, self._entrance == "loopback")
            with daemon.users.watching(who.key_id, who.session) as revoked:
                await self._until_revoked(revoked, who, scope, receive, send)
        except (
            errors.Unauthorized,
            errors.Forbidden,
            errors.Incompatible,
            errors.Invalid,
            errors.TooMany,
        ) as error:
            await error_reply(error)(scope, receive, send)

    async def _enter_from_job(self, key: str, scope: Scope, receive: Receive, send: Send) -> None:
        scope[ASKER] = job = self._daemon.job_keys.holder(key)
        if not _OPEN_TO_JOBS.fullmatch(request_line(scope)):
            raise errors.Forbidden(
                "Inside a job, cosmicac acts only on that job and those it starts. Run it outside."
            )
        await self._enter(Identity(User(job.owner)), scope, receive, send)

    async def _until_revoked(
        self, revoked: asyncio.Event, who: Identity, scope: Scope, receive: Receive, send: Send
    ) -> None:
        """Serve the request, and cut it off if its key or session is revoked meanwhile."""
        last_sent = None

        async def noting(message: Message) -> None:
            nonlocal last_sent
            last_sent = message["type"]
            await send(message)

        if await aio.first(self._enter(who, scope, receive, noting), revoked.wait()):
            refusal = errors.Unauthorized("The key has been revoked, or you have signed out.")
            if last_sent is None:
                raise refusal
            if last_sent == "websocket.accept":
                last = frames.message(Kind.ERROR, errors.to_wire(refusal))
                with suppress(OSError, RuntimeError, asyncio.TimeoutError):
                    await asyncio.wait_for(send({"type": "websocket.send", "bytes": last}), 1)

    async def _enter(
        self, who: Identity | None, scope: Scope, receive: Receive, send: Send
    ) -> None:
        """Pass an admitted request to the app, with limits on its body's size and on stalls."""
        scope[IDENTITY] = who
        if scope["type"] == "http" and not _STREAMED.fullmatch(request_line(scope)):
            receive = _with_size_limit(receive)
        if scope.get("method", "GET") == "GET":
            await self._app(scope, receive, send)
            return
        asker = f"{who and who.user.name} {scope[ASKER] and scope[ASKER].id}"
        timeout_s = COPY_TIMEOUT_S if scope["path"] == "/v1/imports" else CLIENT_TIMEOUT_S
        await self._changes.serve(asker, scope, _with_timeout(receive, timeout_s), send)


def _check_protocol(headers: Headers) -> None:
    if (theirs := headers.get("cosmic-protocol")) not in (None, str(PROTOCOL)):
        raise errors.Incompatible(
            f"The client speaks protocol {theirs[:20]}, and the daemon ({__version__}) speaks "
            f"{PROTOCOL}. Upgrade the older of the two."
        )


def _with_timeout(receive: Receive, timeout_s: float) -> Receive:
    """Wrap `receive` to give up on a client that stalls in the middle of its request body."""
    has_more = True

    async def within_deadline() -> Message:
        nonlocal has_more
        if not has_more:
            return await receive()
        message = await aio.within(timeout_s, "The client", receive())
        has_more = message.get("more_body", False)
        return message

    return within_deadline


def _with_size_limit(receive: Receive) -> Receive:
    size = 0

    async def counted() -> Message:
        nonlocal size
        message = await receive()
        size += len(message.get("body", b""))
        if size > MAX_BODY_BYTES:
            raise HTTPException(413, f"A request can have up to {MAX_BODY_BYTES >> 20} MiB.")
        return message

    return counted
