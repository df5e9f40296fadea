"""Evictions, time limits and reboots, on the real engine."""

from datetime import datetime, timezone

import pytest

from harness import eventually

SAVES = """
import os, signal, sys, time
def save(*_):
    time.sleep(1)
    print("saved")
    sys.exit(0)
signal.signal(signal.SIGTERM, save)
open(os.environ["COSMIC_CHECKPOINT_DIR"] + "/.lock", "w").close()
print("attempt", os.environ["COSMIC_ATTEMPT"])
time.sleep(0 if os.environ.get("RESUME_FROM_CHECKPOINT") else 600)
"""
WRAPPED = "cd /tmp && python3 /workspace/t.py; echo after"


def training(machine, *flags):
    machine.write("t.py", SAVES)
    job = machine.batch(WRAPPED, *flags)
    machine.until_logged(job, b"attempt")
    return job


def test_a_wrapped_script_finishes_its_handler_on_stop(machine):
    job = training(machine)
    assert machine.json("jobs", "stop", job["id"])[0]["status"] == "STOPPED"
    assert machine.logs(job) == b"attempt 1\nsaved\n"
    machine.run("jobs", "wait", job["id"], code=125)


def test_a_higher_priority_evicts_and_the_victim_comes_back(machine):
    job = training(machine, "--gpu", "h100:2", "--retries", "0")
    waiting, following = (
        machine.spawn("jobs", *each, job["id"]) for each in (["wait"], ["logs", "-f"])
    )
    peer = machine.batch("true", "--gpu", "h100:2")
    urgent = machine.create("--no-wait", name="urgent", gpu="h100", priority=6)
    machine.until(urgent, "RUNNING")
    evicted = machine.until(job, "QUEUED", reason="preempted", position=1)
    assert "Evicted for urgent" in evicted["message"]
    assert machine.show(peer)["position"] == 2
    machine.kill_daemon()
    machine.run("jobs", "stop", "urgent")
    assert waiting.wait() == 0
    assert following.stdout.read() == b"attempt 1\nsaved\nattempt 2\nafter\n"


def test_run_stays_attached_through_an_eviction(machine):
    machine.write("t.py", SAVES)
    running = machine.spawn("run", "--gpu", "h100:2", "--", "sh", "-c", WRAPPED)
    assert running.stdout.readline() == b"attempt 1\n"
    machine.run("run", "--gpu", "h100", "--priority", "9", "--", "true")
    assert (running.stdout.read(), running.wait()) == (b"saved\nattempt 2\nafter\n", 0)
    # Which lines of progress appear depends on how busy the machine is.
    said = running.stderr.readlines()
    problems = [line for line in said if line.startswith((b"warning:", b"error:"))]
    assert len(problems) == 1 and b"It was evicted with no checkpoint" in problems[0], said
    history = machine.show(machine.json("jobs", "list")[0])["history"]
    assert "preempted" in [event["reason"] for event in history]


def test_a_wrapped_script_on_a_terminal_finishes_its_handler_too(machine):
    machine.write("t.py", SAVES)
    running = machine.terminal("run", "--name", "fit", "--tty", "--", "sh", "-c", WRAPPED)
    running.expect("attempt 1")
    machine.run("jobs", "stop", "fit")
    running.expect("saved")
    assert running.wait() == 125


def test_a_time_limit_gives_the_same_notice_and_fails(machine):
    job = training(machine, "--time-limit", "4s", "--retries", "2")
    ended = machine.json("jobs", "wait", job["id"], code=125)
    assert (ended["status"], ended["reason"], ended["attempt"]) == ("FAILED", "time_limit", 1)
    assert machine.logs(job) == b"attempt 1\nsaved\n"


def test_a_time_limit_holds_with_no_daemon(machine, engine):
    stubborn = machine.batch("trap '' TERM; sleep 600", "--time-limit", "6s", "--grace", "1s")
    job = training(machine, "--time-limit", "6s")
    machine.kill_daemon()
    eventually(lambda: not engine.api.containers())
    engine.api.prune_containers()
    pruned_at = datetime.now(timezone.utc)
    for each in (job, stubborn):
        ended = machine.until(each, "FAILED", reason="time_limit")
        assert datetime.fromisoformat(ended["attempts"][-1]["ended_at"]) < pruned_at
    assert machine.logs(job) == b"attempt 1\nsaved\n"


@pytest.mark.own_engine
def test_a_reboot_requeues_only_what_is_preemptible(machine, engine):
    again, fixed = training(machine, "--retries", "0"), training(machine, "--no-preemptible")
    machine.kill_daemon()
    engine.rig("kill")
    engine.rig("up")
    assert machine.json("jobs", "wait", again["id"])["attempt"] == 2
    assert machine.json("jobs", "wait", fixed["id"], code=125)["reason"] == "lost"
