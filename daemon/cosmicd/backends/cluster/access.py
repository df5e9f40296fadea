"""Reaching into a cluster's containers, through programs that run beside the daemon."""

from pathlib import Path

from cosmicd.backends.cluster.listeners import listen_in
from cosmicd.backends.host.local_terminals import LocalTerminals
from cosmicd.backends.interface.access import Access, Activity, Listening, Size
from cosmicd.backends.interface.launch import Allocation
from cosmicd.backends.usage_line import ASK_GPUS, TICKS_PER_S
from cosmicd.guest.scripts import script_text
from cosmicd.model.observation import Target

PROBE = ASK_GPUS + script_text("usage/probe.sh")


def activity_from(line: bytes, allocation: Allocation) -> Activity | None:
    """Parse a line that probe.sh printed. A GPU load that cannot be read counts as busy."""
    match line.split():
        case [b"probed", ticks, *loads] if ticks.isdigit() and len(ticks) < 20:
            idle = bool(loads) and set(loads) == {b"0"}
            return Activity(int(ticks) / TICKS_PER_S, bool(allocation.gpu_count) and not idle)
    return None


class ClusterAccess(Access):
    """Base class for access to a cluster's jobs, with terminals on the daemon's machine."""

    def __init__(self, state: Path) -> None:
        self._terminals = LocalTerminals(state / "terminals")

    async def resize_terminal(self, handle: str, size: Size) -> None:
        self._terminals.resize(handle, size)

    async def terminal_exit_code(self, handle: str) -> int | None:
        return self._terminals.exit_code(handle)

    async def listen(self, target: Target, port: int | None) -> Listening:
        if port is None:
            return await listen_in(self, target, "agent", "Could not forward your agent")
        failure = f"Could not listen on port {port} in the job"
        return await listen_in(self, target, str(port), failure)
