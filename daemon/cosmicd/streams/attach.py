"""`cosmicac run`: a batch job's command, started with a client's streams attached.

The launcher of such a job waits for this, and runs the command unattached if nobody comes.
"""

import os

from cosmic.protocol.errors import Conflict
from cosmic.protocol.frames import Kind
from cosmicd import aio
from cosmicd.backends.interface import Backend
from cosmicd.backends.interface.access import Process
from cosmicd.backends.shell import script_in_job
from cosmicd.guest.commands import command_of
from cosmicd.guest.scripts import script_text
from cosmicd.model.job import Job
from cosmicd.model.observation import Target
from cosmicd.streams.backlog import Backlog
from cosmicd.streams.commands import controls, pump
from cosmicd.streams.link import Link, Socket
from cosmicd.streams.shells import ShellRequest, Shells

_ATTACH = script_text("runtime/attach.sh")


def _argv(job: Job, streams: str) -> list[str]:
    if not job.spec.attached:
        raise Conflict(f"{job.name} does not wait for a client. Use `cosmicac jobs logs -f`.")
    return script_in_job(_ATTACH, streams, *command_of(job)[0])


async def attach_pipes(link: Link, backend: Backend, job: Job, target: Target) -> int:
    """Start the job's command on pipes, relay them to the client, and return its exit code.

    If the client disconnects, stdin is closed. The command runs on, and its output is still logged.
    """
    process = await backend.access.exec(target, _argv(job, "pipes"))
    try:
        process.detach()
        await link.tell(Kind.OPEN, {})
        listening = link.listen(controls(backend.access, target, process))
        code: int = await aio.first(_pump_with_backlog(link, process, job), listening)
    finally:
        process.close()
    return code


async def _pump_with_backlog(link: Link, process: Process, job: Job) -> int:
    """Relay the command's streams through a `Backlog`, so that a silent client cannot block it."""
    backlog = Backlog(link, f"`cosmicac jobs logs {job.name}` has it.")

    async def relay() -> int:
        code = await pump(link, process, backlog)
        await backlog.finish()
        return code

    code: int = await aio.first(relay(), backlog.deliver())
    return code


async def attach_terminal(
    socket: Socket,
    backend: Backend,
    shells: Shells,
    job: Job,
    target: Target,
    request: ShellRequest,
    log_limit: int,
) -> int:
    """Start the job's command on a terminal, relay it to the client, and return its exit code.

    The holder keeps the command like any shell, and writes its log.
    """
    log = backend.storage.log(target).open_to_append()
    try:
        held = await shells.open(job, target, _argv(job, "terminal"), request, log, log_limit)
    finally:
        os.close(log)
    return await shells.view(socket, held, request, is_new=True)
