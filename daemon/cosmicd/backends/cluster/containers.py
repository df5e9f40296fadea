"""The part of `Containers` that Kubernetes and Slurm share."""

import time
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from cosmicd.backends.cluster.relays import Relays
from cosmicd.backends.cluster.stacks import Stacks
from cosmicd.backends.interface.containers import Containers
from cosmicd.backends.interface.launch import Launch
from cosmicd.model.observation import Observation, Phase, Target


def installing_on(node: str) -> Observation:
    """Return the observation of a job that is installing its requirements on `node`."""
    message = f"Installing its requirements on {node}: `cosmicac jobs logs -f` has what pip says"
    return Observation(Phase.PENDING, message=message)


class ClusterContainers(Containers):
    """Base class that applies each job's stack to its launches, and manages its relays."""

    def __init__(self, stacks: Stacks, relays: Relays) -> None:
        self._stacks = stacks
        self._relays = relays
        self._postponed: dict[str, tuple[float, Observation]] = {}
        """Postponed attempts by job id: when to try again, and what to report until then."""

    def _put_off(self, target: Target, seconds: float, why: Observation | None) -> None:
        """Report an attempt that could not be submitted as `why` for the next `seconds`.

        A `why` of None cancels the postponement.
        """
        self._postponed.pop(target.job_id, None)
        if why:
            self._postponed[target.job_id] = time.monotonic() + seconds, why

    @abstractmethod
    async def _plan(self, launches: Sequence[Launch]) -> dict[str, Any]: ...

    @abstractmethod
    async def _start(self, launches: Sequence[Launch]) -> None: ...

    @abstractmethod
    async def _release(self, targets: Sequence[Target], keep_disk: bool) -> None: ...

    @abstractmethod
    async def _remove(self, job_id: str) -> None: ...

    @abstractmethod
    async def _observe(self, targets: Sequence[Target]) -> dict[Target, Observation]: ...

    async def observe(self, targets: Sequence[Target]) -> dict[Target, Observation]:
        self._postponed = {
            job: entry for job, entry in self._postponed.items() if entry[0] > time.monotonic()
        }
        postponed = {
            target: self._postponed[target.job_id][1]
            for target in targets
            if target.job_id in self._postponed
        }
        observations = await self._observe(
            [target for target in targets if target not in postponed]
        )
        self._relays.keep_for(observations)
        return postponed | observations

    async def plan(self, launches: Sequence[Launch]) -> dict[str, Any]:
        return await self._plan([self._stacks.applied_to(launch) for launch in launches])

    async def start(self, launches: Sequence[Launch]) -> bool:
        await self._start([self._stacks.applied_to(launch) for launch in launches])
        return False

    async def release(self, targets: Sequence[Target], keep_disk: bool) -> None:
        self._relays.forget(targets[0].job_id)
        await self._release(targets, keep_disk)

    async def remove(self, job_id: str, was_prepared: bool = True) -> None:
        await self._remove(job_id)
        await self._stacks.drop_job(job_id)
