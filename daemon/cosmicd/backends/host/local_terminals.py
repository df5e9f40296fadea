"""A terminal in a remote job, as a client program on a PTY of this machine.

The program belongs to nobody, so like the holder it outlives the daemon.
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

# Opening the PTY again makes it the session's own, so that the program hears of a new size.
_KEEP = 'exec <>"$1" >&0 2>&0; ended=$2; shift 2; "$@"; echo $? >"$ended"'
_ENTER = script_text("shells/enter_terminal.sh")


def entering(argv: Sequence[str], size: Size) -> list[str]:
    """What the client program must run in the container."""
    return ["/bin/sh", "-c", _ENTER, "cosmicac", str(size.rows), str(size.columns), *argv]


def _set_size(descriptor: int, size: Size) -> None:
    fcntl.ioctl(descriptor, termios.TIOCSWINSZ, struct.pack("4H", size.rows, size.columns, 0, 0))


class LocalTerminals:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _ended(self, handle: str) -> Path:
        return self._folder / handle.partition(" ")[0]

    async def open(self, program: Sequence[str], size: Size, raw: bool) -> Terminal:
        """`raw` is for a program that leaves the PTY's modes as they are."""
        self._folder.mkdir(exist_ok=True)
        master, slave = os.openpty()
        stream, device = io.FileIO(master, "r+"), os.ttyname(slave)
        handle = f"{secrets.token_hex(8)} {device}"
        try:
            with io.FileIO(slave, "r+") as its_end:
                _set_size(slave, size)
                if raw:
                    tty.setraw(slave)
                keep = ["/bin/sh", "-c", _KEEP, "cosmicac", device, str(self._ended(handle))]
                argv = ["setsid", "--fork", *keep, *program]
                await asyncio.to_thread(subprocess.run, argv, stdin=its_end, cwd="/", check=True)
            return Terminal(stream, handle, await read_pid(stream))
        except BaseException:
            stream.close()
            raise

    def resize(self, handle: str, size: Size) -> None:
        # Once it has ended, its device may be another terminal's.
        with suppress(OSError):
            if not self._ended(handle).exists():
                device = os.open(handle.partition(" ")[2], os.O_RDWR | os.O_NOCTTY)
                with io.FileIO(device):
                    _set_size(device, size)

    def exit_code(self, handle: str) -> int | None:
        with suppress(FileNotFoundError, ValueError):
            return int(self._ended(handle).read_text())
        return None
