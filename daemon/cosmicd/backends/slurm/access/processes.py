"""A program on the login node, as a `Process`."""

import asyncio
import os
import signal
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

from cosmic.protocol.errors import Unavailable
from cosmic.protocol.frames import CHUNK
from cosmicd import aio
from cosmicd.backends.interface.access import Process
from cosmicd.backends.slurm import commands


async def spawn(argv: Sequence[str]) -> asyncio.subprocess.Process:
    pipe, env = asyncio.subprocess.PIPE, commands.environment()
    return await asyncio.create_subprocess_exec(
        *argv, stdin=pipe, stdout=pipe, stderr=pipe, env=env, start_new_session=True
    )


async def start_here(argv: Sequence[str]) -> "LocalProcess":
    return LocalProcess(await spawn(argv))


class LocalProcess(Process):
    def __init__(self, child: asyncio.subprocess.Process) -> None:
        assert child.stdin and child.stdout and child.stderr
        self.pid = child.pid
        self._child = child
        self._stdin, self._output = child.stdin, {1: child.stdout, 2: child.stderr}
        self._closed = False

    async def read(self, stream: Literal[1, 2]) -> bytes:
        return await self._output[stream].read(CHUNK)

    async def write(self, data: bytes) -> None:
        with suppress(ConnectionError, RuntimeError):
            if not self._stdin.is_closing():
                self._stdin.write(data)
                await self._stdin.drain()

    def close_stdin(self) -> None:
        self._stdin.close()

    async def wait(self) -> int:
        if (code := await self._child.wait()) < 0:
            raise Unavailable("The connection to the job was cut while the command was running.")
        return code

    def detach(self) -> None:
        self._closed = True

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._stdin.close()
            aio.spawn(self._clean_up())

    async def _hang_up(self) -> None:
        os.killpg(self._child.pid, signal.SIGKILL)

    async def _clean_up(self) -> None:
        """Hang up on the process if it still runs, and discard the rest of its output."""

        async def discard(stream: Literal[1, 2]) -> None:
            while await self.read(stream):
                pass

        # A reader that was cancelled just now is still known to the stream.
        await asyncio.sleep(0.1)
        ending = [self._hang_up()] if self._child.returncode is None else []
        await asyncio.gather(discard(1), discard(2), *ending, return_exceptions=True)
