"""What the back ends that leave placing to a cluster's scheduler have in common."""

import time
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path

from cosmic.errors import Invalid
from cosmicd.backends.interface import (
    Activity,
    Backend,
    DiskUsage,
    Feature,
    Image,
    Launch,
    Observation,
    Size,
    Snapshots,
    Target,
)
from cosmicd.backends.local_terminals import LocalTerminals

PROBE = (Path(__file__).parent / "probe.sh").read_text()
_TICKS_PER_S = 100


def activity_from(line: bytes, launch: Launch) -> Activity | None:
    """From what probe.sh printed. A load that cannot be read counts as busy."""
    match line.split():
        case [b"probed", ticks, *loads] if ticks.isdigit() and len(ticks) < 20:
            idle = bool(loads) and set(loads) == {b"0"}
            return Activity(int(ticks) / _TICKS_PER_S, bool(launch.gpu_count) and not idle)
    return None


class ClusterBackend(Backend):
    def __init__(self, state: Path) -> None:
        self._terminals = LocalTerminals(state / "terminals")
        self._later: dict[str, tuple[float, Observation]] = {}

    def _put_off(self, target: Target, seconds: float, why: Observation | None) -> None:
        """Report an attempt that could not be submitted as pending, until its next try."""
        self._later.pop(target.job_id, None)
        if why:
            self._later[target.job_id] = time.monotonic() + seconds, why

    @abstractmethod
    async def _observe(self, targets: Sequence[Target]) -> dict[Target, Observation]: ...

    async def observe(self, targets: Sequence[Target]) -> dict[Target, Observation]:
        self._later = {job: each for job, each in self._later.items() if each[0] > time.monotonic()}
        later = {
            each: self._later[each.job_id][1] for each in targets if each.job_id in self._later
        }
        return later | await self._observe([each for each in targets if each not in later])

    def snapshots(self) -> Snapshots:
        raise Invalid(self.lacks[Feature.SNAPSHOTS])

    async def disk_usage(self) -> DiskUsage:
        raise Invalid(self.lacks[Feature.DISK_REPORT])

    async def images(self, owner: str) -> list[Image]:
        return []

    async def resize_terminal(self, handle: str, size: Size) -> None:
        self._terminals.resize(handle, size)

    async def terminal_exit_code(self, handle: str) -> int | None:
        return self._terminals.exit_code(handle)
