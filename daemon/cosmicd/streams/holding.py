"""The daemon's side of the holder: starting it, and asking it things."""

import asyncio
import socket
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cosmic import frames
from cosmic.errors import CosmicError
from cosmic.frames import Kind
from cosmic.paths import socket_address
from cosmicd import aio
from cosmicd.streams.holder.wire import HEADER_BYTES, pack


class Held:
    """A connection to the holder, with the answer to the request that opened it."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self.answer: Any = None

    async def receive(self) -> bytes:
        try:
            length = int.from_bytes(await self._reader.readexactly(HEADER_BYTES), "big")
            return await self._reader.readexactly(length)
        except (asyncio.IncompleteReadError, ConnectionError) as error:
            raise CosmicError("The process that holds the shells has ended.") from error

    def send(self, frame: bytes) -> None:
        if not self._writer.is_closing():
            self._writer.write(pack(frame))

    def close(self) -> None:
        self._writer.close()


class Holding:
    def __init__(self, path: Path) -> None:
        self._path = path

    def _connect(self) -> socket.socket | None:
        connection = socket.socket(socket.AF_UNIX)
        try:
            with socket_address(self._path) as address:
                connection.connect(address)
        except (FileNotFoundError, ConnectionRefusedError):
            connection.close()
            return None
        return connection

    def connect_or_start(self) -> socket.socket:
        """The holder stays for as long as the returned connection is open."""
        if connection := self._connect():
            return connection
        self._path.unlink(missing_ok=True)
        with socket.socket(socket.AF_UNIX) as listener, socket_address(self._path) as address:
            listener.bind(address)
            listener.listen(512)
            parent = subprocess.Popen(
                [sys.executable, "-m", "cosmicd.streams.holder", str(listener.fileno())],
                pass_fds=[listener.fileno()],
                stdin=subprocess.DEVNULL,
                start_new_session=True,
                cwd="/",
            )
            aio.spawn(asyncio.to_thread(parent.wait))
            return self.connect_or_start()

    async def request(
        self, connection: socket.socket, request: dict[str, Any], descriptors: Sequence[int] = ()
    ) -> Held:
        socket.send_fds(connection, [pack(frames.message(Kind.OPEN, request))], descriptors)
        held = Held(*await asyncio.open_unix_connection(sock=connection, limit=frames.WINDOW))
        try:
            held.answer = frames.value_of(await held.receive())
        except BaseException:
            held.close()
            raise
        return held

    async def request_if_running(self, request: dict[str, Any]) -> Held | None:
        """None if there is no holder, or it has no answer."""
        connection = self._connect()
        if connection is None:
            return None
        try:
            held = await self.request(connection, request)
        except (CosmicError, ConnectionError):
            return None  # it ended just then, for want of shells
        if held.answer is None:
            held.close()
            return None
        return held
