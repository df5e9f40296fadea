"""What becomes of a service whose attempt ends, in simulated time."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from cosmic.protocol.states import Reason
from cosmicd.model.observation import Target
from cosmicd.model.transitions import service_lifecycle
from cosmicd.services.attempts import AttemptWatch
from cosmicd.services.state import LiveService
from memory_backend import MemoryEngine
from simulation import Simulation, simulate


async def started(folder, has_served=True, **config):
    simulation = Simulation(folder, MemoryEngine())
    job = await simulation.create("sleep 1e6", type="SERVICE", name="llm", port=8000, **config)
    job = await simulation.until_status(job, "RUNNING")
    if has_served:
        simulation.store.save(service_lifecycle.ready(job))
    return simulation, job


async def after_end(simulation, job, **how):
    job = await simulation.until_status(job, "RUNNING")
    simulation.engine.end(Target(job.id, job.attempt_number), **how)
    return await simulation.until(job, lambda job: not job.open_attempt)


def test_crashes_back_off_for_ever_and_a_steady_run_starts_that_over(tmp_path):
    async def story():
        (simulation, job), pauses = await started(tmp_path), []
        for number in range(12):
            await simulation.until_status(job, "RUNNING")
            await asyncio.sleep(100 if number == 11 else 1)
            job = await after_end(simulation, job, exit_code=number % 2)
            pauses.append(round(job.not_before - job.attempt.ended_at))
        return pauses

    assert simulate(story()) == [1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300, 1]


def test_a_version_that_was_never_ready_fails_at_its_third_crash(tmp_path):
    async def story():
        simulation, job = await started(tmp_path, has_served=False)
        return [(await after_end(simulation, job, exit_code=1)).status for _ in range(3)]

    assert simulate(story()) == ["QUEUED", "QUEUED", "FAILED"]


@pytest.mark.parametrize(
    "reason, status",
    [
        (None, "QUEUED"),
        (Reason.PREEMPTED, "QUEUED"),
        (Reason.TIME_LIMIT, "QUEUED"),
        (Reason.CANCELLED, "STOPPED"),
    ],
)
def test_only_a_person_ends_a_service_for_good(tmp_path, reason, status):
    async def story():
        simulation, job = await started(tmp_path)
        return await after_end(simulation, job, signalled=True, reason=reason, message="Why.")

    assert simulate(story()).status == status


def test_a_sleeping_service_stays_asleep_through_a_crash_of_the_daemon_and_is_not_charged(tmp_path):
    async def story():
        simulation, job = await started(tmp_path, gpu="any")
        await asyncio.sleep(60)
        job = simulation.current(job)
        simulation.store.save(service_lifecycle.put_to_sleep(job, Reason.IDLE, job.created_at + 60))
        await simulation.crash(away_s=5)
        await asyncio.sleep(3600)
        return simulation.current(job), sum(simulation.store.usage.gpu_seconds(1e10).values())

    job, charged_s = simulate(story())
    assert (job.status, job.attempt_number, charged_s < 120) == ("SLEEPING", 1, True)


@pytest.mark.parametrize(
    ("requests", "ends"),
    [("are given up", True), ("are answered", False), ("last", False)],
)
def test_a_server_that_fails_its_checks_is_restarted_unless_it_is_at_work(tmp_path, requests, ends):
    async def story():
        simulation, job = await started(tmp_path, start_timeout="1m")
        service = LiveService(None, job.id, simulation.store, simulation.daemon.reconciler)
        server = SimpleNamespace(target=Target(job.id, 1), status_of=lambda _: asyncio.sleep(999))
        watch = asyncio.create_task(AttemptWatch(service, server, job.spec.service, 0, 0).run())
        for _ in range(60):
            is_let_through = requests == "last" or not service.job.reason
            service.traffic.under_way[job.id] = int(is_let_through)
            if requests == "are answered":
                service.traffic.finished_at = time.monotonic()
            await asyncio.sleep(5)
        return not watch.cancel()

    assert simulate(story()) == ends
