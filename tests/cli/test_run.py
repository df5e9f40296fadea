"""`run`, `batch`, and how batch jobs end."""

import os
import random
import signal

import pytest

from harness import BUSYBOX_IMAGE, PYTHON_IMAGE, eventually


def only_job(machine):
    (job,) = machine.json("jobs", "list")
    return job


@pytest.mark.parametrize("image", [PYTHON_IMAGE, BUSYBOX_IMAGE])
def test_run_keeps_streams_apart_logs_them_and_exits_with_the_status(machine, image):
    data = random.Random(1).randbytes(3_000_000)
    script = "sleep 600 & cat; printf warn >&2; exit 7"
    done = machine.run("run", "--image", image, "sh", "-c", script, input=data, code=7, text=False)
    assert (done.stdout, done.stderr) == (data, b"warn")
    job = only_job(machine)
    assert (job["status"], job["reason"], job["exit_code"]) == ("FAILED", "exit_code", 7)
    assert machine.logs(job).replace(b"warn", b"") == data


def test_ctrl_c_reaches_the_command_and_is_not_retried(machine):
    script = "import time\ntry: print('up'); time.sleep(600)\nfinally: print('cleaned')"
    running = machine.spawn("run", "--retries", "3", "--", "python3", "-c", script)
    running.stdout.readline()
    running.send_signal(signal.SIGINT)
    assert (running.stdout.read(), running.wait()) == (b"cleaned\n", 130)
    assert only_job(machine)["attempt"] == 1


def test_run_with_a_terminal(machine):
    script = "stty size; read line; echo got $line; trap 'exit 4' INT; echo armed; "
    script += "while sleep 0.1; do :; done"
    running = machine.terminal("run", "--tty", "--", "sh", "-c", script, rows=33, columns=99)
    running.expect("33 99")
    machine.kill_daemon()
    running.ask("words", "got words")
    running.expect("armed")
    running.type("\x03")
    assert running.wait() == 4
    assert b"got words\r\n" in machine.logs(only_job(machine))


@pytest.mark.in_memory
def test_a_queued_run_says_why_and_ctrl_c_takes_it_out_of_the_queue(machine):
    machine.create(name="holder", gpu="h100:2")
    waiting = machine.spawn("run", "--name", "late", "-P", "h100-1", "--", "true")
    assert b"in use by holder" in waiting.stderr.readline()
    waiting.send_signal(signal.SIGINT)
    assert waiting.wait() == 130
    assert machine.show({"id": "late"})["status"] == "STOPPED"


def test_a_run_outlives_the_daemon_with_its_log_whole(machine):
    script = "echo up; until test -e go; do sleep 0.1; done; seq 300000"
    running = machine.spawn("run", "--", "sh", "-c", script)
    running.stdout.readline()
    machine.kill_daemon()
    assert running.wait() == 125
    assert b"The job goes on" in running.stderr.read()
    job = only_job(machine)
    machine.sh(job, "touch go", code=None)
    machine.run("jobs", "wait", job["id"])
    assert machine.logs(job).split() == [b"up", *(b"%d" % n for n in range(1, 300_001))]


def test_a_run_whose_client_is_gone_still_runs_once(machine):
    machine.create(name="holder", gpu="h100:2")
    waiting = machine.spawn("run", "--name", "late", "--gpu", "h100", "--", "echo", "ran")
    waiting.stderr.readline()
    waiting.kill()
    machine.run("jobs", "stop", "holder")
    machine.run("jobs", "wait", "late")
    assert machine.logs({"id": "late"}) == b"ran\n"


@pytest.mark.in_memory
def test_batch_prints_only_the_id_and_show_ends_with_the_log(machine):
    script = r"seq 100; printf '10%%\r99%%\n\033[2Jboom\n'; exit 3"
    job_id = machine.run("batch", "--", "sh", "-c", script).stdout.removesuffix("\n")
    machine.run("jobs", "wait", job_id, code=3)
    assert machine.run("jobs", "show", job_id).stdout.endswith("\n100\n99%\n\\x1b[2Jboom\n")


@pytest.mark.in_memory
def test_a_batch_config_uploads_and_runs(machine):
    machine.write("hello.txt", "hi")
    machine.run("jobs", "init", "--yes", "--type", "BATCH", "--command", "cat hello.txt")
    job = machine.json("jobs", "create")
    assert machine.json("jobs", "wait", job["id"])["status"] == "SUCCEEDED"
    assert machine.logs(job) == b"hi"


def test_memory_and_a_plain_137_are_told_apart(machine):
    greedy = machine.batch("python3 -c 'b\"x\" * 2**30'", "--memory", "128m")
    assert machine.json("jobs", "wait", greedy["id"], code=137)["reason"] == "out_of_memory"
    plain = machine.batch("exit 137", "--memory", "128m")
    assert machine.json("jobs", "wait", plain["id"], code=137)["reason"] == "exit_code"


def test_retries_cover_crashes_and_a_checkpoint_earns_three(machine):
    script = "echo try $COSMIC_ATTEMPT $RESUME_FROM_CHECKPOINT; test $COSMIC_ATTEMPT = 3"
    assert machine.run("run", "--retries", "2", "sh", "-c", script).stdout.splitlines() == [
        "try 1",
        "try 2 true",
        "try 3 true",
    ]
    saved = machine.batch("touch $COSMIC_CHECKPOINT_DIR/1; exit 1")
    assert machine.json("jobs", "wait", saved["id"], code=1)["attempt"] == 4


@pytest.mark.in_memory
def test_finished_batch_jobs_expire_and_interactive_ones_never(machine):
    machine.settings('batch_retention = "1h"\n')
    box = machine.create()
    machine.run("jobs", "stop", box["id"])
    job = machine.batch("true")
    assert machine.json("jobs", "wait", job["id"])["expires_at"]
    assert "Expires" in machine.run("jobs", "show", job["id"]).stdout
    machine.settings('batch_retention = "1s"\n')
    machine.run("daemon", "stop")
    eventually(lambda: [each["id"] for each in machine.json("jobs", "list")] == [box["id"]])
    assert os.listdir(machine.disk / "jobs") == [box["id"]]


@pytest.mark.in_memory
def test_pools_come_from_the_inventory_and_the_settings(machine):
    machine.settings('[pools.small]\ngpu = "1g.10gb"\ncpus = 1\nmemory = "1g"\n')
    machine.create(pool="h100-1")
    free = {pool["name"]: pool["free"] for pool in machine.json("pools")}
    assert free == {"cpu": None, "h100-1": 1, "h100-2": 0, "1g.10gb-1": 2, "small": 2}
    assert "1 of 2" in machine.run("pools").stdout
    job = machine.until(machine.batch("sleep 600", "-P", "small", "--memory", "2g"), "RUNNING")
    assert (job["cpus"], job["memory"]) == (1, 2 << 30)
    assert job["containers"][0]["gpus"][0].startswith("MIG-")
    assert "h100-2" in machine.run("run", "-P", "a100-8", "--", "true", code=125).stderr


@pytest.mark.in_memory
def test_a_terminal_that_is_not_there_is_refused(machine):
    assert "needs a terminal" in machine.run("run", "--tty", "--", "exit 9", code=125).stderr
    assert machine.json("jobs", "list") == []
