"""A command in a container, with its streams on named pipes.

The engine's own exec streams can lose the tail of the output when the reader is slow, and are
several times slower. The pipes lie in the attempt's control folder, which the container mounts.
"""

import asyncio
import fcntl
import os
import re
import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from docker.errors import APIError

from cosmic.protocol.errors import Conflict, CosmicError
from cosmic.protocol.frames import CHUNK
from cosmicd.aio import spawn, within
from cosmicd.backends.docker.engine.connection import SLOW_CALL_TIMEOUT_S, Engine, explain
from cosmicd.backends.interface.access import Process
from cosmicd.guest.commands import HANG_UP
from cosmicd.guest.scripts import script_text

_PIPE_BYTES = 1 << 20
_START_S = 120
_STREAMS = range(3)
_LIFELINE = 3
"""The number of a fourth pipe. If it closes before `detach`, the command gets SIGHUP."""
_ENTER = HANG_UP + script_text("docker/exec.sh")


async def create_exec(engine: Engine, container: str, argv: list[str], **options: object) -> str:
    try:
        created = await engine.call(lambda api: api.exec_create(container, argv, **options))
    except APIError as error:
        if error.status_code in (404, 409):
            raise Conflict("The job's container is not running.") from error
        raise CosmicError(f"Docker could not enter the container: {explain(error)}") from error
    return str(created["Id"])


async def exec_exit_code(engine: Engine, exec_id: str) -> int | None:
    """Wait for an exec to end. Return its exit code, or None if the engine no longer has it."""
    while state := await engine.find(lambda api: api.exec_inspect(exec_id)):
        if not state["Running"]:
            code: int | None = state["ExitCode"]
            return code
        await asyncio.sleep(0.05)
    return None


class PipedProcess(Process):
    """A command in a container, whose streams are named pipes in the control folder."""

    def __init__(self) -> None:
        self._pipes: dict[int, int] = {}
        self._ended: asyncio.Task[tuple[int | None, bytes]]
        self._waits_for_children = False
        self._left_after_end = {1: _PIPE_BYTES, 2: _PIPE_BYTES}
        self._waiting: dict[int, Callable[[], None]] = {}

    @classmethod
    async def start(
        cls, engine: Engine, container: str, control: Path, argv: Sequence[str], as_root: bool
    ) -> "PipedProcess":
        name = secrets.token_hex(8)
        command = ["/bin/sh", "-c", _ENTER, "cosmicac", name, *argv]
        exec_id = await create_exec(engine, container, command, user="0" if as_root else "")
        process, paths = cls(), [control / f"{name}.{stream}" for stream in (*_STREAMS, _LIFELINE)]
        try:
            for stream, path in enumerate(paths):
                process._open(stream, path)
            process._ended = spawn(_run(engine, exec_id))
            process._ended.add_done_callback(process._on_end)
            await within(_START_S, "The job's container", process._read_pid())
        except BaseException:
            process.close()
            raise
        finally:
            for path in paths:
                path.unlink(missing_ok=True)
        return process

    def _open(self, stream: int, path: Path) -> None:
        os.mkfifo(path)
        path.chmod(0o666)
        # The pipe is opened for reading and writing, so that neither side's open waits for the
        # other.
        self._pipes[stream] = os.open(path, os.O_RDWR | os.O_NONBLOCK)
        with suppress(PermissionError):
            if stream in _STREAMS:
                fcntl.fcntl(self._pipes[stream], fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    async def _read_pid(self) -> None:
        line = b""
        while not line.endswith(b"\n"):
            byte = await self._read(1, 1)
            if not byte:
                cause = (await self._ended)[1].decode(errors="replace").strip()
                raise CosmicError(f"Docker could not enter the container: {cause or 'it ended'}")
            if not re.fullmatch(rb"\d{1,9}\n?", line := line + byte):
                raise CosmicError("Docker could not enter the container: its /bin/sh is broken.")
        self.pid = int(line)

    async def read(self, stream: Literal[1, 2]) -> bytes:
        # A pipe that is never empty would otherwise starve the event loop.
        await asyncio.sleep(0)
        return await self._read(stream, CHUNK)

    async def _read(self, stream: int, size: int) -> bytes:
        # When the command ends, its unread output fits in the pipe. Any more is from its children.
        while stream in self._pipes and self._left_after_end[stream] > 0:
            try:
                data = os.read(self._pipes[stream], size)
            except BlockingIOError:
                if self._is_output_over():
                    break
                await self._wait_until_ready(stream)
                continue
            if self._is_output_over():
                self._left_after_end[stream] -= len(data)
            return data
        return b""

    def _is_output_over(self) -> bool:
        return self._ended.done() and not self._waits_for_children

    def end_with_streams(self) -> None:
        self.detach()
        self._waits_for_children = True
        # A pipe gives end-of-file only once nobody has it open for writing, the daemon included.
        for stream in (1, 2):
            reader = os.open(f"/proc/self/fd/{self._pipes[stream]}", os.O_RDONLY | os.O_NONBLOCK)
            self._close(stream)
            self._pipes[stream] = reader

    def close_stdout(self) -> None:
        self._close(1)

    async def write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest and 0 in self._pipes and not self._ended.done():
            try:
                rest = rest[os.write(self._pipes[0], rest) :]
            except BlockingIOError:
                await self._wait_until_ready(0)

    async def _wait_until_ready(self, stream: int) -> None:
        loop, pipe, ready = asyncio.get_running_loop(), self._pipes[stream], asyncio.Event()

        def wake() -> None:
            if self._waiting.pop(stream, None):
                (loop.remove_reader if stream else loop.remove_writer)(pipe)
                ready.set()

        self._waiting[stream] = wake
        (loop.add_reader if stream else loop.add_writer)(pipe, wake)
        try:
            await ready.wait()
        finally:
            wake()

    def _on_end(self, ended: asyncio.Task[tuple[int | None, bytes]]) -> None:
        # Processes that the command left in the background must not get SIGHUP.
        self.detach()
        self.close_stdin()
        if not ended.cancelled():
            # Taking the error keeps asyncio from logging it. `wait` reports it, if anybody waits.
            ended.exception()
        for wake in list(self._waiting.values()):
            wake()

    def _close(self, stream: int) -> None:
        if stream in self._waiting:
            self._waiting[stream]()
        if stream in self._pipes:
            os.close(self._pipes.pop(stream))

    def close_stdin(self) -> None:
        self._close(0)

    async def wait(self) -> int:
        code, _ = await asyncio.shield(self._ended)
        if code is None:
            raise Conflict("The job's container ended while the command was running.")
        return code

    def detach(self) -> None:
        if _LIFELINE in self._pipes:
            os.write(self._pipes[_LIFELINE], b"\n")
            self._close(_LIFELINE)

    def close(self) -> None:
        for stream in list(self._pipes):
            self._close(stream)


async def _run(engine: Engine, exec_id: str) -> tuple[int | None, bytes]:
    """Run an exec to its end. Return its exit code, and any error text from the engine."""
    try:
        error_text = await engine.call(lambda api: api.exec_start(exec_id), SLOW_CALL_TIMEOUT_S)
    except APIError as error:
        return None, explain(error).encode()
    return await exec_exit_code(engine, exec_id), error_text
