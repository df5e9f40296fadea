"""Entering a running job. It is always through srun, so Slurm itself keeps other users out."""

import asyncio
import os
import secrets
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from cosmic.protocol.errors import Conflict, CosmicError
from cosmic.protocol.frames import CHUNK
from cosmicd import aio
from cosmicd.backends.slurm import commands
from cosmicd.backends.slurm.access.processes import LocalProcess, spawn
from cosmicd.guest.commands import hang_up_command
from cosmicd.guest.scripts import script_text

_PIPE = asyncio.subprocess.PIPE
_TRIES = 3
_ENTER = script_text("slurm/exec.sh")
_WITH_RESULT = '"$@"; read -r code 2>/dev/null <"$0" || kill -KILL $$; rm "$0"; exit "$code"'
# exec.sh's first line is for us. A file that could not be written whole is removed.
_INTO_FILE = (
    'most=$1; shift; "$@" | { read -r id; echo "$id"; head -c "$most" >"$0" || rm -f "$0"; }'
)
_RELAY = """
import os, socket, sys, threading
try:
    link = socket.create_connection((sys.argv[1], int(sys.argv[2])), timeout=15)
except OSError as error:
    sys.exit(str(error.strerror or error))
link.settimeout(None)
link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
def inward():
    while data := os.read(0, 65536):
        link.sendall(data)
    link.shutdown(socket.SHUT_WR)
threading.Thread(target=inward, daemon=True).start()
with open(1, "wb") as out:
    data = b"+"
    while data:
        out.write(data)
        out.flush()
        data = link.recv(65536)
"""


class Step:
    """Runs commands in one shard of a running job, each as a Slurm job step."""

    def __init__(self, slurm_id: str, node: str, control: Path) -> None:
        where = [f"--jobid={slurm_id}", f"--nodelist={node}", "--nodes=1", "--ntasks=1"]
        self._srun = ["srun", *where, "--overlap", "--chdir=/", "--quiet"]
        self._control = control

    def _entering(
        self, option: str, streams: str, argv: Sequence[str], wrapper: Sequence[str] = ()
    ) -> list[str]:
        """Return the command line that runs `argv` in the container, through srun."""
        result = str(self._control / f"exit-{secrets.token_hex(8)}")
        enter = [*wrapper, "bash", str(self._control / "enter.sh"), result, streams]
        return ["/bin/sh", "-c", _WITH_RESULT, result, *self._srun, option, *enter, *argv]

    def terminal(self, argv: Sequence[str]) -> list[str]:
        """Return the command line that runs `argv` in the container, on a terminal."""
        unset = (f"--unset={name}" for name in os.environ.keys() - commands.environment().keys())
        return ["env", *unset, *self._entering("--pty", "terminal", argv)]

    async def spawn(
        self, argv: Sequence[str], wrapper: Sequence[str] = ()
    ) -> asyncio.subprocess.Process:
        """Start `argv` in the container. `wrapper` runs around it, outside the container."""
        return await spawn(self._entering("--unbuffered", "pipes", argv, wrapper))

    async def run_into_file(self, script: str, stdin: bytes, stdout: Path, most_bytes: int) -> int:
        """Run a script as a `RootShell` does, and return its exit code.

        The node writes the file itself, because srun forwards output line by line.
        """
        wrapper = ["/bin/sh", "-c", _INTO_FILE, str(stdout), str(most_bytes + 1)]
        with closing(await StepProcess.start(self, ["/bin/sh", "-c", script], wrapper)) as process:
            await process.write(stdin)
            process.close_stdin()
            exit_code = await process.wait()
        return exit_code if stdout.exists() and stdout.stat().st_size <= most_bytes else 2

    async def dial(self, host: str, port: int, network_pid: int | None) -> socket.socket:
        """Return a socket connected to `host` and `port`, as the job sees them.

        The relay runs outside the container, whose image may have no Python. It uses the node's
        network, or that of the process `network_pid`.
        """
        ours, theirs = socket.socketpair()
        relay = [sys.executable, "-ISc", _RELAY, host, str(port)]
        if network_pid:
            namespaces = ["--user", "--net", "--preserve-credentials"]
            relay = ["nsenter", f"--target={network_pid}", *namespaces, *relay]
        with theirs:
            srun = subprocess.Popen(
                [*self._srun, "--unbuffered", *relay],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=_PIPE,
                env=commands.environment(),
            )
        ending = aio.spawn(asyncio.to_thread(srun.communicate))
        ours.setblocking(False)
        try:
            if await asyncio.get_running_loop().sock_recv(ours, 1) == b"+":
                return ours
            cause = commands.in_plain_words((await ending)[1]).partition(";")[0]
            raise Conflict(f"Could not connect to {host}:{port} in the job: {cause}.")
        except BaseException:
            ours.close()
            raise


class StepProcess(LocalProcess):
    """A command in a job, run through a local srun."""

    def __init__(self, step: Step, srun: asyncio.subprocess.Process) -> None:
        super().__init__(srun)
        self._step = step
        self._hangs_up = False

    @classmethod
    async def start(
        cls, step: Step, argv: Sequence[str], wrapper: Sequence[str] = ()
    ) -> "StepProcess":
        """Start a command in the job, and retry if its step ends silently.

        That can happen on a busy node. The command has not begun then, so a retry is safe.
        """
        for _ in range(_TRIES):
            command = ["/bin/sh", "-c", _ENTER, "cosmicac", *argv]
            process = cls(step, await step.spawn(command, wrapper))
            with ExitStack() as unless_begun:
                unless_begun.callback(process.close)
                if await process._begin():
                    unless_begun.pop_all()
                    return process
                if cause := commands.in_plain_words(await process._output[2].read(CHUNK)):
                    raise Conflict(f"Could not enter the job: {cause}.")
        raise Conflict("Could not enter the job: it has ended.")

    async def _begin(self) -> bool:
        """Read the pid that exec.sh prints, and let the command begin. Return whether it did."""
        line = b""
        while len(line) < 10 and (byte := await self._output[1].read(1)) not in b"\n":
            line += byte
        if not (line.isdigit() and len(line) < 10):
            self.close_stdin()
            return False
        self.pid, self._hangs_up = int(line), True
        await self.write(b"\n")
        return True

    def detach(self) -> None:
        self._hangs_up = False

    async def _hang_up(self) -> None:
        with suppress(CosmicError, OSError):
            if self._hangs_up:
                argv = hang_up_command(self.pid, at_once=True)
                await (await self._step.spawn(argv)).communicate()
