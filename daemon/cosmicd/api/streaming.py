"""Replies that are sent as they are made."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from cosmic.protocol.errors import CosmicError
from cosmicd import aio

TAR = "application/x-tar"
CLIENT_TIMEOUT_S = 600
COPY_TIMEOUT_S = 3600
"""The timeout for copies between machines.

Each side is silent while the other reads or stores a large disk.
"""

CutOff = Callable[[], Awaitable[None]]

log = logging.getLogger(__name__)


class Streamed(Response):
    """A reply whose body comes from an async generator.

    The generator is closed when the client disconnects. If it fails, the reply is cut off.
    """

    timeout_s: float = CLIENT_TIMEOUT_S
    _first: bytes
    _rest: AsyncGenerator[bytes, None]
    _cut_off: CutOff

    @classmethod
    async def begun(
        cls,
        chunks: AsyncGenerator[bytes, None],
        media_type: str,
        headers: Mapping[str, str] = {},
        cut_off: CutOff = asyncio.Future,
    ) -> "Streamed":
        """Create a reply, and fetch its first chunk while a failure can still be an error reply.

        The reply ends early as soon as `cut_off()` raises.
        """
        reply = cls(
            media_type=media_type,
            headers={**headers, "X-Accel-Buffering": "no", "X-Content-Type-Options": "nosniff"},
        )
        del reply.headers["content-length"]
        reply._rest, reply._cut_off = chunks, cut_off
        try:
            reply._first = await aio.first(cut_off(), anext(chunks, b""))
        except BaseException:
            await chunks.aclose()
            raise
        return reply

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_all() -> None:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            await send({"type": "http.response.body", "body": self._first, "more_body": True})
            async for chunk in self._rest:
                sending = send({"type": "http.response.body", "body": chunk, "more_body": True})
                await aio.within(self.timeout_s, "The client", sending)
            await send({"type": "http.response.body"})

        async def client_gone() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        async with aclosing(self._rest):
            try:
                await aio.first(send_all(), client_gone(), self._cut_off())
            except CosmicError as error:
                log.warning("%s was cut off: %s", scope["path"], error)
