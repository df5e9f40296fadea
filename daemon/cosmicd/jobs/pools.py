"""Named sets of resources: those that follow from the inventory, and daemon.toml's."""

from collections import Counter
from collections.abc import Iterable, Mapping

from pydantic import BaseModel, Field

from cosmicd.backends import gpu_types
from cosmicd.backends.interface import Node
from cosmicd.jobs.capacity import Capacity, Cards
from cosmicd.jobs.config import Resources
from cosmicd.store.records import Job, Needs


class PoolView(BaseModel):
    name: str
    gpu_type: str | None
    gpu_count: int
    cpus: float | None
    memory: int | None
    free: int | None = Field(description="How many such jobs could start now; null for any number.")
    total: int | None = Field(description="How many fit on the empty machine.")


def pools(node: Node, configured: Mapping[str, Resources]) -> dict[str, Needs]:
    found = dict.fromkeys(("cpu", *node.pools), Needs())
    for kind, alike in gpu_types.by_type(node.gpus).items():
        # Older drivers show a process one slice, however many it is given.
        most = 1 if alike[0].profile else max(Counter(gpu.host for gpu in alike).values())
        for count in sorted({2**power for power in range(most.bit_length())} | {most}):
            found[f"{'-'.join(kind.lower().split())}-{count}"] = Needs(count, kind)
    return found | {name: each.applied_to(Needs()) for name, each in configured.items()}


def _times_it_fits(needs: Needs, room: Capacity, node: Node) -> int | None:
    if node.is_cluster:
        by_host = Counter(gpu.host for gpu in room.matching(needs)).values()
        return sum(count // needs.gpu_count for count in by_host) if needs.gpu_count else None
    amounts = [
        (room.count(needs), needs.gpu_count),
        (room.millicores, round(needs.cpus * 1000)),
        (room.memory, needs.memory),
    ]
    return min((max(0, have) // need for have, need in amounts if need), default=None)


def pool_views(
    node: Node, configured: Mapping[str, Resources], jobs: Iterable[Job]
) -> list[PoolView]:
    cards = Cards(node)
    free = cards.free(job for job in jobs if job.open_attempt)
    return [
        PoolView(
            name=name,
            gpu_type=needs.gpu_type,
            gpu_count=needs.gpu_count,
            cpus=needs.cpus or None,
            memory=needs.memory or None,
            free=_times_it_fits(needs, free, node),
            total=_times_it_fits(needs, cards.all, node),
        )
        for name, needs in pools(node, configured).items()
    ]
