"""Real torch training, through the daemon."""

import json
import random
import re
import time

import pytest

from harness import ROOT
from training_jobs import TORCHRUN, assert_ddp_resumed, assert_shapes_learns

PROGRAMS = ROOT / "tests/programs"
INTERRUPTIONS = ["evict", "evict", "kill", "evict"]


@pytest.fixture
def machine(machine, libraries):
    # Writable, so that Python compiles torch once, and not in every attempt.
    machine.settings(f'mounts = ["{libraries}:/libraries"]\n[env]\nPYTHONPATH = "/libraries"\n')
    return machine


def log_of(machine, job):
    return machine.run("jobs", "logs", job["id"]).stdout


def run_to_end(machine, job):
    code = machine.run("jobs", "wait", job["id"], code=None).returncode
    assert code == 0, log_of(machine, job)
    return log_of(machine, job)


@pytest.mark.long
def test_evicted_and_killed_training_ends_with_identical_weights(machine):
    machine.write("train.py", (PROGRAMS / "exact.py").read_text())
    command = ["--gpu", "h100:2", "--", "sh", "-c", "python3 train.py; exit $?"]

    def submit(*words):
        return json.loads(machine.run("batch", "--json", *words).stdout)

    whole = submit(*command)
    expected = re.search(r"weights \w+", run_to_end(machine, whole))[0]

    job = submit("-e", f"LAST_ATTEMPT={len(INTERRUPTIONS) + 1}", *command)
    lines = machine.spawn("jobs", "logs", "-f", job["id"]).stdout
    moments = random.Random(7)
    for attempt, how in enumerate(INTERRUPTIONS, 1):
        # However slow the machine is, the later attempts have an epoch to resume from.
        begins = "attempt 1 begins epoch 1" if attempt == 1 else f"attempt {attempt} begins"
        assert any(begins in line.decode() for line in lines), log_of(machine, job)
        time.sleep(moments.uniform(0, 0.6))
        if how == "kill":
            machine.engine.api.kill(machine.engine.containers(job)[0]["Id"])
        else:
            run_to_end(machine, submit("--priority", "9", "--gpu", "h100", "--", "true"))
    log = run_to_end(machine, job)

    assert expected in log
    assert "Traceback" not in log
    begun = [re.findall(rf"attempt {n} begins epoch (\d+)", log) for n in range(1, 6)]
    for how, before, after in zip(INTERRUPTIONS, begun, begun[1:], strict=False):
        assert how == "kill" or int(after[0]) >= int(before[-1]), log
    assert int(begun[-1][0]) > 0, log
    metrics = [machine.json("jobs", "metrics", each["id"]) for each in (whole, job)]
    assert metrics[0] == metrics[1]


def test_trainer_resumes_from_the_end_of_an_epoch_with_its_scheduler(machine):
    machine.write("train.py", (PROGRAMS / "trainer.py").read_text())
    ran = machine.run("run", "--name", "both", "--", "python3", "train.py")
    whole, _, resumed = json.loads(ran.stdout)
    assert resumed == {**whole, "start": 3}
    records = machine.json("jobs", "metrics", "both")
    assert records[:24] == records[24:]
    assert records[3] == {"epoch": 0, "half": 0.5, "pair": [1, "NaN"]}


def test_shapes_example_learns_on_a_mig_slice(machine):
    assert_shapes_learns(machine)


@pytest.mark.long
def test_two_shards_of_ddp_are_evicted_and_end_with_the_weights_of_a_whole_run(machine):
    machine.write("train.py", (PROGRAMS / "ddp.py").read_text())
    flags = ["-N", "2", "-s", "train-", "--gpu", "h100"]
    job = machine.batch(TORCHRUN, *flags)
    lines = machine.spawn("jobs", "logs", "-f", job["id"]).stdout
    assert any(b"attempt 1 waits" in line for line in lines), log_of(machine, job)
    run_to_end(machine, machine.batch("true", "--priority", "9", "--gpu", "h100"))
    assert_ddp_resumed(run_to_end(machine, job))
    assert [each["epoch"] for each in machine.json("jobs", "metrics", job["id"])] == [*range(6)]
