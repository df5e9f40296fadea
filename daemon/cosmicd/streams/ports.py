"""Relaying a connected socket to a client. Each direction is closed separately."""

import asyncio
import socket
from contextlib import suppress

from pydantic import BaseModel, Field

from cosmic.protocol.errors import Conflict
from cosmic.protocol.frames import CHUNK, Kind
from cosmicd import aio
from cosmicd.backends.interface.access import Access
from cosmicd.model.observation import Target
from cosmicd.streams.link import Link


class PortRequest(BaseModel):
    container: str | None = None
    port: int = Field(ge=1, le=65535)


async def serve_port(link: Link, access: Access, target: Target, request: PortRequest) -> int:
    # "localhost" covers a server that is bound to ::1 alone.
    with await access.dial(target, "localhost", request.port) as connection:
        await relay_socket(link, connection)
    return 0


async def relay_socket(link: Link, connection: socket.socket, half_close: bool = True) -> None:
    """Relay a socket to the client until both directions have ended.

    Without `half_close`, stop as soon as the socket reaches its end.
    """
    loop = asyncio.get_running_loop()
    connection.setblocking(False)

    async def inward() -> None:
        with suppress(OSError):
            while data := await link.read():
                await loop.sock_sendall(connection, data)
            connection.shutdown(socket.SHUT_WR)

    async def outward() -> None:
        try:
            while data := await loop.sock_recv(connection, CHUNK):
                await link.write(Kind.STDOUT, data)
                await asyncio.sleep(0)  # let other tasks run during heavy output
        except OSError as error:
            raise Conflict(f"A connection inside the job broke: {error.strerror}.") from error
        await link.tell(Kind.EOF)

    async def both() -> None:
        async with aio.running(inward()) as (feeding,):
            await outward()
            if half_close:
                await feeding

    await link.tell(Kind.OPEN, {})
    await aio.first(both(), link.listen())
