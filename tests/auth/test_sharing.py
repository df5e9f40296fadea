"""Quotas, admins, idle reclaim and usage."""

import csv
import json
import time
from datetime import datetime

import pytest
from prometheus_client.parser import text_string_to_metric_families

from cosmic.cli.admin.accounting import csv_cell
from cosmicd.model.job import Run
from cosmicd.telemetry.usage import summarise
from harness import eventually
from team import ask


@pytest.mark.in_memory
def test_quotas_refuse_what_could_never_run_and_queue_the_rest(team):
    team.serve('[quota]\ntime = "1h"\npriority = 4\n')
    ada = team.join("ada", "--gpus", "2", "--reserved-gpus", "1")
    for flags in (
        ["--priority", "5"],
        ["--time-limit", "2h"],
        ["--gpu", "h100:2", "--no-preemptible"],
    ):
        assert "your quota allows" in ada.run("batch", *flags, "--", "true", code=1).stderr
    first = ada.create(gpu="h100")
    assert (first["priority"], first["time_limit"]) == (4, 3600)
    assert ada.create(gpu="h100")["reason"] == "quota"
    assert ada.create(gpu="h100", preemptible=True)["status"] == "RUNNING"
    third = ada.create(gpu="1g.10gb", preemptible=True)
    assert "ada holds 2 of 2 GPUs" in third["message"]
    team.admin.run("users", "set", "ada", "--unset", "gpus")
    ada.until(third, "RUNNING")


@pytest.mark.in_memory
def test_cpus_and_memory_have_quotas_that_a_job_cannot_pass_by_setting_none(team):
    ada = team.serve('[quota]\nmemory = "1GiB"\n').join("ada", "--cpus", "1")
    for flags in (["--cpus", "1.5"], ["--memory", "600MiB", "-N", "2"]):
        assert "your quota allows" in ada.run("batch", *flags, "--", "true", code=1).stderr
    first = ada.create()
    assert (first["cpus"], first["memory"], len(first["notices"])) == (0.25, 256 << 20, 2)
    assert "ada holds 0.25 of 1 CPU," in ada.create(cpus=1)["message"]
    large = ada.create(memory="1GiB")
    assert "256 MiB of 1 GiB" in large["message"]
    team.admin.run("users", "set", "ada", "--memory", "2GiB")
    ada.until(large, "RUNNING")


@pytest.mark.in_memory
def test_a_queued_job_starts_within_a_quota_that_was_tightened_meanwhile(team):
    ada = team.serve().join("ada", "--gpus", "1")
    first = ada.create(gpu="h100")
    queued = ada.batch("sleep 600", "--gpu", "h100", "--priority", "5")
    limits = ("--cpus", "2", "--memory", "1GiB", "--time", "1h", "--priority", "3")
    team.admin.run("users", "set", "ada", *limits, "--reserved-gpus", "0")
    ada.run("jobs", "stop", first["id"])
    job = ada.until(queued, "RUNNING")
    assert (job["cpus"], job["memory"], job["time_limit"]) == (0.5, 256 << 20, 3600)
    assert (job["priority"], job["preemptible"]) == (3, True)


DEAF = "trap '' TERM; touch deaf; while :; do sleep 1; done"


@pytest.mark.in_memory
def test_the_admins_cap_on_grace_beats_a_users_and_force_beats_any(team):
    ada, admin = team.serve('max_grace = "1s"\n').join("ada"), team.admin
    hers = ada.create(name="hers", command=DEAF, grace="720h")
    assert "allows a grace of 1s" in hers["notices"][0]
    ada.sh(hers, "until [ -e deaf ]; do sleep 0.1; done")
    assert admin.json("jobs", "stop", "hers@ada")[0]["status"] == "STOPPED"

    for words in (["stop"], ["delete", "--yes"]):
        job = admin.create(command=DEAF, grace="720h")
        admin.sh(job, "until [ -e deaf ]; do sleep 0.1; done")
        patient = admin.spawn("jobs", "stop", job["id"])
        assert admin.until(job, "STOPPING")["notices"] == []
        admin.run("jobs", *words, job["id"], "--force")
        patient.wait()
    assert [each["status"] for each in admin.json("jobs", "list")] == ["STOPPED"]


@pytest.mark.in_memory
def test_admins_stop_reprioritise_and_drain(team):
    ada, root = team.serve().join("ada"), team.join("root", "--admin")
    root.run("gpus", "drain", "0")
    running, waiting = ada.create(name="a", gpu="h100"), ada.create(name="b", gpu="h100")
    assert running["containers"][0]["gpus"][0].endswith("a1")
    assert "drained" in waiting["message"]
    assert "a@ada" in root.run("jobs", "list", "--everyone").stdout
    assert "Only an admin" in ada.run("jobs", "priority", "b", "9", code=1).stderr
    root.run("jobs", "priority", "b@ada", "9", "--reason", "deadline")
    assert "Given priority 9 by root: deadline" in ada.run("jobs", "show", "b").stdout
    root.run("gpus", "resume", "0")
    ada.until(waiting, "RUNNING")
    root.run("jobs", "stop", running["id"], "--reason", "new \x1b[2Jdriver")
    assert ada.show(running)["reason"] == "admin"
    assert "Stopped by root: new \\x1b[2Jdriver." in ada.run("jobs", "show", "a").stdout

    text = ask(team, "GET", "/v1/metrics", root.key)[1].decode()
    samples = {family.name: family.samples for family in text_string_to_metric_families(text)}
    assert [sample.value for sample in samples["cosmicac_gpu_held"]] == [1, 0, 0, 0]
    assert len(samples["cosmicac_gpu_load_percent"]) == 2
    assert samples["cosmicac_gpu_seconds"][0].value > 0
    watching = ada.terminal("gpus", "--watch")
    watching.expect("free")
    root.run("gpus", "drain", "1")
    watching.expect("drained")


def test_below_the_floor_new_jobs_wait_for_disk(machine):
    machine.settings('min_free_disk = "9000t"\n')
    job = machine.create()
    assert (job["status"], job["reason"]) == ("QUEUED", "disk")
    machine.settings("")
    machine.run("daemon", "stop")
    machine.until(job, "RUNNING")


@pytest.mark.containerd
def test_disk_answers_each_of_several_who_ask_at_once(machine, job):
    machine.sh(job, "mkdir /many; cd /many; seq 20000 | xargs touch")  # so that measuring lasts
    for asking in [machine.spawn("disk", "--json") for _ in range(4)]:
        out, err = asking.communicate()
        assert asking.returncode == 0, err
        assert len(json.loads(out)["jobs"]) == 1


def test_only_the_forgotten_job_is_warned_and_stopped(machine, inbox):
    machine.settings(f'idle_timeout = "12s"\nwebhook = "http://{inbox.address}/"\n')
    machine.create(name="slice", gpu="1g.10gb")
    on_gpu = machine.create(name="on-gpu", gpu="h100")
    machine.set_gpu_processes((on_gpu["containers"][0]["gpus"][0], 4242, "C", 1024, "python3"))
    training = machine.shell(machine.create(name="training"))
    training.ask(
        "echo $((2*2))go; while :; do timeout 0.2 sh -c 'while :; do :; done'; sleep 0.5; done",
        "4go",
    )
    training.kill()
    typist = machine.shell(machine.create(name="typist"))
    job = machine.create(name="forgotten", gpu="h100")
    typist.type("x")
    shell = machine.shell(job)
    typist.type("x")
    shell.ask("touch /installed; echo $((3*3))done", "9done")

    def stopped():
        typist.type("x")
        return machine.show(job)["status"] == "STOPPED"

    machine.wait_for(job, stopped)
    shell.expect("forgotten is idle, and will be stopped in 4s")
    states = {
        each["name"]: each["reason"] or each["status"] for each in machine.json("jobs", "list")
    }
    assert states == {
        "forgotten": "idle",
        **dict.fromkeys(["slice", "on-gpu", "training", "typist"], "RUNNING"),
    }
    machine.run("jobs", "start", "forgotten")
    machine.sh(job, "test -e /installed")
    machine.run("run", "--name", "bad", "--", "false", code=1)
    expected = {("idle_warning", "forgotten"), ("ended", "forgotten"), ("failed", "bad")}
    eventually(lambda: {(each["event"], each["job"]["name"]) for each in inbox.heard} >= expected)


@pytest.mark.in_memory
@pytest.mark.slow
def test_usage_leaves_out_queued_time_and_outlasts_its_job(machine):
    machine.settings("[prices]\nh100 = 3600\n")
    machine.create(name="holder", gpu="h100")
    job = machine.batch("sleep 1; exit 3", "--name", "fit", "--gpu", "h100:2")
    time.sleep(2)  # in the queue
    machine.run("jobs", "stop", "holder")
    ended = machine.json("jobs", "wait", "fit", code=3)
    machine.run("jobs", "delete", "--yes", "fit")
    (row,) = (
        each for each in machine.json("usage", "--by", "job,gpu") if each["job_id"] == job["id"]
    )
    ran = datetime.fromisoformat(ended["ended_at"]) - datetime.fromisoformat(ended["started_at"])
    assert 0.5 < row["elapsed_seconds"] <= ran.total_seconds() + 0.01
    assert row["cost"] == pytest.approx(2 * row["elapsed_seconds"], abs=0.01)
    assert (row["gpu_type"], row["exit_codes"]) == ("H100", {"3": 1})
    (total,) = csv.DictReader(machine.run("usage", "--csv").stdout.splitlines())
    assert (total["user"], total["jobs"], total["exit_codes"]) == ("local", "2", "3 (x1)")
    assert machine.json("usage", "--since", "2001-01-01", "--until", "2002-01-01") == []


@pytest.mark.in_memory
def test_resizing_a_job_leaves_its_past_usage_alone(machine):
    machine.create(name="dev", gpu="h100")
    for gpu in ("none", "h100:2"):
        machine.run("jobs", "stop", "dev")
        before = machine.json("usage", "--by", "gpu")
        assert before[0]["gpu_hours"] > 0
        machine.run("jobs", "start", "dev", "--gpu", gpu)
        until = machine.show({"id": "dev"})["started_at"]
        after = machine.json("usage", "--by", "gpu", "--until", until)
        assert [row["gpu_hours"] for row in after] == [row["gpu_hours"] for row in before]


def test_a_period_takes_only_its_part_of_a_run():
    runs = [
        Run("a", 1, "ada", "a", "H100", 2, 0, 7200, 0),
        Run("b", 1, "ada", "b", None, 0, 1800, 2700, 1),
    ]
    (row,) = summarise(runs, 1800, 5400, ["user"], {"H100": 2.5})
    assert (row.gpu_hours, row.elapsed_seconds, row.cost, row.exit_codes) == (2, 4500, 5, {"1": 1})


def test_csv_cells_stay_text():
    assert list(map(csv_cell, ["=1+1", "12e345", "007", "fit", 1.5])) == [
        "'=1+1",
        "'12e345",
        "'007",
        "fit",
        "1.5",
    ]
