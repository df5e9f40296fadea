"""The daemon's client for the holder, which starts it and sends it requests."""

import asyncio
import fcntl
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from cosmic.paths import socket_address
from cosmic.protocol import frames
from cosmic.protocol.errors import CosmicError, Unavailable
from cosmic.protocol.frames import Kind
from cosmicd import aio
from cosmicd.streams.holder.wire import pack, unpack

_HOLDER = "The process that holds the shells"
_ANSWER_TIMEOUT_S = 20


class HolderConnection(asyncio.Protocol):
    """A connection to the holder, with the answer to the request that opened it.

    It needs no back-pressure of its own: the holder sends no more than the client's window.
    """

    def __init__(self) -> None:
        self.answer: Any = None
        self._incoming = bytearray()
        self._frames: deque[bytes] = deque()
        self._loop = asyncio.get_running_loop()
        self._wakeup = self._loop.create_future()
        self._transport: asyncio.Transport

    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self._incoming += data
        self._frames += unpack(self._incoming)
        if not self._wakeup.done():
            self._wakeup.set_result(None)

    def connection_lost(self, error: Exception | None) -> None:
        self.data_received(b"")

    async def receive(self) -> bytes:
        while not self._frames:
            if self._transport.is_closing():
                raise CosmicError("The process that holds the shells has ended.")
            self._wakeup = self._loop.create_future()
            await self._wakeup
        return self._frames.popleft()

    def send(self, frame: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(pack(frame))

    def close(self) -> None:
        self._transport.close()


class HolderClient:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._roster = path.with_suffix(".jobs")

    def orphaned_jobs(self) -> set[str]:
        """Return the ids of the jobs that had shells when a holder died. Each is returned once."""
        with suppress(FileNotFoundError, BlockingIOError), self._roster.open("r+") as roster:
            fcntl.flock(roster, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if jobs := set(roster.read().split()):
                roster.truncate(0)
            return jobs
        return set()

    def _connect(self) -> socket.socket | None:
        connection = socket.socket(socket.AF_UNIX)
        connection.setblocking(False)
        try:
            with socket_address(self._path) as address:
                connection.connect(address)
        except (FileNotFoundError, ConnectionRefusedError):
            connection.close()
            return None
        except BlockingIOError as error:
            connection.close()
            raise Unavailable(f"{_HOLDER} does not answer.") from error
        return connection

    def connect_or_start(self) -> socket.socket:
        """Connect to the holder, and start it if it is not running.

        The holder stays alive while the returned connection is open.
        """
        if connection := self._connect():
            return connection
        self._path.unlink(missing_ok=True)
        with socket.socket(socket.AF_UNIX) as listener, socket_address(self._path) as address:
            listener.bind(address)
            listener.listen(512)
            parent = subprocess.Popen(
                [
                    sys.executable,
                    "-m",
                    "cosmicd.streams.holder",
                    str(listener.fileno()),
                    self._roster,
                ],
                pass_fds=[listener.fileno()],
                stdin=subprocess.DEVNULL,
                start_new_session=True,
                cwd="/",
            )
            aio.spawn(asyncio.to_thread(parent.wait))
            return self.connect_or_start()

    async def request(
        self, connection: socket.socket, request: dict[str, Any], descriptors: Sequence[int] = ()
    ) -> HolderConnection:
        """Send a request, and return the connection once the holder has answered."""
        socket.send_fds(connection, [pack(frames.message(Kind.OPEN, request))], descriptors)
        _, held = await asyncio.get_running_loop().create_unix_connection(
            HolderConnection, sock=connection
        )
        try:
            held.answer = frames.value_of(
                await aio.within(_ANSWER_TIMEOUT_S, _HOLDER, held.receive())
            )
        except BaseException:
            held.close()
            raise
        return held

    async def request_if_running(self, request: dict[str, Any]) -> HolderConnection | None:
        """Send a request. Returns None if no holder is running, or if its answer is null."""
        connection = self._connect()
        if connection is None:
            return None
        try:
            held = await self.request(connection, request)
        except Unavailable:
            raise
        except (CosmicError, ConnectionError):
            return None  # the holder has just exited, because it had no shells
        if held.answer is None:
            held.close()
            return None
        return held

    async def ask(self, what: str, job_id: str, **details: object) -> Any:
        """Return the answer to a request that opens no stream, or None if no holder is running."""
        held = await self.request_if_running({"do": what, "job": job_id, **details})
        if held:
            held.close()
        return held and held.answer
