"""Shells in jobs: opened here, kept by the holder, and relayed to the attached clients."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, Field

from cosmic.protocol import frames
from cosmic.protocol.errors import Conflict, Disconnected, NotFound, TooMany, Unavailable
from cosmic.protocol.frames import Kind
from cosmic.protocol.states import Status
from cosmicd import aio
from cosmicd.backends.interface.access import Access, Size
from cosmicd.backends.shell import QUICK_SCRIPT_S, Shell
from cosmicd.guest.commands import through_entrypoint
from cosmicd.guest.scripts import script_text
from cosmicd.model.job import Job
from cosmicd.model.observation import Target
from cosmicd.model.shards import running_target
from cosmicd.model.timestamps import timestamp
from cosmicd.store.store import Store
from cosmicd.streams import processes
from cosmicd.streams.holder_client import HolderClient, HolderConnection
from cosmicd.streams.link import Screen, Socket, acknowledged_total, parse

MAX_SHELLS_PER_JOB = 64
_HOLDER_LOST = (
    "Its shells were cut off, because the process that held them was killed. What ran in their "
    "foreground has probably ended: see `ps`."
)

_END_SESSION = script_text("shells/end_session.sh")


class ShellRequest(BaseModel):
    container: str | None = None
    screen: Screen
    client: str = Field(max_length=64)
    """An id that the client chooses, and keeps when it reconnects."""
    offset: int | None = Field(None, ge=0)
    """How many bytes of output the client already has, if it is reconnecting."""
    number: int | None = None
    new: bool = False


class ShellView(BaseModel):
    number: int
    shard: int
    attached: bool
    ended: bool = Field(description="It ended unseen, and its last output is kept for an hour.")
    opened_at: str
    active_at: str


class Shells:
    """Opens, lists, attaches to and ends the shells of jobs."""

    def __init__(
        self, store: Store, access: Access, holder: HolderClient, most_for_a_user: int
    ) -> None:
        self._store = store
        self._changes = store.changes.subscribe()
        self._max_per_user = most_for_a_user
        self._access = access
        self._holder = holder

    async def _held_for(self, job: Job) -> list[dict[str, Any]]:
        """Return the holder's descriptions of the job's shells."""
        held = await self._holder.ask("list", job.id) or []
        # A shell that ended with its job is left out, since the job's state already says so.
        running = job.attempt_number if job.status is Status.RUNNING else None
        return [shell for shell in held if shell["attempt"] == running or not shell["ended"]]

    async def notice_losses(self) -> None:
        """Add a note to the history of each running job whose shells were lost with the holder."""
        for job_id in self._holder.orphaned_jobs():
            if (job := self._store.live.get(job_id)) and job.status is Status.RUNNING:
                self._store.add_to_history(job, _HOLDER_LOST)

    async def follow_changes(self) -> None:
        """Watch the store, and forget the shells of each job that is deleted."""
        while change := await self._changes.get():
            if change.before and change.after is None:
                aio.spawn(self._forget(change.before))

    async def _forget(self, job: Job) -> None:
        """Drop a deleted job's last output, which would also keep the holder running."""
        with suppress(Unavailable):
            if held := await self._holder.ask("list", job.id):
                await self._holder.ask(
                    "forget", job.id, numbers=[shell["number"] for shell in held]
                )

    async def of(self, job: Job) -> list[ShellView]:
        """List a job's shells.

        The list is empty if the holder does not answer, so that the rest of the job can be shown.
        """
        held = []
        with suppress(Unavailable):
            held = await self._held_for(job)
        return [
            ShellView(
                number=shell["number"],
                shard=shell["shard"],
                attached=shell["viewers"] > 0,
                ended=shell["ended"],
                opened_at=timestamp(shell["opened_at"]),
                active_at=timestamp(shell["active_at"]),
            )
            for shell in held
        ]

    async def active_at(self, job: Job) -> float:
        """Return when input or output last passed through any of the job's shells, or 0."""
        return max((shell["active_at"] for shell in await self._held_for(job)), default=0)

    async def kill(self, job: Job, number: int) -> None:
        """End a shell and whatever it started."""
        shell = next(
            (other for other in await self._held_for(job) if other["number"] == number), None
        )
        if shell is None:
            raise _no_such_shell(job, number)
        if not shell["ended"]:
            in_job = Shell.in_job(self._access, running_target(job, str(shell["shard"])))
            await in_job.run(
                "end the shell",
                _END_SESSION,
                str(shell["pid"]),
                check=False,
                within_s=QUICK_SCRIPT_S,
            )
        for _ in range(100):
            await self._holder.ask("forget", job.id, numbers=[number])
            if all(other["number"] != number for other in await self._held_for(job)):
                return
            await asyncio.sleep(0.05)

    async def serve(self, socket: Socket, job: Job, request: ShellRequest) -> int:
        """Attach a client to an existing shell or a new one, and return the shell's exit code."""
        held = await self._attach_existing(job, request)
        is_new, unseen = held is None, []
        if held is None:
            target = running_target(job, request.container)
            others = await self._held_for(job)
            unseen = [
                shell["number"] for shell in others if shell["ended"] and not shell["viewers"]
            ]
            await self._check_shell_limits(job, len(others))
            held = await self.open(job, target, through_entrypoint(job, processes.SHELL), request)
        return await self.view(socket, held, request, is_new, unseen)

    async def _check_shell_limits(self, job: Job, in_job: int) -> None:
        fix = "which is the most. End one: `cosmicac jobs shell JOB --kill N`."
        if in_job >= MAX_SHELLS_PER_JOB:
            raise TooMany(f"{job.name} has {MAX_SHELLS_PER_JOB} shells, {fix}")
        if (await self._holder.ask("count", job.id, owner=job.owner) or 0) >= self._max_per_user:
            raise TooMany(f"You have {self._max_per_user} shells, {fix}")

    async def _attach_existing(self, job: Job, request: ShellRequest) -> HolderConnection | None:
        """Attach to the requested shell. Returns None if a new one should be opened."""
        criteria = request.model_dump(include={"client", "offset", "number"})
        if request.offset is None:
            container = request.container or (None if request.number is None else "0")
            criteria["shard"] = running_target(job, container).shard
            if request.new:
                return None
        held = await self._holder.request_if_running({"do": "attach", "job": job.id, **criteria})
        if held is None and request.offset is not None:
            hint = (
                " What it started may still run: see `ps`." if job.status is Status.RUNNING else ""
            )
            raise NotFound(
                f"The shell ended while you were away. {job.name} is {job.status.lower()}.{hint}"
            )
        if held is None and request.number is not None:
            raise _no_such_shell(job, request.number)
        return held

    async def open(
        self,
        job: Job,
        target: Target,
        argv: Sequence[str],
        request: ShellRequest,
        log: int | None = None,
        log_limit: int | None = None,
    ) -> HolderConnection:
        """Start a command on a terminal, and hand it to the holder."""
        await self.notice_losses()
        connection = self._holder.connect_or_start()
        try:
            terminal = await processes.open_terminal(self._access, target, argv, request.screen)
        except BaseException:
            connection.close()
            raise
        facts = {
            "handle": terminal.handle,
            "pid": terminal.pid,
            "attempt": target.attempt,
            "shard": target.shard,
            "owner": job.owner,
            "log_limit": log_limit,
        }
        adopt = {"do": "adopt", "job": target.job_id, "facts": facts, "client": request.client}
        with terminal.stream:
            descriptors = [terminal.stream.fileno(), *([] if log is None else [log])]
            return await self._holder.request(connection, adopt, descriptors)

    async def view(
        self,
        socket: Socket,
        held: HolderConnection,
        request: ShellRequest,
        is_new: bool,
        unseen: Sequence[int] = (),
    ) -> int:
        """Relay a held shell to a client until it ends, and return its exit code.

        `unseen` has the numbers of the job's shells that ended with no client attached.
        """
        viewing = _ShellRelay(self._access, socket, held, request.screen.size)
        try:
            opened = {key: held.answer[key] for key in ("job", "number", "offset", "input")}
            await socket.send(
                frames.message(Kind.OPEN, {**opened, "new": is_new, "unseen": unseen})
            )
            if not is_new:
                viewing.fit(redraw=request.offset is None)
            return await viewing.relay()
        finally:
            held.close()


def _no_such_shell(job: Job, number: int) -> NotFound:
    return NotFound(
        f"{job.name} has no shell {number}. `cosmicac jobs show {job.name}` lists them."
    )


class _ShellRelay:
    """Relays frames between one client and the holder.

    Frames pass through unchanged: the holder does the flow control, and counts them for resuming.
    """

    def __init__(self, access: Access, socket: Socket, held: HolderConnection, size: Size) -> None:
        self._access = access
        self._socket = socket
        self._held = held
        self._handle: str = held.answer["handle"]
        self._size = size
        self._resizing = asyncio.Lock()
        self._heard_at = time.monotonic()

    async def relay(self) -> int:
        await aio.first(self._send_output(), self._receive_input(), self._raise_on_silence())
        self._held.send(frames.data(Kind.EOF))
        code = None
        with suppress(Unavailable):
            code = await self._access.terminal_exit_code(self._handle)
        if code is None:
            raise Conflict("The shell has ended, and its exit status is not known.")
        return code

    async def _send_output(self) -> None:
        while (frame := await self._held.receive())[0] != Kind.EXIT:
            await self._socket.send(frame)
            if frame[0] == Kind.GAP:
                self.fit(redraw=True)

    async def _receive_input(self) -> None:
        while True:
            frame = await self._socket.receive()
            self._heard_at = time.monotonic()
            if frame[0] in (Kind.STDIN, Kind.EOF):
                self._held.send(frame)
            elif frame[0] == Kind.ACK:
                self._held.send(frames.message(Kind.ACK, acknowledged_total(frame)))
            elif frame[0] == Kind.RESIZE:
                # The resize is awaited, so that the keys that follow it see the new size.
                self._size = parse(frame, Screen).size
                await self._resize(redraw=False)

    async def _raise_on_silence(self) -> None:
        """Raise `Disconnected` once the client has been silent for too long.

        A sleeping laptop closes nothing, so its shell would otherwise seem attached for hours.
        """
        while time.monotonic() - self._heard_at < frames.SILENCE_S:
            await asyncio.sleep(frames.PING_EVERY_S)
        raise Disconnected("The client fell silent.")

    def fit(self, redraw: bool) -> None:
        """Resize the terminal to the client's size, in the background."""
        aio.spawn(self._resize(redraw))

    async def _resize(self, redraw: bool) -> None:
        async with self._resizing:
            if redraw:
                # Full-screen programs paint everything afresh only when the size really changes.
                other = Size(self._size.rows + 1, self._size.columns)
                await self._access.resize_terminal(self._handle, other)
                await asyncio.sleep(0.1)
            await self._access.resize_terminal(self._handle, self._size)
