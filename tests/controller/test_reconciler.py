"""Every way in which an attempt ends, on the in-memory back end."""

import asyncio
import time
from itertools import pairwise

import pytest

from cosmic.protocol.states import Reason
from cosmicd.api.schemas.jobs import job_view
from cosmicd.backends.interface.launch import GpuTaken, LaunchFailed
from cosmicd.model.observation import Observation, Phase, Target
from cosmicd.model.transitions import lifecycle
from memory_backend import MemoryEngine
from simulation import Simulation, simulate

LONG, STUBBORN = "sleep 600", "trap '' TERM; sleep 6000"


@pytest.fixture
def play(tmp_path):
    def play(story, **options):
        async def run():
            await story(Simulation(tmp_path, MemoryEngine(), **options))

        simulate(run())

    return play


def outcome(job):
    return job.status, job.reason, job.exit_code, job.attempt_number


@pytest.mark.parametrize(
    ("config", "end", "expected"),
    [
        ({}, {"exit_code": 0}, ("SUCCEEDED", None, 0, 1)),
        ({}, {"exit_code": 3}, ("FAILED", "exit_code", 3, 1)),
        ({"retries": 1}, {"exit_code": 3}, ("SUCCEEDED", None, 0, 2)),
        ({"retries": 1}, {"exit_code": 130}, ("FAILED", "exit_code", 130, 1)),
        ({}, {"exit_code": 3, "has_checkpoint": True}, ("SUCCEEDED", None, 0, 2)),
        ({}, {"exit_code": 137, "out_of_memory": True}, ("FAILED", "out_of_memory", 137, 1)),
        ({}, {}, ("FAILED", "lost", None, 1)),
        ({}, {"uses_checkpoints": True}, ("SUCCEEDED", None, 0, 2)),
        ({"resume_args": "1"}, {}, ("SUCCEEDED", None, 0, 2)),
        ({"preemptible": True}, {}, ("SUCCEEDED", None, 0, 2)),
        ({"preemptible": False}, {}, ("FAILED", "lost", None, 1)),
        ({"type": "GPU_CONTAINER"}, {}, ("STOPPED", "lost", None, 1)),
        ({}, {"reason": Reason.PREEMPTED}, ("FAILED", "preempted", None, 1)),
        ({"preemptible": True}, {"reason": Reason.PREEMPTED}, ("SUCCEEDED", None, 0, 2)),
        ({"preemptible": True}, {"reason": Reason.DRAINED}, ("SUCCEEDED", None, 0, 2)),
        ({}, {"reason": Reason.EVICTED}, ("FAILED", "evicted", None, 1)),
        ({}, {"reason": Reason.CANCELLED}, ("STOPPED", "cancelled", None, 1)),
        ({}, {"reason": Reason.IMAGE_BUILD}, ("FAILED", "image_build", None, 1)),
        ({"time_limit": "1m"}, None, ("FAILED", "time_limit", None, 1)),
        ({"shards": 2}, {"exit_code": 4}, ("FAILED", "exit_code", 4, 1)),
    ],
)
@pytest.mark.parametrize("seen_by", ["this daemon", "the next daemon"])
def test_each_end_has_its_outcome(play, config, end, expected, seen_by):
    async def story(sim):
        job = await sim.until_status(await sim.create(LONG, **config), "RUNNING")
        if end is not None:
            sim.engine.end(Target(job.id, 1), **end)
        if seen_by == "the next daemon":
            await sim.crash(away_s=5)
        assert outcome(await sim.until_settled(job)) == expected
        assert sim.engine.flushed == sim.engine.containers.keys()
        assert all(each.removed for each in sim.engine.containers.values())

    play(story)


@pytest.mark.parametrize("reason", [Reason.IDLE, Reason.DISK])
def test_the_cause_of_an_ending_outlasts_the_daemon(play, reason):
    async def story(sim):
        job = await sim.until_status(await sim.create(STUBBORN, idle_timeout="1h"), "RUNNING")
        sim.store.save(lifecycle.begin_ending(job, reason, "It took 9 GiB.", time.time()))
        await sim.crash()
        assert sim.current(job).ending.cause == "It took 9 GiB."
        assert outcome(await sim.until_settled(job)) == ("STOPPED", reason, None, 1)

    play(story)


@pytest.mark.parametrize(("force", "takes_s"), [(False, 100), (True, 10)])
def test_a_grace_counts_from_the_stop_through_a_crash_unless_it_is_forced(play, force, takes_s):
    async def story(sim):
        job = await sim.until_status(await sim.create(STUBBORN, grace="100s"), "RUNNING")
        asked_at = time.time()
        sim.stop(job)
        await sim.crash(away_s=5)
        await asyncio.sleep(5)
        sim.stop(job, force)
        ended = await sim.until_settled(job)
        assert outcome(ended) == ("STOPPED", "user", None, 1)
        assert ended.ended_at - asked_at == pytest.approx(takes_s, abs=1)

    play(story)


def test_a_batch_jobs_retries_back_off_and_hold_nothing_meanwhile(play):
    async def story(sim):
        job = await sim.create("sleep 1; exit 3", retries=3, gpu="h100:2")
        await sim.until(job, lambda now: (now.status, now.attempt_number) == ("QUEUED", 3))
        await asyncio.sleep(1)
        shown = job_view(sim.daemon, sim.current(job))
        assert (shown.status, shown.reason) == ("QUEUED", "exit_code")
        assert "pause of 4s" in shown.message and not sim.engine.running()
        between = await sim.until_settled(await sim.create("exit 0", gpu="h100:2"))
        assert outcome(await sim.until_settled(job)) == ("FAILED", "exit_code", 3, 4)
        attempts = sim.store.attempts(job.id)
        pauses = [after.started_at - before.ended_at for before, after in pairwise(attempts)]
        assert pauses == pytest.approx([1, 2, 4], abs=0.5)
        assert between.ended_at < attempts[-1].started_at

    play(story)


def test_an_evicted_job_says_for_whom_and_resumes_after_it(play):
    async def story(sim):
        low = await sim.create(LONG, gpu="h100:2", priority=1, preemptible=True)
        await sim.until_status(low, "RUNNING")
        await sim.until_status(await sim.create(LONG, gpu="h100", name="urgent"), "RUNNING")
        await asyncio.sleep(5)
        shown = job_view(sim.daemon, sim.current(low))
        assert (shown.reason, shown.position) == ("preempted", 1)
        assert shown.message.startswith("Evicted for urgent")
        assert outcome(await sim.until_settled(low)) == ("SUCCEEDED", None, 0, 2)

    play(story)


def test_a_refused_start_fails_the_job_and_a_taken_gpu_queues_it_again(play):
    async def story(sim):
        sim.engine.refusal = LaunchFailed(Reason.IMAGE_PULL, "No such image.")
        assert outcome(await sim.until_settled(await sim.create(LONG)))[:2] == (
            "FAILED",
            "image_pull",
        )
        sim.engine.refusal = GpuTaken("Another installation has it.")
        job = await sim.until(await sim.create(LONG), lambda now: now.reason == "resources")
        sim.engine.refusal = None
        assert (await sim.until_settled(job)).status == "SUCCEEDED"

    play(story)


def test_a_deleted_sweep_leaves_the_engine_to_other_jobs(play):
    async def story(sim):
        asked, under_way = [], []

        async def remove(job_id, was_prepared):
            under_way.append(job_id)
            asked.append((len(under_way), was_prepared))
            await asyncio.sleep(1)
            under_way.remove(job_id)

        sim.engine.remove = remove
        await sim.until_status(await sim.create(LONG, gpu="h100:2"), "RUNNING")
        await sim.create("echo {n}", gpu="h100", sweep={"n": "1..40"})
        sim.daemon.jobs.delete_all([j for j in sim.daemon.store.live.values() if j.sweep], False)
        await sim.until_settled(await sim.create("exit 0"))
        assert len(asked) < 40
        await asyncio.sleep(30)
        assert len(asked) == 40 and max(count for count, _ in asked) == 4
        assert not any(was_prepared for _, was_prepared in asked)

    play(story)


def test_an_outage_changes_no_job_and_shows_on_it(play):
    async def story(sim):
        job = await sim.until_status(await sim.create(LONG), "RUNNING")
        sim.engine.is_down = True
        await asyncio.sleep(60)
        assert sim.current(job) == job
        assert job_view(sim.daemon, job).stalled == "The engine is down."
        sim.engine.is_down = False
        await asyncio.sleep(5)
        assert job_view(sim.daemon, job).stalled is None

    play(story)


def test_a_launch_that_worked_but_lost_its_reply_stalls_the_job_no_longer_than_the_outage(play):
    async def story(sim):
        sim.engine.on_start = lambda target: setattr(sim.engine, "is_down", True)
        job = await sim.create(LONG)
        await asyncio.sleep(60)
        assert job_view(sim.daemon, sim.current(job)).stalled == "The engine is down."
        sim.engine.is_down = False
        await asyncio.sleep(5)
        shown = job_view(sim.daemon, sim.current(job))
        assert (shown.status, shown.attempt, shown.stalled) == ("RUNNING", 1, None)

    play(story)


@pytest.mark.parametrize("on_cluster", [False, True])
@pytest.mark.parametrize(
    ("gone", "fresh", "expected"),
    [
        ({"old"}, True, ("SUCCEEDED", "new", 3)),
        ({"old"}, False, ("FAILED", "old", 2)),
        (set(), True, ("SUCCEEDED", "old", 2)),
        ({"old", "new"}, True, ("FAILED", "new", 3)),
    ],
)
def test_a_fresh_start_changes_a_runs_image_only_if_that_is_gone(
    play, on_cluster, gone, fresh, expected
):
    async def story(sim):
        sim.engine.image_id = "old"
        job = await sim.until_status(await sim.create(LONG), "RUNNING")
        sim.stop(job)
        await sim.until_settled(job)
        sim.engine.image_id, sim.engine.gone_images = "new", gone
        await sim.start(job, fresh)
        job = await sim.until_settled(job)
        assert (job.status, job.pinned_image_id, job.attempt_number) == expected
        for said in (job.notices, [event.message for event in sim.store.history(job.id)]):
            assert ("was not available" in str(said)) == (job.pinned_image_id == "new")

    play(story, places_jobs=on_cluster)


def test_a_pod_that_was_given_up_on_goes_even_if_the_daemon_restarts_first(play):
    async def story(sim):
        sim.engine.pending = Observation(
            Phase.PENDING, reason=Reason.IMAGE_PULL, message="No such image.", give_up=True
        )
        job = await sim.create(LONG)
        changes = sim.store.changes.subscribe()
        while not (await changes.get()).after.ending:
            pass
        await sim.crash()
        ended = await sim.until_settled(job)
        assert (ended.status, ended.reason, ended.message) == (
            "FAILED",
            "image_pull",
            "No such image.",
        )
        assert "STOPPING" not in [each.status for each in sim.store.history(job.id)]

    play(story, places_jobs=True)


def test_shards_that_gave_their_nodes_back_stay_away_for_a_while(play):
    async def story(sim):
        sim.engine.pending = Observation(
            Phase.PENDING, reason=Reason.RESOURCES, give_up=True, retry_after_s=300
        )
        job = await sim.until(await sim.create(LONG, shards=2), lambda now: now.not_before)
        sim.engine.pending = None
        running = await sim.until_status(job, "RUNNING")
        assert running.attempt_number == 2
        assert running.attempt.started_at - job.created_at == pytest.approx(300, abs=15)

    play(story, places_jobs=True)
