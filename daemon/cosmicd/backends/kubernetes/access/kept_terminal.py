"""A terminal that survives lost connections, because terminal_keeper.py owns it in the pod."""

import asyncio
import io
import os
import secrets
import signal
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress

from websockets import ConnectionClosed
from websockets.asyncio.client import ClientConnection

from cosmic.protocol.errors import Unavailable
from cosmic.protocol.frames import CHUNK
from cosmicd import aio
from cosmicd.backends.host import terminals
from cosmicd.backends.kubernetes.access.process import STATUS, STDIN, exit_code, open_exec
from cosmicd.backends.kubernetes.api.connection import Api
from cosmicd.guest.kubernetes import terminal_keeper as wire
from cosmicd.guest.paths import CONTROL_DIR
from cosmicd.guest.replay_buffer import ReplayBuffer
from cosmicd.guest.scripts import script_text

_REACH = script_text("kubernetes/reach_keeper.sh")
_PING_TIMEOUT_S = 20
_WARN_AFTER_S = 3
_FAILED = 125


class NoKeeper(Exception):
    """The pod cannot keep a terminal, and the command has not been started."""


class _Ended(Exception):
    def __init__(self, code: int) -> None:
        self.code = code


class KeptTerminal:
    """Joins this process's terminal to the keeper, and resumes after each reconnection."""

    def __init__(self, stream: io.FileIO, api: Api, pod: str) -> None:
        self._stream = stream
        self._exec_target = api, pod, "job"
        self._socket = f"{CONTROL_DIR}/terminal-{secrets.token_hex(8)}"
        self._keys = ReplayBuffer()
        self._output_offset = 0
        self._input_changed = asyncio.Event()
        self._reached_at: float | None = None
        self._has_warned = False

    async def run(self, argv: Sequence[str]) -> int:
        """Run the command on the kept terminal, and return its exit code."""
        asyncio.get_running_loop().add_signal_handler(signal.SIGWINCH, self._input_changed.set)
        return int(await aio.first(self._stay_connected(argv), self._gather_keys()))

    async def _open(self, argv: Sequence[str]) -> ClientConnection:
        command = ["/bin/sh", "-c", _REACH, "cosmicac", self._socket, *argv]
        link = await open_exec(*self._exec_target, command)
        link.ping_timeout = _PING_TIMEOUT_S
        return link

    async def _gather_keys(self) -> int:
        while keys := await terminals.read(self._stream, CHUNK):
            self._keys.add(keys)
            self._input_changed.set()
        return _FAILED

    async def _stay_connected(self, argv: Sequence[str]) -> int:
        while True:
            try:
                async with await self._open(argv) as link:
                    await self._run_session(link)
            except _Ended as ended:
                return ended.code
            except (ConnectionClosed, Unavailable):
                if self._reached_at is None:
                    raise
            argv = ()
            if not self._has_warned and time.monotonic() > (self._reached_at or 0) + _WARN_AFTER_S:
                self._has_warned = True
                await self._show_notice("the cluster does not answer. This goes on once it does.")
            await asyncio.sleep(0.5)

    async def _show_notice(self, text: str) -> None:
        await terminals.write(self._stream, f"\r\n[cosmicac: {text}]\r\n".encode())

    async def _frames(self, link: ClientConnection) -> AsyncIterator[tuple[bytes, bytes]]:
        """Yield the keeper's frames, until the keeper or the cluster drops the connection."""
        buffer = bytearray()
        while (message := await link.recv(decode=False))[0] != STATUS or not message[1:]:
            buffer += message[1:] if message[0] == 1 else b""
            for frame in wire.take_frames(buffer):
                yield frame
        code = exit_code(message[1:])
        if self._reached_at is None and code != wire.DROPPED:
            raise NoKeeper
        if code not in (wire.DROPPED, 0):
            raise _Ended(code)

    async def _run_session(self, link: ClientConnection) -> None:
        """Agree with the keeper on where to resume, then pass keys in and output out."""
        # A pod with no keeper may have closed the link already, and its answer says so.
        with suppress(ConnectionClosed):
            await link.send(
                STDIN + wire.frame(wire.HELLO, wire.OFFSETS.pack(0, self._output_offset))
            )
        frames = self._frames(link)
        if (hello := await anext(frames, None)) is None:
            raise Unavailable("The terminal's keeper let go at once.")
        self._reached_at, self._has_warned = time.monotonic(), False
        keys_received, start = wire.OFFSETS.unpack(hello[1])
        if start > self._output_offset:
            await self._show_notice("some output was dropped meanwhile")
        self._output_offset = start
        try:
            async with aio.running(self._send_keys(link, keys_received)):
                async for kind, payload in frames:
                    if kind == wire.END:
                        with suppress(ConnectionClosed):
                            await link.send(STDIN + wire.frame(wire.END))
                        raise _Ended(payload[0])
                    self._output_offset += len(payload)
                    await terminals.write(self._stream, payload)
        finally:
            self._reached_at = time.monotonic()

    async def _send_keys(self, link: ClientConnection, sent: int) -> None:
        """Send the keys from offset `sent` onwards, and each change of the window's size."""
        size = None
        while True:
            self._input_changed.clear()
            if size != (size := os.get_terminal_size(self._stream.fileno())):
                payload = wire.ROWS_AND_COLUMNS.pack(size.lines, size.columns)
                await link.send(STDIN + wire.frame(wire.SIZE, payload))
            while sent < self._keys.end:
                keys = bytes(self._keys.read(sent, CHUNK))
                await link.send(STDIN + wire.frame(wire.DATA, keys))
                sent += len(keys)
            self._keys.drop_before(sent - wire.KEPT_BYTES)
            await self._input_changed.wait()
