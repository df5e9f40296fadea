"""Sweeps, and jobs that wait for others, in simulated time."""

import asyncio
import time
from unittest import mock

import pytest

from cosmic.protocol.errors import Conflict, Invalid, TooMany
from cosmicd.api.schemas.jobs import job_view
from cosmicd.model.accounts import LOCAL
from cosmicd.model.observation import Target
from memory_backend import MemoryEngine
from simulation import Simulation, simulate


@pytest.fixture(params=[False, True], ids=["we place", "a cluster places"])
def play(request, tmp_path):
    async def told(story):
        await story(Simulation(tmp_path, MemoryEngine(), places_jobs=request.param))

    return lambda story: simulate(told(story))


@pytest.mark.parametrize(
    ("limit", "most"), [({"max_parallel": 3}, 3), ({}, 8), ({"cpus": 0.5}, 12)]
)
def test_a_sweep_keeps_to_its_limit_across_a_restart(play, limit, most):
    async def story(sim):
        at_once = []
        sim.engine.on_start = lambda target: at_once.append(len(sim.engine.running()) + 1)
        await sim.create("sleep {s}", name="grid", sweep={"s": "5..16"}, **limit)
        await asyncio.sleep(2)
        await sim.crash()
        runs = [await sim.until_settled(each) for each in sim.store.in_sweep(LOCAL, "grid")]
        assert max(at_once) == most and len(at_once) == 12
        assert [(each.name, each.status) for each in runs] == [
            (f"grid.{n}", "SUCCEEDED") for n in range(1, 13)
        ]

    play(story)


def test_a_sweep_is_made_whole_or_not_at_all(play):
    async def story(sim):
        with pytest.raises(TooMany, match="1,000,000,000,000 runs"):
            await sim.create("echo {a}{b}", sweep={"a": "1..1000000", "b": "1..1000000"})
        with (
            mock.patch("cosmicd.scheduler.sweeps.new_id", lambda: "same"),
            pytest.raises(Exception, match="UNIQUE"),
        ):
            await sim.create("echo {a}", sweep={"a": "1..3"})
        assert not sim.store.has_jobs() and not sim.store.live

    play(story)


def test_a_name_is_one_jobs_or_one_sweeps(play):
    async def story(sim):
        jobs = [await sim.create("echo x", name="a.2")]
        jobs += [await sim.create("echo {n}", name=n, sweep={"n": 1}) for n in "abb"]
        jobs.append(await sim.create("echo x", name="b"))
        assert [sim.current(job).name for job in jobs] == ["a.2-2", "a.1", "b-2.1", "b-3.1", "b"]
        with pytest.raises(Invalid, match=r"is a sweep.*b-2\.1"):
            sim.daemon.jobs.find(LOCAL, "b-2")

    play(story)


def test_a_step_waits_through_an_eviction_and_a_retry_and_holds_nothing(play):
    async def story(sim):
        first = await sim.create("sleep 20", name="first", retries=1, preemptible=True)
        step = await sim.create("echo x", gpu="h100:2", priority=9, after="first")
        other = await sim.create("echo x", gpu="h100:2", priority=1)
        assert (await sim.until_settled(other)).status == "SUCCEEDED"
        for attempt, how in ((1, {}), (2, {"exit_code": 1})):
            await sim.until(
                first, lambda now, n=attempt: (now.attempt_number, now.status) == (n, "RUNNING")
            )
            sim.engine.end(Target(first.id, attempt), **how)
        view = job_view(sim.daemon, sim.current(step))
        assert (view.reason, view.message) == ("dependency", "Waiting for first to succeed.")
        ended = await sim.until_settled(step)
        assert (
            ended.status == "SUCCEEDED" and ended.attempt.created_at >= sim.current(first).ended_at
        )

    play(story)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("fate", ["has failed", "was stopped"])
def test_a_chain_ends_with_its_first_job_and_is_mended_in_any_order(play, fate, order):
    async def story(sim):
        chain = [await sim.create("sleep 5", name="a")]
        chain += [await sim.create("echo x", name=n, inputs=before) for before, n in ("ab", "bc")]
        await sim.until_status(chain[0], "RUNNING")
        if fate == "was stopped":
            sim.stop(chain[0])
        else:
            sim.engine.end(Target(chain[0].id, 1), exit_code=1)
        _, second, third = [await sim.until_settled(each) for each in chain]
        assert (second.status, second.reason, third.reason) == ("FAILED", *["dependency"] * 2)
        assert f"a, which {fate}" in second.message and "b, which has failed" in third.message
        for job in chain[::order]:
            await sim.start(job)
            await asyncio.sleep(1)
        assert [(await sim.until_settled(each)).status for each in chain] == ["SUCCEEDED"] * 3

    play(story)


def test_an_input_is_kept_while_it_is_needed_and_a_mere_success_is_not(play):
    async def story(sim):
        data, done, slow = [await sim.create(s) for s in ("echo x", "echo x", "sleep 100")]
        reader = await sim.create("sleep 50", inputs=data.id, after=[done.id, slow.id])
        orphan = await sim.create("echo x", after=reader.id)
        await asyncio.sleep(10)
        assert [each.id for each in sim.store.expired_batch_jobs(time.time())] == [done.id]
        sim.delete(done)
        await sim.until_status(reader, "RUNNING")
        with pytest.raises(Conflict, match="is an input"):
            sim.delete(data)
        with pytest.raises(Conflict, match="is an input"):
            await sim.start(data)
        sim.delete(reader)
        assert "has been deleted" in sim.current(orphan).message
        with pytest.raises(Conflict, match="has been deleted"):
            await sim.start(orphan)
        await sim.until_settled(reader)
        assert data.id in [each.id for each in sim.store.expired_batch_jobs(time.time())]

    play(story)
