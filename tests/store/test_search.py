"""Searching and paging, in the real store."""

import asyncio

from cosmic.protocol.states import Status
from memory_backend import MemoryEngine
from simulation import Simulation, simulate


def test_sweeps_fold_unless_text_is_sought_and_a_page_past_the_end_is_the_first(tmp_path):
    async def story():
        sim = Simulation(tmp_path, MemoryEngine())
        old = await sim.create("exit 0", name="old_one", image="python:3.12")
        await sim.until_settled(old)
        await asyncio.sleep(1)
        await sim.create("exit {n}", name="fit", sweep={"n": "1..12"})

        def names(text="", statuses=(), offset=0, limit=50, owner=None):
            total, at, found = sim.store.search.page(owner, text, statuses, offset, limit)
            return (
                total,
                at,
                [sim.store.get(e).name if isinstance(e, str) else e.counts for e in found],
            )

        assert names() == (2, 0, [{"QUEUED": 12}, "old_one"])
        assert names(offset=1, limit=1) == (2, 1, ["old_one"])
        assert names(offset=2) == names()
        assert names("FIT.1", limit=2) == (4, 0, ["fit.12", "fit.11"])
        for text in ("_", "python:3", old.id[2:8]):
            assert names(text) == (1, 0, ["old_one"])
        assert names(statuses=[Status.SUCCEEDED]) == (1, 0, ["old_one"])
        assert names("%") == names(owner="ada", offset=5) == (0, 0, [])

    simulate(story())
