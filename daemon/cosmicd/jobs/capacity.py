"""Amounts of a machine: particular GPUs, cores and memory."""

from collections.abc import Iterable
from dataclasses import dataclass

from cosmicd.backends.gpu_types import matches
from cosmicd.backends.interface import Gpu, Node
from cosmicd.store.records import Job, Needs


def holders(node: Node, jobs: Iterable[Job]) -> dict[str, Job]:
    """By UUID."""
    running = {job.id: job for job in jobs if job.open_attempt}
    given = {gpu.uuid: running[gpu.job_id] for gpu in node.gpus if gpu.job_id in running}
    return given | {
        uuid: job for job in running.values() if job.attempt for uuid in job.attempt.gpus
    }


@dataclass(frozen=True)
class Capacity:
    gpus: frozenset[Gpu] = frozenset()
    millicores: int = 0
    memory: int = 0

    @staticmethod
    def of(node: Node) -> "Capacity":
        return Capacity(frozenset(node.gpus), round(node.cpus * 1000), node.memory)

    @staticmethod
    def held_by(job: Job, node: Node) -> "Capacity":
        uuids = job.attempt.gpus if job.attempt else ()
        gpus = frozenset(gpu for gpu in node.gpus if gpu.uuid in uuids and not gpu.drained)
        return Capacity(gpus, round(job.spec.total.cpus * 1000), job.spec.total.memory)

    @staticmethod
    def free_on(node: Node, running: Iterable[Job]) -> "Capacity":
        free = Capacity.of(node) - Capacity(
            frozenset(gpu for gpu in node.gpus if gpu.outsider or gpu.drained or gpu.job_id)
        )
        for job in running:
            free -= Capacity.held_by(job, node)
        return free

    def __add__(self, other: "Capacity") -> "Capacity":
        return Capacity(
            self.gpus | other.gpus, self.millicores + other.millicores, self.memory + other.memory
        )

    def __sub__(self, other: "Capacity") -> "Capacity":
        return Capacity(
            self.gpus - other.gpus, self.millicores - other.millicores, self.memory - other.memory
        )

    def matching(self, needs: Needs) -> list[Gpu]:
        found = (gpu for gpu in self.gpus if matches(needs.gpu_type, gpu))
        return sorted(found, key=lambda gpu: (gpu.index, gpu.uuid))

    def share_for(self, needs: Needs) -> "Capacity":
        """As much of what is needed as there is here."""
        return Capacity(
            frozenset(self.matching(needs)[: needs.gpu_count] if needs.gpu_count else ()),
            max(0, min(self.millicores, round(needs.cpus * 1000))),
            max(0, min(self.memory, needs.memory)),
        )

    def fits(self, needs: Needs) -> bool:
        return (
            round(needs.cpus * 1000) <= max(0, self.millicores)
            and needs.memory <= max(0, self.memory)
            and (not needs.gpu_count or len(self.matching(needs)) >= needs.gpu_count)
        )
