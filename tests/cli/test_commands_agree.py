"""Commands take the same flags, jobs and sweeps as their neighbours."""

import json

import pytest

pytestmark = pytest.mark.in_memory


def test_create_takes_the_flags_of_batch_with_or_without_a_config(machine):
    assert "jobs init" in machine.run("jobs", "create", code=1).stderr
    bare = machine.show(machine.json("jobs", "create", "--name", "dev", "--gpu", "h100"))
    assert (bare["name"], bare["type"], bare["gpu"]["count"]) == ("dev", "GPU_CONTAINER", 1)

    config = {"name": "box", "image": "x", "priority": 3, "env": {"A": "1", "B": "1"}}
    machine.write("job.config.json", json.dumps(config))
    both = machine.show(machine.json("jobs", "create", "--from", "dev", "-e", "B=2"))
    assert (both["name"], both["priority"], both["source"]) == ("box", 3, bare["id"])
    assert both["config"]["env"] == {"A": "1", "B": "2"}
    assert "missing.json" in machine.run("jobs", "create", "-f", "missing.json", code=1).stderr


def test_wait_takes_several_jobs_and_gives_the_first_failure(machine):
    machine.batch("true", "--name", "good")
    machine.batch("exit {n}", "--name", "fit", "--sweep", "n=0,4")
    machine.batch("exit 5", "--name", "bad")
    ended = machine.json("jobs", "wait", "good", "fit", "bad", code=4)
    assert [job["exit_code"] for job in ended] == [0, 0, 4, 5]
    machine.batch("sleep 600", "--name", "slow")
    assert "typo" in machine.run("jobs", "wait", "slow", "typo", code=125).stderr
    assert "slow" in machine.run("jobs", "wait", "good", "slow", "--timeout=1s", code=125).stderr


def test_a_sweeps_logs_name_the_run_of_each_line(machine):
    machine.batch("echo a{n}; printf b{n}", "--name", "fit", "--sweep", "n=1,2")
    lines = ["fit.1 | a1", "fit.1 | b1", "fit.2 | a2", "fit.2 | b2"]
    assert sorted(machine.run("jobs", "logs", "fit", "-f").stdout.splitlines()) == lines
    assert machine.run("jobs", "logs", "fit").stdout.splitlines() == lines
    last = machine.run("jobs", "logs", "fit", "--json").stdout.splitlines()[-1]
    assert json.loads(last) == {"job": "fit.2", "output": "b2\n"}


def test_a_jobs_command_without_its_group_is_pointed_to(machine):
    assert "cosmicac jobs logs" in machine.run("logs", "fit", code=2).stderr
