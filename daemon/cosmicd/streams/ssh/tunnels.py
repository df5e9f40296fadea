"""`ssh -L`, `-D` and `-W`: a connection made from inside the job, on an ssh channel."""

import asyncio
import socket
from contextlib import suppress
from functools import partial

import asyncssh
from asyncssh.stream import SSHTCPStreamSession

from cosmic.protocol.errors import CosmicError
from cosmic.protocol.frames import CHUNK
from cosmicd import aio
from cosmicd.backends.interface.access import Access
from cosmicd.model.observation import Target


async def open_tunnel(
    access: Access, target: Target, host: str, port: int
) -> asyncssh.SSHTCPSession[bytes]:
    """Connect to a host and port from inside the job, and return a session that relays to it.

    The connection is made before the channel is confirmed, so that the client learns of a failure.
    """
    if not (0 < port < 65536 and 0 < len(host) < 256 and host.isprintable()):
        raise asyncssh.ChannelOpenError(asyncssh.OPEN_CONNECT_FAILED, "That is no host and port.")
    try:
        connection = await access.dial(target, host, port)
    except CosmicError as error:
        raise asyncssh.ChannelOpenError(asyncssh.OPEN_CONNECT_FAILED, str(error)) from error
    connection.setblocking(False)
    return SSHTCPStreamSession(partial(relay, connection))


async def relay(
    connection: socket.socket, reader: asyncssh.SSHReader[bytes], writer: asyncssh.SSHWriter[bytes]
) -> None:
    loop = asyncio.get_running_loop()

    async def inward() -> None:
        with suppress(OSError, asyncssh.Error):
            while data := await reader.read(CHUNK):
                await loop.sock_sendall(connection, data)
            connection.shutdown(socket.SHUT_WR)

    async def outward() -> None:
        try:
            while data := await loop.sock_recv(connection, CHUNK):
                writer.write(data)
                await writer.drain()
                await asyncio.sleep(0)  # let other tasks run during heavy output
            writer.write_eof()
        except (OSError, asyncssh.Error):
            writer.close()

    # A closed channel cuts only the output short: what the client sent before is still delivered.
    with connection:
        await asyncio.gather(inward(), aio.first(outward(), writer.channel.wait_closed()))
    writer.close()
