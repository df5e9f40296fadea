"""A command on a PTY in a container."""

import re
import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from docker.errors import APIError

from cosmic.errors import CosmicError
from cosmicd.backends.docker.engine import Engine, explain
from cosmicd.backends.docker.process import create_exec
from cosmicd.backends.interface import CONTROL_DIR, Size, Terminal

# The command waits for a line from us. By then the PTY has its size, and no output can have been
# left behind in the buffer of the HTTP reply that the socket is taken from.
_ENTER = f'read -r _; echo "cosmicac:$$"; . {CONTROL_DIR}/env; exec "$@"'

# dockerd holds back the first key of its detach sequence, Ctrl-P unless told, and it cannot be
# turned off. Ctrl-^ starts our own escape, so that key waits for the next one anyway.
_DETACH_KEYS = "ctrl-^,ctrl-@,ctrl-_,ctrl-\\,ctrl-],ctrl-@,ctrl-_,ctrl-\\"


async def open_terminal(
    engine: Engine, container: str, argv: Sequence[str], size: Size
) -> Terminal:
    command = ["/bin/sh", "-c", _ENTER, "cosmicac", *argv]
    exec_id = await create_exec(
        engine, container, command, stdin=True, tty=True, detach_keys=_DETACH_KEYS
    )

    def start(api: Any) -> Terminal:
        reply = api.exec_start(exec_id, tty=True, socket=True)
        with reply._sock as taken, reply._response:
            stream = socket.fromfd(taken.fileno(), socket.AF_UNIX, socket.SOCK_STREAM)
        try:
            stream.settimeout(30)
            api.exec_resize(exec_id, height=size.rows, width=size.columns)
            stream.sendall(b"\n")
            pid = _read_pid(stream)
        except BaseException:
            stream.close()
            raise
        stream.setblocking(False)
        return Terminal(stream, exec_id, pid)

    try:
        return await engine.call(start)
    except APIError as error:
        raise CosmicError(f"Docker could not open a terminal: {explain(error)}") from error


def _read_pid(stream: socket.socket) -> int:
    seen = b""
    while not (match := re.search(rb"cosmicac:(\d+)\r*\n", seen)):
        byte = stream.recv(1)
        if not byte or len(seen) > 2000:
            cause = seen.decode(errors="replace").strip()
            raise CosmicError(f"Docker could not open a terminal: {cause or 'it ended at once'}")
        seen += byte
    return int(match[1])


async def resize_terminal(engine: Engine, exec_id: str, size: Size) -> None:
    # It fails only when the command has ended, which its stream reports.
    with suppress(APIError):
        await engine.call(
            lambda api: api.exec_resize(exec_id, height=size.rows, width=size.columns)
        )
