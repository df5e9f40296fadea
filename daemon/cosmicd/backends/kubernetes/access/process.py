"""A command in a pod, over the exec websocket: each message starts with its channel's number."""

import asyncio
import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

from websockets import ConnectionClosed
from websockets.asyncio.client import ClientConnection

from cosmic.protocol.errors import Conflict, CosmicError, Unavailable
from cosmicd import aio
from cosmicd.backends.interface.access import Process
from cosmicd.backends.kubernetes.access.end_marks import EndMark, MarkReader, WaitsFor
from cosmicd.backends.kubernetes.api.connection import Api
from cosmicd.backends.shell import Shell
from cosmicd.guest.commands import hang_up_command
from cosmicd.guest.scripts import script_text

STDIN, STATUS, RESIZE = b"\0", 3, b"\4"
_END_OF_STDIN = b"\xff\0"
_BUFFERED_BYTES = 1 << 20
_BUFFERED_AT_END = 8 << 20
_EXEC = script_text("kubernetes/exec.sh")


async def open_exec(
    api: Api, pod: str, container: str, argv: Sequence[str], tty: bool = False
) -> ClientConnection:
    streams = [(name, "true") for name in ("stdin", "stdout", "tty" if tty else "stderr")]
    query = [("container", container), *streams, *(("command", word) for word in argv)]
    return await api.stream(pod, "exec", query, version=5)


async def run_beside(api: Api, pod: str, container: str, argv: Sequence[str]) -> None:
    """Run a command in the container on a connection of its own, and wait for its end."""
    async with await open_exec(api, pod, container, argv) as link:
        await link.wait_closed()


def exit_code(status: bytes) -> int:
    """Return the exit code in a message from the exec status channel.

    It is also 0 if the API server lost its connection to the node, so 0 alone proves nothing.
    """
    result = json.loads(status)
    if result.get("status") == "Success":
        return 0
    for cause in result.get("details", {}).get("causes", ()):
        if cause.get("reason") == "ExitCode":
            return int(cause["message"])
    raise Conflict(f"Kubernetes could not run the command: {result.get('message')}")


class PodProcess(Process):
    """A command running in a pod under exec.sh, which prints its pid first."""

    def __init__(
        self, api: Api, pod: str, container: str, link: ClientConnection, marks: MarkReader
    ) -> None:
        self._exec_target = api, pod, container
        self._link = link
        self._marks = marks
        self._mark: EndMark | None = None
        self._output = {n: asyncio.Queue[bytes]() for n in (1, 2)}
        self._room = _BUFFERED_BYTES
        self._taken = asyncio.Event()
        self._pid_known = asyncio.Event()
        self._early_stdout = b""
        self._hang_up = False
        self._status = aio.spawn(self._receive())
        self._status.add_done_callback(self._on_end)

    @classmethod
    async def start(cls, api: Api, pod: str, container: str, argv: Sequence[str]) -> "PodProcess":
        marks = MarkReader()
        command = ["/bin/sh", "-c", _EXEC, "cosmicac", marks.word, *argv]
        link = await open_exec(api, pod, container, command)
        process, data = cls(api, pod, container, link, marks), b""
        try:
            await process.write(b"\n")
            while b"\n" not in data and len(data) < 10 and (more := await process.read(1)):
                data += more
            pid, _, process._early_stdout = data.partition(b"\n")
            if not (pid.isdigit() and len(pid) < 10):
                await process.wait()
                raise Conflict("The job's container is not running.")
        except BaseException:
            process.close()
            raise
        process.pid, process._hang_up = int(pid), True
        process._pid_known.set()
        return process

    async def _receive(self) -> bytes | None:
        """Queue the output until the command ends. Return its status, or None if cut off."""
        status = None
        with suppress(ConnectionClosed):
            while status is None:
                while self._room <= 0:
                    self._taken.clear()
                    await self._taken.wait()
                message = await self._link.recv(decode=False)
                if message[1:] and message[0] == STATUS:
                    status = message[1:]
                elif message[:1] == b"\1":
                    self._enqueue(1, message[1:])
                elif message[:1] == b"\2":
                    data, mark = self._marks.strip(message[1:])
                    self._enqueue(2, data)
                    if mark:
                        self._mark = mark
                        self._room += _BUFFERED_AT_END
                        aio.spawn(self._allow_exit(mark.waits_for))
        self._enqueue(2, self._marks.held)
        return status

    def _enqueue(self, stream: int, data: bytes) -> None:
        if data:
            self._room -= len(data)
            self._output[stream].put_nowait(data)

    async def _allow_exit(self, waits_for: WaitsFor) -> None:
        """Tell exec.sh that its mark has arrived, so that it can exit."""
        if waits_for is not WaitsFor.NOTHING:
            await self._send(_END_OF_STDIN)
        if waits_for is not WaitsFor.END_OF_STDIN_AND_SIGNAL:
            return
        await self._pid_known.wait()
        try:
            await run_beside(*self._exec_target, ["/bin/sh", "-c", f"kill -s USR2 {self.pid}"])
        except (CosmicError, ConnectionClosed):
            # The stream ends by itself if the container has gone. Otherwise it must be closed.
            await asyncio.wait([self._status], timeout=30)
            await self._link.close()

    def _on_end(self, _: object) -> None:
        """Wake any waiting reader. A later reader sees for itself that the stream ended."""
        for queue in self._output.values():
            if queue.empty():
                queue.put_nowait(b"")

    async def read(self, stream: Literal[1, 2]) -> bytes:
        if stream == 1 and self._early_stdout:
            data, self._early_stdout = self._early_stdout, b""
            return data
        queue = self._output[stream]
        data = b"" if self._status.done() and queue.empty() else await queue.get()
        self._room += len(data)
        self._taken.set()
        return data

    async def write(self, data: bytes) -> None:
        if not self._mark:
            await self._send(STDIN + data)

    async def _send(self, message: bytes) -> None:
        with suppress(ConnectionClosed):
            if not self._status.done():
                await self._link.send(message)

    def close_stdin(self) -> None:
        aio.spawn(self._send(_END_OF_STDIN))

    async def wait(self) -> int:
        await asyncio.wait([self._status])
        status = None if self._status.cancelled() else self._status.result()
        # exec.sh never exits 0. Its own status comes after all of the output.
        if status is None or not (code := exit_code(status)):
            raise Unavailable("The connection to the job was cut while the command was running.")
        return self._mark.exit_code if self._mark else code

    def detach(self) -> None:
        self._hang_up = False

    def close(self) -> None:
        hang_up, self._hang_up = self._hang_up and not self._mark, False
        self._status.cancel()
        aio.spawn(self._close(hang_up))

    async def _close(self, hang_up: bool) -> None:
        """Close the connection, and hang up on the command if `hang_up` is set.

        Kubernetes itself leaves a command running when its connection closes.
        """
        await aio.first(self._send(_END_OF_STDIN), asyncio.sleep(1))
        await self._link.close()
        with suppress(CosmicError, ConnectionClosed):
            if hang_up:
                await run_beside(*self._exec_target, hang_up_command(self.pid, at_once=True))


def shell_in(api: Api, pod: str, container: str = "job") -> Shell:
    return Shell(lambda argv: PodProcess.start(api, pod, container, argv))
