"""Commands in a job, whichever back end runs it."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

from cosmic.protocol.errors import Conflict, CosmicError
from cosmic.protocol.frames import CHUNK
from cosmicd import aio
from cosmicd.backends.host import terminals
from cosmicd.backends.interface.access import Access, Process, Size, Terminal
from cosmicd.backends.shell import QUICK_SCRIPT_S, Shell
from cosmicd.guest.commands import hang_up_command
from cosmicd.guest.scripts import script_text
from cosmicd.model.observation import Target
from cosmicd.streams.link import Screen

SHELL_SETUP = script_text("shells/shell_setup.sh")
SHELL = ("/bin/sh", "-c", SHELL_SETUP + script_text("shells/shell.sh"), "cosmicac")

_WITH_TERM = script_text("shells/with_term.sh")
_WARN = script_text("shells/warn_terminals.sh")
_SIGNAL = 'kill -s "$1" -- "-$2" || kill -"$1" "-$2"'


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


async def signal_group(access: Access, target: Target, pid: int, name: str) -> None:
    """Signal a command and its children, if they and their container are still there."""
    with suppress(CosmicError):
        shell = Shell.in_job(access, target)
        await shell.run("send a signal", _SIGNAL, name, str(pid), within_s=QUICK_SCRIPT_S)


async def warn_terminals(access: Access, target: Target, text: str) -> None:
    """Write a line on every terminal of a container."""
    shell = Shell.in_job(access, target, as_root=True)
    await shell.run("warn the job's shells", _WARN, text, within_s=QUICK_SCRIPT_S)
