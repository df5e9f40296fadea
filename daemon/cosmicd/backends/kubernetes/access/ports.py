"""Connections to a pod's own ports, over the portforward websocket."""

import asyncio
import socket
from contextlib import suppress

from websockets import ConnectionClosed
from websockets.asyncio.client import ClientConnection

from cosmic.protocol.errors import Conflict
from cosmic.protocol.frames import CHUNK
from cosmicd import aio
from cosmicd.backends.kubernetes.access.process import PodProcess
from cosmicd.backends.kubernetes.api.connection import Api
from cosmicd.guest.scripts import script_text

_DATA = 0
_AFTER_HALF_CLOSE_S = 60
_IS_LISTENING = script_text("kubernetes/is_listening.sh")


async def dial(api: Api, pod: str, host: str, port: int) -> socket.socket:
    """Return a socket connected to a port on the pod's loopback address."""
    failed = f"Could not connect to {host}:{port} in the job"
    if host not in ("localhost", "127.0.0.1", "::1"):
        raise Conflict(f"{failed}: on Kubernetes, only its own ports can be reached.")
    check = await PodProcess.start(api, pod, "job", ["sh", "-c", _IS_LISTENING, "-", f"{port:04X}"])
    try:
        if await check.wait():
            raise Conflict(f"{failed}: Connection refused.")
    finally:
        check.close()
    link = await api.stream(pod, "portforward", [("ports", str(port))], version=4)
    ours, theirs = socket.socketpair()
    aio.spawn(_relay(link, ours))
    return theirs


async def _relay(link: ClientConnection, stream: socket.socket) -> None:
    loop, heard = asyncio.get_running_loop(), asyncio.Event()
    stream.setblocking(False)

    async def inward() -> None:
        while data := await loop.sock_recv(stream, CHUNK):
            await link.send(bytes([_DATA]) + data)
        # This protocol has no half-close, so keep waiting for as long as the reply keeps coming.
        while not _is_closed(stream):
            heard.clear()
            await asyncio.wait_for(heard.wait(), _AFTER_HALF_CLOSE_S)

    async def outward() -> None:
        for _ in range(2):
            await link.recv()  # each channel begins with the port's number
        while (message := await link.recv(decode=False))[0] == _DATA:
            await loop.sock_sendall(stream, message[1:])
            heard.set()

    with stream, suppress(OSError, ConnectionClosed, asyncio.TimeoutError):
        async with link:
            await aio.first(inward(), outward())


def _is_closed(stream: socket.socket) -> bool:
    try:
        stream.send(b"")
    except BlockingIOError:
        return False
    except OSError:
        return True
    return False
