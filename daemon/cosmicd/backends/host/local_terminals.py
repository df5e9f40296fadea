"""A terminal in a remote job, as a client program on a PTY of this machine.

The program is detached, so like the holder it outlives the daemon.
"""

import asyncio
import fcntl
import io
import os
import secrets
import struct
import subprocess
import termios
import tty
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from cosmicd.backends.host.terminals import read_pid
from cosmicd.backends.interface.access import Size, Terminal
from cosmicd.guest.scripts import script_text

# Opening the PTY again makes it the controlling terminal, so that the program is told of resizes.
_WRAPPER = 'exec <>"$1" >&0 2>&0; ended=$2; shift 2; "$@"; echo $? >"$ended"'
_ENTER = script_text("shells/enter_terminal.sh")


def entering(argv: Sequence[str], size: Size) -> list[str]:
    """Return the command that the client program must run in the container to start `argv`."""
    return ["/bin/sh", "-c", _ENTER, "cosmicac", str(size.rows), str(size.columns), *argv]


def _set_size(descriptor: int, size: Size) -> None:
    fcntl.ioctl(descriptor, termios.TIOCSWINSZ, struct.pack("4H", size.rows, size.columns, 0, 0))


class LocalTerminals:
    """Opens and resizes such terminals, and keeps their exit codes as files in a folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _ended(self, handle: str) -> Path:
        """Return the file that gets the exit code of a terminal when its program ends."""
        return self._folder / handle.partition(" ")[0]

    async def open(self, program: Sequence[str], size: Size, raw: bool) -> Terminal:
        """Start `program` on a new PTY. Set `raw` if the program does not set raw mode itself."""
        self._folder.mkdir(exist_ok=True)
        master, slave = os.openpty()
        stream, device = io.FileIO(master, "r+"), os.ttyname(slave)
        handle = f"{secrets.token_hex(8)} {device}"
        try:
            with io.FileIO(slave, "r+") as program_end:
                _set_size(slave, size)
                if raw:
                    tty.setraw(slave)
                wrapper = ["/bin/sh", "-c", _WRAPPER, "cosmicac", device, str(self._ended(handle))]
                argv = ["setsid", "--fork", *wrapper, *program]
                await asyncio.to_thread(
                    subprocess.run, argv, stdin=program_end, cwd="/", check=True
                )
            return Terminal(stream, handle, await read_pid(stream))
        except BaseException:
            stream.close()
            raise

    def resize(self, handle: str, size: Size) -> None:
        # Once the program has ended, its device may belong to another terminal.
        with suppress(OSError):
            if not self._ended(handle).exists():
                device = os.open(handle.partition(" ")[2], os.O_RDWR | os.O_NOCTTY)
                with io.FileIO(device):
                    _set_size(device, size)

    def exit_code(self, handle: str) -> int | None:
        with suppress(FileNotFoundError, ValueError):
            return int(self._ended(handle).read_text())
        return None
