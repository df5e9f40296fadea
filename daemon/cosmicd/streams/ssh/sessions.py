"""A shell or a command, on an ssh channel."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

import asyncssh
from pydantic import ValidationError

from cosmic.protocol.errors import CosmicError, Invalid
from cosmic.protocol.frames import CHUNK
from cosmicd import aio
from cosmicd.backends.interface.access import Access, Process
from cosmicd.guest.commands import through_entrypoint
from cosmicd.model.job import Job
from cosmicd.model.observation import Target
from cosmicd.streams import processes
from cosmicd.streams.link import Screen
from cosmicd.streams.ssh import internals
from cosmicd.streams.ssh.forwards import Forwards
from cosmicd.streams.ssh.login import login_command

Session = asyncssh.SSHServerProcess[bytes]
_SSH_FAILED = 255


def _screen(session: Session) -> Screen:
    """Return the session's terminal size and type, with defaults for what is missing.

    A client with no terminal of its own gives no size, and perhaps no type.
    """
    columns, rows = (min(length, 10_000) for length in session.term_size[:2])
    size = {"rows": rows or 24, "columns": columns or 80}
    try:
        return Screen.model_validate({**size, "term": session.term_type})
    except ValidationError:
        return Screen.model_validate(size)


async def serve_session(
    access: Access, job: Job, target: Target, forwards: Forwards, session: Session
) -> None:
    with suppress(asyncssh.Error, ConnectionError):  # the client has gone
        for refusal in await forwards.take_refusals():
            session.stderr.write(f"warning: {refusal}\r\n".encode())
        try:
            session.exit(await _run(access, job, target, session))
        except CosmicError as error:
            session.stderr.write(f"error: {error}\r\n".encode())
            session.exit(_SSH_FAILED)


async def _run(access: Access, job: Job, target: Target, session: Session) -> int:
    if session.subsystem is not None:
        raise Invalid("A job's only subsystem is sftp. Give a command instead.")
    argv: Sequence[str] = login_command(session.channel)
    screen = None if session.term_type is None else _screen(session)
    # Many an ENTRYPOINT prints a banner, which would break the protocols of rsync and git.
    if screen:
        argv = through_entrypoint(job, argv)
    process = await processes.start_process(access, target, argv, screen)
    try:
        process.end_with_streams()
        internals.on_end_of_write(session.channel, process.close_stdout)
        async with aio.running(_feed(access, target, session, process)):
            code: int = await aio.first(_drain(session, process), _raise_on_close(session))
    finally:
        process.close()
    return code


async def _raise_on_close(session: Session) -> None:
    await session.channel.wait_closed()
    raise BrokenPipeError


async def _feed(access: Access, target: Target, session: Session, process: Process) -> None:
    """Pass the client's input, resizes and signals to the process."""
    while True:
        try:
            data = await session.stdin.read(CHUNK)
        except asyncssh.TerminalSizeChanged:
            if isinstance(process, processes.TerminalProcess):
                with suppress(CosmicError):
                    await process.resize(_screen(session).size)
        except asyncssh.SignalReceived as received:
            await processes.signal_group(access, target, process.pid, received.signal)
        except asyncssh.BreakReceived:
            pass
        else:
            if not data:
                process.close_stdin()
                return
            await process.write(data)


async def _drain(session: Session, process: Process) -> int:
    """Copy the process's output to the client, and return its exit code."""

    async def copy(stream: Literal[1, 2], writer: asyncssh.SSHWriter[bytes]) -> None:
        while data := await process.read(stream):
            writer.write(data)
            await writer.drain()

    async with aio.running(copy(1, session.stdout), copy(2, session.stderr)) as copies:
        await asyncio.gather(*copies)
    return await process.wait()
