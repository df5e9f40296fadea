"""Middleware that makes state-changing requests durable and safe to repeat."""

import hashlib
from contextlib import suppress

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cosmic.protocol.errors import Unavailable
from cosmicd import aio
from cosmicd.api.middleware.credentials import Identity
from cosmicd.store.store import Store

# Shorter keys are ignored, since a script may send the same short key with every request.
SHORTEST_KEY = 16


class IdempotentWrites:
    """Holds back a successful reply until the store is synced, and replays it to a retry.

    A retry is recognised by its Idempotency-Key header.
    """

    def __init__(self, app: ASGIApp, store: Store) -> None:
        self._app = app
        self._store = store
        self._request_locks = aio.Locks()

    async def serve(
        self, who: Identity | None, stores_reply: bool, scope: Scope, receive: Receive, send: Send
    ) -> None:
        """Pass the request to the app, or replay its stored reply."""

        async def once_on_disk(message: Message) -> None:
            if message["type"] == "http.response.start" and message["status"] < 300:
                await self._store.synced()
            await send(message)

        key = Headers(scope=scope).get("idempotency-key", "")
        if not (who and stores_reply and len(key) >= SHORTEST_KEY):
            await self._app(scope, receive, once_on_disk)
            return
        caller = f"{who.user.name} {who.job.id if who.job else None}"
        line = f"{scope['method']} {scope['path']}"
        request = hashlib.sha256(
            repr((caller, key, line, scope["query_string"])).encode()
        ).hexdigest()
        async with self._request_locks[request]:
            if earlier := self._store.replies.find(request):
                status, body = earlier
                reply = Response(body, status, media_type="application/json" if body else None)
                await reply(scope, receive, once_on_disk)
                return
            await self._app(scope, receive, self._storing(request, once_on_disk))

    def _storing(self, request: str, send: Send) -> Send:
        """Wrap `send` so that a successful reply is stored before any of it is sent.

        Each of these replies comes as two ASGI messages: the headers, and the body.
        """
        held: list[Message] = []

        async def store_and_send(message: Message) -> None:
            held.append(message)
            if message["type"] == "http.response.body":
                if held[0]["status"] < 300:
                    with suppress(Unavailable):
                        self._store.replies.add(request, held[0]["status"], message["body"])
                for held_message in held:
                    await send(held_message)

        return store_and_send
