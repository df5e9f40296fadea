"""Commands in a job, whichever back end runs it."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from cosmic.protocol.errors import Conflict, CosmicError
from cosmic.protocol.frames import CHUNK
from cosmicd import aio
from cosmicd.backends.host import terminals
from cosmicd.backends.interface.access import Access, Process, Size, Terminal
from cosmicd.guest.commands import hang_up_command
from cosmicd.guest.scripts import script_text
from cosmicd.model.observation import Target
from cosmicd.streams.link import Screen

SHELL_SETUP = script_text("shells/shell_setup.sh")
SHELL = ("/bin/sh", "-c", SHELL_SETUP + script_text("shells/shell.sh"), "cosmicac")

_WITH_TERM = script_text("shells/with_term.sh")

# A job's PATH may lack the usual tools, or have others of the same names.
_OWN_PATH = "job_path=$PATH PATH=/usr/sbin:/usr/bin:/sbin:/bin:$PATH"
_SCRIPT_TIMEOUT_S = 120


async def open_terminal(
    access: Access, target: Target, argv: Sequence[str], screen: Screen
) -> Terminal:
    command = ["/bin/sh", "-c", _WITH_TERM, "cosmicac", screen.term, *argv]
    return await access.open_terminal(target, command, screen.size)


class TerminalProcess(Process):
    """A command on a PTY that ends with its connection. All its output is stdout."""

    def __init__(self, access: Access, target: Target, terminal: Terminal) -> None:
        self.pid = terminal.pid
        self._access = access
        self._terminal = terminal
        self._hang_up = True
        self._closed = asyncio.Event()
        aio.spawn(self._hang_up_on_close(target))

    async def _hang_up_on_close(self, target: Target) -> None:
        """Hang up on the command when this is closed, unless `detach` was called.

        An engine leaves a terminal's command running when its stream is closed. So a second command
        sends the hang-up once its own stdin ends, which also happens if the daemon is killed.
        """
        with suppress(CosmicError):
            watcher = await self._access.exec(target, hang_up_command(self.pid, at_once=False))
            try:
                watcher.detach()
                await self._closed.wait()
                if not self._hang_up:
                    await watcher.write(b"\n")
            finally:
                watcher.close()

    async def read(self, stream: Literal[1, 2]) -> bytes:
        if stream == 1:
            await asyncio.sleep(0)  # let other tasks run during heavy output
            return await terminals.read(self._terminal.stream, CHUNK)
        return b""

    async def write(self, data: bytes) -> None:
        await terminals.write(self._terminal.stream, data)

    def close_stdin(self) -> None:
        with suppress(OSError):
            self._terminal.stream.write(b"\x04")

    async def resize(self, size: Size) -> None:
        await self._access.resize_terminal(self._terminal.handle, size)

    async def wait(self) -> int:
        code = await self._access.terminal_exit_code(self._terminal.handle)
        self.detach()
        if code is None:
            raise Conflict("The job's container ended while the command was running.")
        return code

    def detach(self) -> None:
        self._hang_up = False

    def close(self) -> None:
        self._terminal.stream.close()
        self._closed.set()


async def start_process(
    access: Access, target: Target, argv: Sequence[str], screen: Screen | None
) -> Process:
    """Start a command in a job: on a terminal if `screen` is given, and otherwise on pipes."""
    if screen is None:
        return await access.exec(target, argv)
    return TerminalProcess(access, target, await open_terminal(access, target, argv, screen))


@dataclass(frozen=True)
class Outcome:
    """A finished command's exit code, and the ends of its stdout and stderr (`complaint`)."""

    code: int
    output: bytes
    complaint: str


async def read_all(process: Process, stream: Literal[1, 2], keep: int = 1 << 16) -> bytes:
    """Read a stream to its end, and return its last `keep` bytes."""
    data = b""
    while chunk := await process.read(stream):
        data = (data + chunk)[-keep:]
    return data


def script(text: str, *arguments: object) -> list[str]:
    """Return the argv that runs one of our shell scripts.

    Users' text goes in as arguments, never into the script.
    """
    return ["/bin/sh", "-c", f"{_OWN_PATH}\n{text}", "cosmicac", *map(str, arguments)]


async def run(
    access: Access,
    target: Target,
    argv: Sequence[str],
    as_root: bool = False,
    within_s: float = _SCRIPT_TIMEOUT_S,
    stdin: bytes = b"",
) -> Outcome:
    """Run a command in a job until it ends, for at most `within_s` seconds."""
    running = _run(access, target, argv, as_root, stdin)
    return await aio.within(within_s, "A command in the job", running)


async def _run(
    access: Access, target: Target, argv: Sequence[str], as_root: bool, stdin: bytes
) -> Outcome:
    process = await access.exec(target, argv, as_root)
    try:
        if stdin:
            await process.write(stdin)
        process.close_stdin()
        output, stderr = await asyncio.gather(read_all(process, 1), read_all(process, 2))
        return Outcome(await process.wait(), output, stderr.decode(errors="replace").strip())
    finally:
        process.close()


async def signal_group(access: Access, target: Target, pid: int, name: str) -> None:
    """Signal a command and its children, if they and their container are still there."""
    with suppress(CosmicError):
        await run(access, target, script('kill -s "$1" -- "-$2" || kill -"$1" "-$2"', name, pid))
