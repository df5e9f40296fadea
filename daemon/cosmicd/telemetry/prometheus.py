"""The machine's state, for Prometheus."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from cosmic.protocol.states import Status
from cosmicd.model.gpu_types import short_type
from cosmicd.model.node import Node
from cosmicd.scheduler.capacity import holders
from cosmicd.store.store import Store


class _Snapshot(Collector):
    def __init__(self, store: Store, node: Node, others: Iterable[Metric]) -> None:
        self._others = others
        self._store = store
        self._node = node

    def collect(self) -> Iterator[Metric]:
        jobs = GaugeMetricFamily("cosmicac_jobs", "Unfinished jobs.", labels=["user", "status"])
        counts = Counter((job.owner, job.status) for job in self._store.live.values())
        for (user, status), count in counts.items():
            if status not in (Status.STOPPED, Status.SUCCEEDED, Status.FAILED):
                jobs.add_metric([user, status.lower()], count)
        yield jobs
        used = CounterMetricFamily(
            "cosmicac_gpu_seconds", "GPU time used.", labels=["user", "type"]
        )
        for (user, kind), seconds in self._store.usage.gpu_seconds(time.time()).items():
            used.add_metric([user, kind or "unknown"], seconds)
        yield used
        yield from self._gpus()
        yield from self._others
        if self._node.free_disk is not None:
            yield GaugeMetricFamily(
                "cosmicac_disk_free_bytes", "Room for jobs.", self._node.free_disk
            )

    def _gpus(self) -> Iterator[Metric]:
        held = holders(self._node, self._store.live.values())
        gpus = self._node.gpus
        series: list[tuple[str, str, list[int | None]]] = [
            ("held", "1 while a job holds it.", [gpu.uuid in held for gpu in gpus]),
            ("drained", "1 while it is drained.", [gpu.drained for gpu in gpus]),
            ("faulty", "1 while it is drained for a fault.", [bool(gpu.fault) for gpu in gpus]),
            ("throttled", "1 while it is slowed.", [bool(gpu.health.throttled_by) for gpu in gpus]),
            ("temperature_celsius", "The card's.", [gpu.health.temperature_c for gpu in gpus]),
            ("power_watts", "The card's draw.", [gpu.health.power_w for gpu in gpus]),
            ("load_percent", "Absent where unreadable.", [gpu.load_percent for gpu in gpus]),
            ("memory_used_bytes", "Memory in use.", [gpu.memory_used for gpu in gpus]),
            ("memory_bytes", "Memory in all.", [gpu.memory for gpu in gpus]),
        ]
        for name, meaning, values in series:
            family = GaugeMetricFamily(f"cosmicac_gpu_{name}", meaning, labels=["uuid", "type"])
            for gpu, value in zip(gpus, values, strict=True):
                if value is not None:
                    family.add_metric([gpu.uuid, short_type(gpu)], value)
            yield family


def exposition(store: Store, node: Node, others: Iterable[Metric] = ()) -> bytes:
    """Return the machine's metrics and any `others`, in Prometheus's text format."""
    registry = CollectorRegistry()
    registry.register(_Snapshot(store, node, others))
    return generate_latest(registry)
