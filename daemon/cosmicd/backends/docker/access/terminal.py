"""A command on a PTY in a container."""

import io
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from docker.errors import APIError

from cosmic.protocol.errors import CosmicError
from cosmicd.backends.docker.access.process import create_exec
from cosmicd.backends.docker.engine.connection import Engine, explain
from cosmicd.backends.docker.engine.raw_socket import take_socket
from cosmicd.backends.host.terminals import read_pid
from cosmicd.backends.interface.access import Size, Terminal
from cosmicd.guest.scripts import script_text

_ENTER = script_text("docker/enter_terminal.sh")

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

    def start(api: Any) -> io.FileIO:
        stream = take_socket(api.exec_start(exec_id, tty=True, socket=True))
        try:
            api.exec_resize(exec_id, height=size.rows, width=size.columns)
            stream.write(b"\n")
        except BaseException:
            stream.close()
            raise
        return stream

    try:
        stream = await engine.call(start)
    except APIError as error:
        raise CosmicError(f"Docker could not open a terminal: {explain(error)}") from error
    try:
        return Terminal(stream, exec_id, await read_pid(stream))
    except BaseException:
        stream.close()
        raise


async def resize_terminal(engine: Engine, exec_id: str, size: Size) -> None:
    # A resize fails only when the command has ended, which its stream reports.
    with suppress(APIError):
        await engine.call(
            lambda api: api.exec_resize(exec_id, height=size.rows, width=size.columns)
        )
