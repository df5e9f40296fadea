"""Placement strategies: the daemon places jobs on one machine, and a cluster places its own."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from cosmicd.model.accounts import Quota
from cosmicd.model.job import Job
from cosmicd.model.node import Node
from cosmicd.model.spec import Needs, Spec
from cosmicd.scheduler import fit
from cosmicd.scheduler.capacity import Capacity
from cosmicd.scheduler.cluster_evictions import ClusterEvictions
from cosmicd.scheduler.placement import Decision, Start, Wait, place, rank
from cosmicd.scheduler.quotas import QuotaLedger


class Strategy(ABC):
    """A way of placing jobs. One is chosen at start-up, to suit the back end."""

    @abstractmethod
    def fitted(self, spec: Spec, node: Node) -> Spec:
        """Return `spec` with `gpu_fraction` set. Raise `Invalid` if it could never run here."""

    @abstractmethod
    def decide(
        self, queue: Sequence[Job], node: Node, running: Sequence[Job], quotas: Mapping[str, Quota]
    ) -> list[Decision]:
        """Say which queued jobs start, which running ones make room, and why the rest wait."""

    @abstractmethod
    def count_fitting(self, needs: Needs, room: Capacity) -> int | None:
        """Return how many jobs with these needs fit in `room` at once, or None for any number."""


class LocalPlacement(Strategy):
    def fitted(self, spec: Spec, node: Node) -> Spec:
        fit.check_gpus(spec, node, "this machine")
        fit.check_cpus_and_memory(spec.total, node, fit.request_phrase(spec), "this machine")
        return replace(spec, gpu_fraction=fit.local_fraction(spec, node))

    def decide(
        self, queue: Sequence[Job], node: Node, running: Sequence[Job], quotas: Mapping[str, Quota]
    ) -> list[Decision]:
        return place(queue, node, running, quotas)

    def count_fitting(self, needs: Needs, room: Capacity) -> int | None:
        kinds = (replace(needs, gpu_type=kind.types) for kind in needs.gpu_filter.alternatives())
        usable = {room.fitting(kind) for kind in kinds}
        cards = sum(bits.bit_count() - bits.bit_count() % (needs.gpu_count or 1) for bits in usable)
        if needs.gpu_memory:
            margin = room.cards.sharing.margin
            sizes = room.room_for_shares(needs.gpu_filter, needs.sharer)
            cards = sum(
                max(0, size + margin) // (needs.gpu_memory + margin) for size in sizes.values()
            )
        amounts = [
            (cards, needs.gpu_count),
            (room.millicores, round(needs.cpus * 1000)),
            (room.memory, needs.memory),
        ]
        return min((max(0, have) // need for have, need in amounts if need), default=None)


class ClusterPlacement(Strategy):
    """Placement on a cluster, which picks each shard's machine.

    The daemon only checks quotas, and on Kubernetes may ask one of its jobs to make room.
    """

    def __init__(self) -> None:
        self._evictions = ClusterEvictions()

    def fitted(self, spec: Spec, node: Node) -> Spec:
        if not spec.needs.gpu_memory:
            fit.check_gpus(spec, node, "the cluster")
        fit.check_cpus_and_memory(spec.needs, node, "the job asks", "the cluster's largest machine")
        return replace(spec, gpu_fraction=fit.cluster_fraction(spec.needs, node))

    def decide(
        self, queue: Sequence[Job], node: Node, running: Sequence[Job], quotas: Mapping[str, Quota]
    ) -> list[Decision]:
        # A job that the cluster keeps waiting counts too, since it can start at any moment.
        ledger = QuotaLedger(quotas, running, node.cpus)
        decisions: list[Decision] = []
        position = 0
        for job in sorted(queue, key=rank):
            if why := ledger.refusal(job):
                position += 1
                decisions.append(Wait(job, position, *why))
            else:
                ledger.add(job)
                decisions.append(Start(job, ()))
        if node.queues_by_priority:
            decisions += self._evictions.decide(node, running)
        return decisions

    def count_fitting(self, needs: Needs, room: Capacity) -> int | None:
        if needs.gpu_memory:
            return None
        by_host = Counter(gpu.host for gpu in room.matching(needs)).values()
        return sum(count // needs.gpu_count for count in by_host) if needs.gpu_count else None
