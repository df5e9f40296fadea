"""A job over its share is ended only when a neighbour would go short."""

from collections import Counter
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from cosmic.protocol.states import Status
from cosmicd.model.node import Gpu, Node
from cosmicd.model.transitions import lifecycle
from cosmicd.monitors.share_guard import ShareGuard
from cosmicd.settings import SharingSettings
from placing import Machine

GIB = 1 << 30


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("used", "ended"),
    [
        ({"a": 24}, []),
        ({"a": 12.4, "b": 0}, []),
        ({"a": 12.6, "b": 0}, ["a"]),
        ({"a": 12, "b": 12}, []),
        ({"a": 11.4, "b": 12.6}, ["b"]),
    ],
)
async def test_ten_gib_each_of_a_card_of_24(used, ended, monkeypatch):
    monkeypatch.setattr("cosmicd.streams.processes.warn_terminals", AsyncMock())
    machine = Machine(Node(8, 64 * GIB, (Gpu("GPU-0", "H100", 0, memory=24 * GIB),)))
    for name in used:
        machine.submit(name, 1, share=10 * GIB)
    machine.decide()
    live = {name: lifecycle.started(job, 1) for name, job in machine.jobs.items()}
    store = SimpleNamespace(live=live, outbox=Mock(), save=lambda job: live.update({job.id: job}))
    sampler = SimpleNamespace(
        own_gpu_memory=lambda job: Counter({"GPU-0": int(used[job.id] * GIB)})
    )
    settings = SharingSettings().model_copy(update={"patience": 0})
    guard = ShareGuard(store, None, sampler, Mock(), settings)
    await guard.poll()
    await guard.poll()
    assert [name for name, job in live.items() if job.status is Status.STOPPING] == ended
