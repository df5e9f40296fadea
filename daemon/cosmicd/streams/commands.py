"""`jobs exec`: a command's streams, relayed to a client."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Literal

from pydantic import BaseModel

from cosmic.protocol.frames import Kind
from cosmicd import aio
from cosmicd.backends.interface.access import Access, Process
from cosmicd.guest.commands import through_entrypoint
from cosmicd.model.config.fields import Text
from cosmicd.model.job import Job
from cosmicd.model.observation import Target
from cosmicd.model.shards import running_target
from cosmicd.streams import processes
from cosmicd.streams.backlog import Backlog
from cosmicd.streams.link import Link, Screen, SignalRequest, parse


class ExecRequest(BaseModel):
    container: str | None = None
    command: list[Text] = []
    """The command to run. If empty, the job's shell reads commands from stdin."""
    screen: Screen | None = None


async def pump(link: Link, process: Process, output: Link | Backlog | None = None) -> int:
    """Relay until the command has ended and all its output is sent. Returns its exit code."""

    async def feed() -> None:
        while data := await link.read():
            await process.write(data)
        process.close_stdin()

    async def drain(stream: Literal[1, 2]) -> None:
        while data := await process.read(stream):
            await (output or link).write(Kind(stream), data)

    async with aio.running(feed(), drain(1), drain(2)) as (_, *drains):
        await asyncio.gather(*drains)
    return await process.wait()


def controls(
    access: Access, target: Target, process: Process
) -> Callable[[bytes], Awaitable[None]]:
    """Return a handler that applies the client's signal and resize frames to a process."""

    async def on_control(frame: bytes) -> None:
        if frame[0] == Kind.SIGNAL:
            name = parse(frame, SignalRequest).name
            await processes.signal_group(access, target, process.pid, name)
        elif isinstance(process, processes.TerminalProcess):
            await process.resize(parse(frame, Screen).size)

    return on_control


async def serve_exec(link: Link, access: Access, job: Job, request: ExecRequest) -> int:
    target = running_target(job, request.container)
    argv = through_entrypoint(job, request.command or processes.SHELL)
    process = await processes.start_process(access, target, argv, request.screen)
    try:
        await link.tell(Kind.OPEN, {})
        listening = link.listen(controls(access, target, process))
        code: int = await aio.first(pump(link, process), listening)
    finally:
        process.close()
    return code
