"""The queue's rules, as examples and as invariants of seeded simulations."""

import itertools
import random
from dataclasses import replace

import pytest

from cosmic.protocol.states import JobType, Status
from cosmicd.model.transitions import lifecycle
from cosmicd.scheduler.capacity import Cards
from cosmicd.scheduler.placement import MAX_OVERTAKES, Evict, Start, Wait, rank
from placing import NODE, Machine


def test_priority_then_age_and_each_waiter_has_its_true_reason():
    machine = Machine()
    machine.submit("holder", 2, cpus=12, memory=60, preemptible=False)
    machine.decide()
    machine.submit("old", 3)
    machine.submit("cores", cpus=8)
    machine.submit("ram", memory=8)
    machine.submit("low", 1, priority=1, preemptible=False)
    machine.submit("urgent", 3, priority=9)
    machine.submit("elsewhere", 1, "l4", priority=1)
    *waits, start = machine.decide()
    assert (type(start), start.job.id) == (Start, "elsewhere")
    assert [(each.job.id, each.position, each.reason) for each in waits] == [
        ("urgent", 1, "resources"),
        ("old", 2, "resources"),
        ("cores", 3, "resources"),
        ("ram", 4, "resources"),
        ("low", 5, "priority"),
    ]
    said = ["3 x h100 (1 free; in use by holder)", "8 CPUs (4 free)", "memory", "kept for urgent"]
    assert all(text in wait.message for text, wait in zip(said, waits[1:], strict=True))


def test_small_jobs_fill_gaps_but_cannot_starve_a_large_one():
    machine = Machine()
    machine.submit("first", 1)
    machine.decide()
    machine.submit("large", 3)
    machine.submit("forever", 1, type=JobType.GPU_CONTAINER, preemptible=False)
    passed = 0
    for turn in range(10):
        machine.submit(f"small{turn}", 1)
        for name in machine.names(Start):
            passed += 1
            machine.end(name)
    assert passed == MAX_OVERTAKES
    machine.end("first")
    assert machine.names(Start) == ["large"]


def test_a_lower_preemptible_job_borrows_an_idle_gpu_and_gives_it_back():
    machine = Machine()
    machine.submit("first", 1)
    machine.decide()
    machine.submit("large", 3)
    machine.submit("filler", 2, priority=1)
    assert machine.names(Start) == ["filler"]
    assert machine.names(Evict) == []
    machine.end("first")
    assert machine.names(Evict) == ["filler"]


def test_a_long_queue_for_gpus_leaves_cores_for_other_work():
    machine = Machine()
    for turn in range(20):
        machine.submit(f"gpu{turn}", 3, cpus=4 + turn / 100)
    machine.submit("notebook", cpus=4, type=JobType.GPU_CONTAINER, priority=1, preemptible=False)
    assert machine.names(Start) == ["gpu0", "notebook"]


@pytest.mark.parametrize(("wanted", "victims"), [(1, ["low"]), (2, ["pair"]), (3, ["low", "pair"])])
def test_the_fewest_then_the_lowest_are_evicted_once(wanted, victims):
    machine = Machine()
    machine.submit("pair", 2, priority=3)
    machine.submit("low", 1, priority=2)
    machine.submit("bystander", 1, "l4", priority=1)
    machine.decide()
    machine.submit("peer", 3, priority=3)
    assert machine.names(Evict) == []
    machine.submit("urgent", wanted, priority=4)
    assert machine.names(Evict) == victims
    assert machine.names(Evict) == []


def test_an_evicted_job_goes_ahead_of_its_peers_at_no_cost():
    machine = Machine()
    machine.submit("victim", 3, retries=0)
    machine.decide()
    machine.submit("peer", 3)
    machine.jobs["peer"] = replace(machine.jobs["peer"], queued_at=0)
    machine.submit("urgent", 3, priority=6)
    machine.decide()
    machine.end("victim")
    assert machine.names(Wait) == ["victim", "peer"]
    assert machine.jobs["victim"].retries_used == 0


def test_at_equal_priority_whoever_holds_fewer_gpus_goes_first():
    machine = Machine()
    for name in ("ada0", "ada1", "ada2", "bob0", "bob1"):
        machine.submit(name, 1)
        machine.jobs[name] = replace(machine.jobs[name], owner=name[:3])
        if name == "ada0":
            machine.decide()
    assert [(type(each), each.job.id) for each in machine.decide()] == [
        (Start, "bob0"),
        (Start, "ada1"),
        (Wait, "bob1"),
        (Wait, "ada2"),
    ]


def test_nobody_is_evicted_from_a_drained_card():
    machine = Machine()
    machine.submit("low", 1, "l4", priority=1)
    machine.decide()
    machine.node = replace(NODE, gpus=tuple(replace(gpu, drained=True) for gpu in NODE.gpus))
    machine.submit("urgent", 1, "l4", priority=9)
    assert machine.names(Evict) == []


def submit_at_random(machine, chance, name):
    kinds = [("h100", 3), ("l4", 1), (None, 4), ("1g.10gb", 1), (None, 0), ("l4,h100", 3)]
    kind, most = chance.choice(kinds)
    machine.submit(
        name,
        chance.randint(min(1, most), most),
        kind,
        cpus=chance.choice([0, 0, 2, 8, 16]),
        memory=chance.choice([0, 0, 16, 48]),
        priority=chance.choice([1, 5, 5, 5, 9]),
        preemptible=chance.random() < 0.7,
    )


def check(machine, before, decisions):
    running = machine.running()
    held = [uuid for job in running for uuid in job.attempt.gpus]
    assert len(held) == len(set(held))
    assert sum(job.spec.needs.cpus for job in running) <= NODE.cpus
    assert sum(job.spec.needs.memory for job in running) <= NODE.memory
    waits = [each for each in decisions if isinstance(each, Wait)]
    assert [each.position for each in waits] == list(range(1, len(waits) + 1))
    assert [each.job for each in waits] == sorted((each.job for each in waits), key=rank)
    assert len(waits) == len(machine.having(Status.QUEUED))
    if waits:
        assert not Cards(NODE).free(running).fits(waits[0].job.spec.needs)
    for each in decisions:
        if isinstance(each, Start):
            assert len(each.gpus) == each.job.spec.needs.gpu_count
            kinds = each.job.spec.needs.gpu_filter.alternatives()
            assert any(all(map(kind.matches, each.gpus)) for kind in kinds)
        if isinstance(each, Evict):
            assert each.job.spec.preemptible
            assert each.job.spec.priority < each.in_favour_of.spec.priority
    if first := list(itertools.takewhile(lambda each: isinstance(each, Evict), decisions)):
        check_fewest(before, first)


def check_fewest(running, evictions):
    winner = evictions[0].in_favour_of
    staying = [job for job in running if job.status is not Status.STOPPING]
    weaker = [j for j in staying if j.spec.preemptible and j.spec.priority < winner.spec.priority]
    for fewer in itertools.combinations(weaker, len(evictions) - 1):
        rest = [job for job in staying if job not in fewer]
        assert not Cards(NODE).free(rest).fits(winner.spec.needs)


@pytest.mark.parametrize("seed", range(20))
def test_invariants_hold_and_every_job_ends(seed):
    chance, machine = random.Random(seed), Machine()
    for turn in range(2000):
        if turn < 120 and chance.random() < 0.6:
            submit_at_random(machine, chance, f"job{turn}")
        elif running := machine.running():
            machine.end(chance.choice(machine.having(Status.STOPPING) or running).id)
        elif turn >= 120:
            break
        before = machine.running()
        check(machine, before, machine.decide())
    assert {job.status for job in machine.jobs.values()} == {Status.SUCCEEDED}


@pytest.mark.parametrize("seed", range(60))
def test_evictions_settle_when_nothing_else_changes(seed):
    chance, machine = random.Random(seed), Machine()
    for turn in range(25):
        submit_at_random(machine, chance, f"job{turn}")
        for _ in range(12):
            acted = any(not isinstance(each, Wait) for each in machine.decide())
            for job in machine.having(Status.STOPPING):
                machine.end(job.id)
            if not acted:
                break
        assert not acted


@pytest.mark.parametrize("seed", range(20))
def test_no_stream_of_peers_starves_a_large_job(seed):
    chance, machine = random.Random(seed), Machine()
    for turn in range(300):
        if turn == 10:
            machine.submit("large", 3, cpus=16)
        machine.submit(f"small{turn}", chance.randint(0, 1), cpus=chance.choice([0, 1, 4]))
        if "large" in machine.names(Start):
            break
        machine.end(machine.running()[0].id)
    assert turn < 40


def stopped_on(machine, name, *gpus):
    machine.submit(name, len(gpus), type=JobType.GPU_CONTAINER)
    machine.jobs[name] = replace(machine.jobs[name], last_gpus=gpus)


@pytest.mark.parametrize(("taken", "given"), [(0, "GPU-1"), (2, "GPU-2")])
def test_a_job_gets_its_last_gpus_if_they_are_free(taken, given):
    machine = Machine()
    machine.submit("other", taken)
    stopped_on(machine, "dev", "GPU-1")
    machine.decide()
    assert machine.jobs["dev"].attempt.gpus == (given,)


def test_a_job_that_cannot_be_copied_waits_for_its_gpus_blocks_nobody_and_ignores_the_floor():
    machine = Machine()
    machine.submit("holder", 1)
    stopped_on(machine, "dev", "GPU-0")
    machine.decide()
    machine.jobs["dev"] = lifecycle.released(
        lifecycle.handle_no_disk_space(machine.jobs["dev"], "3 GiB", 9)
    )
    machine.submit("later", 2)
    waiting, started = machine.decide()
    assert "3 GiB" in waiting.message and started.job.id == "later"
    machine.end("holder")
    machine.node = replace(NODE, free_disk=1, min_free_disk=2)
    machine.submit("new")
    assert machine.names(Start) == ["dev"] and machine.jobs["dev"].attempt.gpus == ("GPU-0",)
