"""One job's fault, or one failed call, stays where it is."""

import json
import os
import re
import signal

import pytest

from cosmic.protocol.frames import PING_EVERY_S, SILENCE_S
from faults import Clock, FaultyEngine
from harness import BUSYBOX_IMAGE, eventually
from proxy import Proxy


def failed_checks(machine):
    checks = json.loads(machine.run("doctor", "--json", code=None).stdout)
    return [each["detail"] for each in checks if each["status"] == "failed"]


@pytest.mark.parametrize(
    "script",
    [
        "echo exit 99999999999999999999 >>/.cosmic/record",
        "head -c 5M /dev/urandom >/.cosmic/record",
        "chmod 0 /.cosmic/record /.cosmic/log /cosmic/checkpoints /workspace",
    ],
)
def test_what_a_job_does_to_its_own_files_affects_no_other(machine, script):
    job = machine.batch(f"sleep 1; {script}; exit 3", "--no-preemptible", "--gpu", "h100:2")
    machine.run("run", "--gpu", "h100:2", "--", "true")
    assert machine.show(job)["status"] == "FAILED"
    machine.run("jobs", "delete", "--yes", job["id"])


def test_every_loop_outlasts_a_500_and_doctor_names_one_that_keeps_failing(machine):
    engine = FaultyEngine(machine)
    holder = machine.create(gpu="h100", idle_timeout="1h")
    engine.fails = lambda request: "/containers/json" in request or "/stats" in request
    eventually(lambda: any("Sampling the GPUs keeps failing" in c for c in failed_checks(machine)))
    assert "made-up fault" in machine.wait_for(holder, lambda: machine.show(holder)["stalled"])
    daemon, engine.fails = machine.daemon_pid(), lambda request: False
    machine.run("run", "--gpu", "h100", "--", "true")
    eventually(lambda: not failed_checks(machine))
    machine.until(holder, "RUNNING", stalled=None)
    assert machine.daemon_pid() == daemon


def test_a_job_that_cannot_be_looked_at_shows_that_and_can_still_be_deleted(machine):
    engine = FaultyEngine(machine)
    cursed = machine.create(name="cursed")
    engine.fails = lambda request: re.search(rf"{cursed['id']}-1-0/json", request)
    machine.engine.api.kill(machine.engine.containers(cursed)[0]["Id"])
    assert "made-up fault" in machine.wait_for(cursed, lambda: machine.show(cursed)["stalled"])
    other = machine.batch("true")
    assert machine.until(other, "SUCCEEDED")["stalled"] is None
    machine.run("jobs", "delete", "--yes", "cursed")


def test_while_the_driver_hangs_only_jobs_that_need_a_gpu_wait(machine):
    holder = machine.create(name="holder", gpu="h100")
    (machine.driver / "hang").touch()
    waiter = machine.create(gpu="h100")
    assert (waiter["status"], waiter["reason"]) == ("QUEUED", "driver")
    assert "(driver)" in machine.run("jobs", "list").stdout
    machine.until(machine.batch("sleep 600", "--time-limit", "1s"), "FAILED", reason="time_limit")
    assert machine.json("jobs", "stop", holder["id"])[0]["status"] == "STOPPED"
    assert machine.json("gpus") == []
    assert "does not answer" in failed_checks(machine)[0]
    (machine.driver / "hang").unlink()
    machine.until(waiter, "RUNNING")


@pytest.mark.parametrize("lines", [500_000, 3_000_000])
def test_training_goes_on_while_its_client_is_suspended(machine, lines):
    script = f"echo up; until [ -e go ]; do sleep 0.1; done; seq {lines}"
    running = machine.spawn("run", "--name", "fit", "--", "sh", "-c", script)
    assert os.read(running.stdout.fileno(), 3) == b"up\n"
    running.send_signal(signal.SIGSTOP)
    machine.sh({"id": "fit"}, "touch go", code=None)
    machine.until({"id": "fit"}, "SUCCEEDED")
    whole = "".join(f"{n}\n" for n in range(1, lines + 1)).encode()
    assert machine.logs({"id": "fit"}) == b"up\n" + whole
    running.send_signal(signal.SIGCONT)
    out, err = running.communicate()
    assert running.returncode == 0 and whole.startswith(out)
    assert (out == whole, b"was missed" in err) == (lines < 1_000_000, lines > 1_000_000)


def test_a_pipe_that_is_slower_than_any_deadline_loses_nothing(team):
    laptop, link = team.laptop(), Proxy(("127.0.0.1", team.port))
    clock, key = Clock(team.admin, laptop), team.serve().admin.json("users", "add", "ada")["key"]
    laptop.env |= {"COSMIC_URL": f"https://127.0.0.1:{link.port}", "COSMIC_API_KEY": key}
    running = laptop.spawn("run", "--name", "slow", "--", "head", "-c", "30M", "/dev/zero")
    assert os.read(running.stdout.fileno(), 1) == b"\0"
    for _ in range(round(3 * SILENCE_S / PING_EVERY_S)):
        before = link.bytes_from_clients
        clock.skip(round(PING_EVERY_S))
        eventually(lambda before=before: link.bytes_from_clients > before)
        assert team.admin.show({"id": "slow@ada"})["status"] == "RUNNING"
    assert (len(running.stdout.read()), running.wait()) == ((30 << 20) - 1, 0)


def test_a_suspended_download_does_not_hold_up_a_delete(machine):
    machine.run("run", "--name", "big", "--", "sh", "-c", "head -c 900M /dev/zero >weights")
    fetching = machine.spawn("jobs", "results", "big", "out")
    eventually(lambda: list((machine.cwd / "out").glob(".cosmic-partial-*")))
    fetching.send_signal(signal.SIGSTOP)
    machine.run("jobs", "delete", "--yes", "big")
    fetching.send_signal(signal.SIGCONT)
    assert fetching.wait() == 1 and not list((machine.cwd / "out").iterdir())


def test_a_search_path_extends_itself_and_cosmicacs_scripts_need_none(machine):
    machine.settings('[env]\nPATH = "/site:$PATH"\n')
    flags = ["-e", "PATH=/opt/env/bin:$PATH", "-e", "MY_PATH=/a:${MY_PATH}", "-e", "X=$X"]
    said = machine.run("run", *flags, "--", "sh", "-c", "echo $MY_PATH $X $PATH").stdout
    assert said.startswith("/a $X /opt/env/bin:/site:/usr/local/sbin:")

    nowhere = ["-e", "PATH=/nowhere"]
    assert machine.run("run", *nowhere, "--", "/bin/echo", "ran").stdout == "ran\n"
    machine.run("run", *nowhere, "--", "python3", code=127)
    job = machine.create(name="box", env={"PATH": "/nowhere"})
    machine.run("jobs", "cp", machine.write("file", "data"), "box:")
    machine.run("jobs", "cp", "box:file", "back")
    assert (machine.cwd / "back").read_text() == "data"
    machine.shell(job).ask("echo $((1+1))$PATH", "2/nowhere")
    assert machine.run("run", "--from", "box", "--", "/bin/cat", "file").stdout == "data"


@pytest.mark.parametrize("hours", [2, -2])
def test_time_limits_count_real_time_across_a_jump_of_the_clock(machine, hours):
    clock = Clock(machine)
    long, short = (machine.create(time_limit=limit, idle_timeout="1h") for limit in ("1h", "10m"))
    began = machine.show(long)["started_at"]
    clock.set_wrong(hours)
    # The daemon has made a pass since the jump, once it has run another job.
    machine.run("run", "--", "true")
    assert machine.show(short)["status"] == "RUNNING"
    clock.skip(600)
    machine.until(short, "FAILED", reason="time_limit")
    machine.kill_daemon()
    machine.run("run", "--", "true")
    assert machine.show(long)["status"] == "RUNNING"
    assert machine.show(long)["started_at"] != began


def test_the_history_tells_of_shells_that_ended_with_their_holder(machine, job):
    quiet = machine.create(name="quiet")
    machine.shell(job)
    os.kill(machine.daemon_processes()["cosmicd.streams.holder"], signal.SIGKILL)
    machine.wait_for(
        job, lambda: "shells were cut off" in machine.run("jobs", "show", "box").stdout
    )
    assert "cut off" not in machine.run("jobs", "show", quiet["id"]).stdout
    machine.shell(job).ask("echo $((2*2))ok", "4ok")


@pytest.mark.parametrize("image", [None, BUSYBOX_IMAGE])
def test_an_interactive_jobs_command_is_shown_to_fail_and_is_retried_ever_later(machine, image):
    command = "cut -d. -f1 /proc/uptime >>tries; exit 3"
    job = machine.create(name="box", image=image, command=command, retries=3)
    machine.until_message(job, "exited with 3. The job stays up")
    assert "Running (command failed)" in machine.run("jobs", "list").stdout
    tries = list(map(int, machine.sh(job, "cat tries").split()))
    assert len(tries) == 4 and tries[3] - tries[2] >= 4


@pytest.mark.in_memory
def test_doctor_says_when_daemon_toml_has_changed(machine):
    def status():
        checks = json.loads(machine.run("doctor", "--json", code=None).stdout)
        return {each["name"]: each["status"] for each in checks}.get("settings")

    assert status() is None
    machine.settings("max_jobs = 7\n")
    assert status() == "warning"
    machine.settings("max_jobs = \n")
    assert status() == "failed"


@pytest.mark.in_memory
def test_a_private_daemon_from_before_an_upgrade_is_replaced_by_the_next_command(machine):
    machine.run("jobs", "list")
    first = machine.daemon_pid()
    machine.run("jobs", "list")
    assert machine.daemon_pid() == first
    (machine.state / "daemon.lock").write_text(f"{first} on-demand")  # as protocol 1 wrote it
    machine.run("jobs", "list")
    assert machine.daemon_pid() not in (None, first)


@pytest.mark.in_memory
@pytest.mark.slow
def test_the_daemons_log_is_bounded(machine):
    machine.run("jobs", "list")
    with (log := machine.state / "daemon.log").open("a") as file:
        file.write("old line\n" * 1_000_000)
    eventually(lambda: log.stat().st_size < 1000)
    older = log.with_name("daemon.log.1")
    eventually(lambda: older.exists() and older.stat().st_size == 4 << 20)


@pytest.mark.parametrize("spoil", ["printf junk >>", ": >", "head -c 99999 /dev/urandom >"])
def test_a_job_that_spoils_its_record_still_ends_once_with_its_own_code(machine, spoil):
    job = machine.batch(f"{spoil}/.cosmic/record; exit 7")
    assert machine.until(job, "FAILED", exit_code=7)["attempt"] == 1
