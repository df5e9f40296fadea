"""Joins this process's terminal to a command in a pod. Its one argument is JSON: see `program`."""

import asyncio
import io
import json
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress

from websockets import ConnectionClosed

from cosmic.protocol.errors import Conflict, CosmicError, Unavailable
from cosmic.protocol.frames import CHUNK
from cosmicd import aio
from cosmicd.backends.host import terminals
from cosmicd.backends.kubernetes.access.kept_terminal import KeptTerminal, NoKeeper
from cosmicd.backends.kubernetes.access.process import (
    RESIZE,
    STATUS,
    STDIN,
    exit_code,
    open_exec,
    shell_in,
)
from cosmicd.backends.kubernetes.api.connection import Api

_FAILED = 125
_CUT = "[cosmicac: the connection to the cluster was cut. What ran here goes on.]"


def program(api: Api, pod: str, argv: Sequence[str]) -> list[str]:
    """Return the command line that runs this module, to join a terminal to `argv` in `pod`."""
    return [sys.executable, "-m", __name__, json.dumps([api.arguments, pod, argv])]


async def _join(stream: io.FileIO, api: Api, pod: str, argv: list[str]) -> int:
    with suppress(NoKeeper):
        return await KeptTerminal(stream, api, pod).run(argv)
    return await _join_directly(stream, api, pod, argv)


async def _join_directly(stream: io.FileIO, api: Api, pod: str, argv: list[str]) -> int:
    """Run the command on the exec's own PTY, for a pod that cannot run a keeper."""
    link = await open_exec(api, pod, "job", argv, tty=True)

    async def resize() -> None:
        columns, rows = os.get_terminal_size(0)
        await link.send(RESIZE + json.dumps({"Width": columns, "Height": rows}).encode())

    async def type_keys() -> int:
        while keys := await terminals.read(stream, CHUNK):
            await link.send(STDIN + keys)
        return _FAILED

    async def show() -> int:
        start = b""
        while (message := await link.recv(decode=False))[0] != STATUS or not message[1:]:
            start += message[1 : terminals.PID_WITHIN_BYTES - len(start) + 1]
            await terminals.write(stream, message[1:])
        code, pid = exit_code(message[1:]), terminals.PID_LINE.search(start)
        if code == 0 and pid and await _is_running(api, pod, int(pid[1])):
            raise Unavailable(_CUT)
        return code

    asyncio.get_running_loop().add_signal_handler(signal.SIGWINCH, lambda: aio.spawn(resize()))
    await resize()
    return int(await aio.first(show(), type_keys()))


async def _is_running(api: Api, pod: str, pid: int) -> bool:
    with suppress(Conflict):
        await shell_in(api, pod).run("find the command", '[ -d "/proc/$1" ]', str(pid))
        return True
    return False


def main() -> int:
    arguments, pod, argv = json.loads(sys.argv[1])
    os.set_blocking(0, False)
    try:
        return asyncio.run(_join(io.FileIO(0, "r+", closefd=False), Api(*arguments), pod, argv))
    except ConnectionClosed:
        print(f"\r\n{_CUT}\r")
    except CosmicError as error:
        print(f"\r\n{error}\r")
    return _FAILED


if __name__ == "__main__":
    sys.exit(main())
