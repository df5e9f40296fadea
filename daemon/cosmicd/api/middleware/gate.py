"""Authentication, access rules and limits, applied before routing so no route can miss them."""

import asyncio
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
from cosmicd.api.middleware.credentials import Identity
from cosmicd.api.middleware.editor_proxy import EditorProxy
from cosmicd.api.middleware.idempotency import IdempotentWrites
from cosmicd.api.middleware.route_rules import Callers, RouteRules, RouteTable
from cosmicd.assembly import Daemon
from cosmicd.model.accounts import User

IDENTITY = "cosmic.identity"
SERVER_CHANNELS = "cosmic.server_channels"
"""The scope key of the server's own `receive` and `send`, which bypass the middleware."""
MAX_BODY_BYTES = 2 << 20

Entrance = Literal["owner", "network", "loopback", "jobs"]


def error_reply(error: errors.CosmicError) -> JSONResponse:
    body = {"error": errors.to_wire(error)}
    return JSONResponse(body, error.http_status, {"Cosmic-Protocol": str(PROTOCOL)})


class Gate:
    """The ASGI app in front of one listening socket. It admits or refuses each request."""

    def __init__(self, app: Starlette, daemon: Daemon, entrance: Entrance) -> None:
        """Guard the socket of the kind that `entrance` names.

        "owner" is the Unix socket that only the daemon's own user can open, "jobs" is the socket
        that is mounted in jobs, "network" is the TLS port, and "loopback" serves local browsers.
        """
        self._app = app
        self._daemon = daemon
        self._entrance = entrance
        self._editors: EditorProxy = app.state.editors
        self._routes: RouteTable = app.state.route_table
        self._changes = IdempotentWrites(app, daemon.store)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._entrance in ("network", "loopback") and (host := self._editors.host_of(scope)):
            await self._editors.serve(host, scope, receive, send)
            return
        scope[SERVER_CHANNELS] = receive, send
        try:
            await self._admit(scope, receive, send)
        except (
            errors.Unauthorized,
            errors.Forbidden,
            errors.Incompatible,
            errors.Invalid,
            errors.NotFound,
            errors.TooMany,
        ) as error:
            await error_reply(error)(scope, receive, send)

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Authenticate the caller, and serve the request if its route is open to them."""
        connection = HTTPConnection(scope)
        _check_protocol(connection.headers)
        # Routes match the decoded path, where the user "ada/keys" would be ada's keys.
        if b"%2f" in scope["raw_path"].lower():
            raise errors.Invalid("A name cannot have a / in it.")
        rules = self._routes.find(scope)
        who = scope[IDENTITY] = self._identify(connection, rules)
        if rules is None:
            raise errors.NotFound(
                f"This daemon ({__version__}) has no {scope.get('method', 'websocket')} "
                f"{scope['path']}. Upgrade it, or restart it after an upgrade."
            )
        if who:
            rules.check(who)
        if who and (who.key_id or who.session):
            await self._serve_until_revoked(who, rules, scope, receive, send)
        else:
            await self._serve(who, rules, scope, receive, send)

    def _identify(self, connection: HTTPConnection, rules: RouteRules | None) -> Identity | None:
        """Return who is calling, or None if the route is public and the socket does not say."""
        if self._entrance == "owner":
            return Identity(credentials.OWNER)
        if self._entrance == "jobs":
            job = self._daemon.job_keys.holder(credentials.bearer(connection))
            return Identity(User(job.owner), job=job)
        if rules and rules.callers is Callers.PUBLIC:
            credentials.check_origin(connection, self._daemon)
            return None
        return credentials.identify(connection, self._daemon, self._entrance == "loopback")

    async def _serve_until_revoked(
        self, who: Identity, rules: RouteRules, scope: Scope, receive: Receive, send: Send
    ) -> None:
        """Serve the request, and cut it off if its key or session is revoked meanwhile."""
        last_sent = None

        async def tracked_send(message: Message) -> None:
            nonlocal last_sent
            last_sent = message["type"]
            await send(message)

        with self._daemon.users.watching(who.key_id, who.session) as revoked:
            serving = self._serve(who, rules, scope, receive, tracked_send)
            was_revoked = await aio.first(serving, revoked.wait())
        if was_revoked:
            refusal = errors.Unauthorized("The key has been revoked, or you have signed out.")
            if last_sent is None:
                raise refusal
            if last_sent == "websocket.accept":
                last = frames.message(Kind.ERROR, errors.to_wire(refusal))
                with suppress(OSError, RuntimeError, asyncio.TimeoutError):
                    await asyncio.wait_for(send({"type": "websocket.send", "bytes": last}), 1)

    async def _serve(
        self, who: Identity | None, rules: RouteRules, scope: Scope, receive: Receive, send: Send
    ) -> None:
        """Pass an admitted request to the app, with limits on its body's size and on stalls."""
        if scope["type"] == "http" and not rules.streams_body:
            receive = _with_size_limit(receive)
        if scope.get("method", "GET") == "GET":
            await self._app(scope, receive, send)
        else:
            receive = _with_timeout(receive, rules.client_timeout_s)
            await self._changes.serve(who, rules.stores_reply, scope, receive, send)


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
