"""Reaching into Slurm jobs, through job steps."""

import asyncio
import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from cosmic.protocol.errors import Conflict, CosmicError
from cosmicd import aio
from cosmicd.backends.cluster.access import PROBE, ClusterAccess, activity_from
from cosmicd.backends.host import local_terminals
from cosmicd.backends.host.layout import Layout
from cosmicd.backends.interface.access import Activity, Process, Size, Terminal, Usage
from cosmicd.backends.interface.launch import Allocation
from cosmicd.backends.shell import SCRIPT_S
from cosmicd.backends.slurm.access.steps import Step, StepProcess
from cosmicd.backends.slurm.attempts import Attempts
from cosmicd.guest.scripts import script_text
from cosmicd.model.observation import Target

_HAS_PORT = script_text("slurm/has_port.sh")


class SlurmAccess(ClusterAccess):
    def __init__(self, state: Path, layout: Layout, attempts: Attempts) -> None:
        super().__init__(state)
        self._layout = layout
        self._attempts = attempts

    def _step(self, target: Target) -> Step:
        events = self._attempts.events(target)
        if not (events.node and events.began) or events.ended:
            raise Conflict("The job's container is not running.")
        slurm_id = self._attempts.noted(target, "slurm-id")
        return Step(slurm_id, events.node, self._layout.control(target))

    async def exec(self, target: Target, argv: Sequence[str], as_root: bool = False) -> Process:
        return await StepProcess.start(self._step(target), argv)

    async def run_into_file(
        self, target: Target, script: str, stdin: bytes, stdout: Path, most_bytes: int
    ) -> int:
        """Run a script in the job as a `RootShell` does, and return its exit code."""
        running = self._step(target).run_into_file(script, stdin, stdout, most_bytes)
        return await aio.within(SCRIPT_S, "Reading a job's files", running)

    async def open_terminal(self, target: Target, argv: Sequence[str], size: Size) -> Terminal:
        program = self._step(target).terminal(local_terminals.entering(argv, size))
        return await self._terminals.open(program, size, raw=False)

    async def dial(self, target: Target, host: str, port: int) -> socket.socket:
        return await self._step(target).dial(host, port, self._attempts.events(target).network_pid)

    async def has_port(self, target: Target, port: int) -> bool:
        check = await self._step(target).spawn(["/bin/sh", "-c", _HAS_PORT, "-", f"{port:04X}"])
        return b"yes" in (await check.communicate(b""))[0]

    async def activity(self, target: Target, allocation: Allocation) -> Activity | None:
        with suppress(CosmicError):
            probe = await self._step(target).spawn(["/bin/sh", "-c", f"{PROBE}probe"])
            return activity_from((await probe.communicate(b""))[0], allocation)
        return None

    async def usage(self, targets: Mapping[Target, Sequence[str]]) -> dict[Target, Usage]:
        """Read the samples that shard.sh takes.

        A job step for each sample would soon exceed Slurm's limit on steps.
        """
        samples = await asyncio.to_thread(
            lambda: {target: self._attempts.usage(target) for target in targets}
        )
        return {target: usage for target, usage in samples.items() if usage}
