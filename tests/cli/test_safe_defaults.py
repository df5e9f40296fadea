"""What the defaults keep from being mixed up, lost or shown: names, results, evictions and keys."""

import json
import re
import shlex
import sys

import pytest

from harness import ROOT

pytestmark = pytest.mark.in_memory

TRAIN = ["-e", "METRICS=/cosmic/output/metrics.jsonl", "--gpu", "h100:2"]
URGENT = ["--priority", "9", "--gpu", "h100"]


def names(jobs):
    return [job["name"] for job in jobs]


def test_a_name_goes_to_the_newest_run_and_an_input_stays_the_same_job(machine):
    first = machine.batch("echo buggy >tokens", "--name", "tok")
    reader = machine.batch("cat /cosmic/inputs/tok/tokens", "--input", "tok")
    assert (
        "earlier tok is now tok-2" in machine.run("run", "--name", "tok", "echo ok >tokens").stderr
    )
    assert machine.show(first)["name"] == "tok-2"
    assert machine.run("run", "--input", "tok", "cat /cosmic/inputs/tok/tokens").stdout == "ok\n"
    again = machine.until(machine.json("jobs", "rerun", reader["id"]), "SUCCEEDED")
    assert machine.logs(again) == b"buggy\n"

    old, new = (machine.batch("true", "--name", "fit", "--sweep", "n=1,2") for _ in range(2))
    assert names(map(machine.show, old + new)) == ["fit-2.1", "fit-2.2", "fit.1", "fit.2"]
    machine.create(name="dev")
    assert machine.batch("true", "--name", "dev")["name"] == "dev-2"
    assert machine.create(name="tok")["name"] == "tok-3"
    assert "jobs rerun tok" in machine.run("jobs", "start", "tok", code=1).stderr


OLD_SWEEP = """
import cosmic, time
client = cosmic.CosmicClient()
config = {"type": "BATCH", "name": "fit", "command": "true"}
old = client.create(config | {"sweep": {"n": "1,2"}})
time.sleep(0.2)
new = client.create(config | {"sweep": {"n": "3,4"}})
print(*(run.parameters["n"] for run in client.wait_for_all(old.sweep)))
client.delete(old.sweep)
try:
    client.delete(old.sweep)
except cosmic.CosmicError:
    client.delete(new)
    print(*(run.parameters["n"] for run in client.jobs_of(new.sweep)))
"""


def test_a_runs_sweep_leads_to_that_sweep_after_another_has_taken_its_name(machine):
    assert machine.program(sys.executable, "-c", OLD_SWEEP).stdout == "1 2\n4\n"


def test_a_copy_names_its_checkpoints_and_a_result_is_never_shared_live(machine):
    machine.run("run", "--name", "first", "mkdir out; : >out/ckpt.pt")
    assert "has 'out/ckpt.pt'" in machine.run("batch", "--from", "first", "true").stderr
    refused = machine.run("batch", "--from", "first", "--workspace", "live", "true", code=1)
    assert "could change its results" in refused.stderr


def test_the_start_of_an_id_needs_six_characters_and_finds_only_my_jobs(team):
    ada = team.serve().join("ada")
    job_id = ada.batch("true")["id"]
    for who, typed in ((ada, job_id[:5]), (team.admin, job_id[:6])):
        assert "No job has" in who.run("jobs", "delete", "--yes", typed, code=1).stderr
    for who, typed in ((ada, job_id[:6]), (team.admin, job_id)):
        assert who.json("jobs", "show", typed)["id"] == job_id


def test_results_replace_no_file_of_mine_and_mix_with_no_other_jobs(machine):
    machine.run("run", "--name", "e", "echo 1 >model; echo 1 >old")
    for _ in range(2):
        assert machine.json("jobs", "results", "e")["files"] == ["model", "old"]
    machine.run("run", "--name", "e", "echo 2 >other; echo 2 >model")
    assert "results of another job" in machine.run("jobs", "results", "e", code=1).stderr
    mine = machine.write("mine/model", "my own")
    assert "mine/model" in machine.run("jobs", "results", "e", "mine", code=1).stderr
    assert list(mine.parent.iterdir()) == [mine] and mine.read_text() == "my own"
    machine.run("jobs", "results", "e", "mine", "--force")
    assert mine.read_text() == "2\n"
    mine.write_text("edited here")
    machine.run("jobs", "results", "e", "mine", code=1)


def test_an_input_has_all_that_results_gives(machine):
    machine.write("uploaded", "no result")
    script = "mkdir d $O/d; echo a >d/a; echo b >$O/d/b; echo ours >same; echo output >$O/same"
    machine.batch(f"O=$COSMIC_OUTPUT_DIR; {script}", "--name", "made")
    found = machine.run(
        "run", "--input", "made", "cd /cosmic/inputs/made/; grep -r . | sort"
    ).stdout
    assert found == "d/a:a\nd/b:b\nsame:output\nworkspace/same:ours\n"
    assert machine.json("jobs", "results", "made")["files"] == [
        line.partition(":")[0] for line in found.split()
    ]


def test_a_job_is_evicted_only_once_it_can_go_on(machine):
    waits = "until [ -e go ]; do sleep 0.05; done; : >$COSMIC_CHECKPOINT_DIR/c; sleep 600"
    slow = machine.until(machine.batch(waits, "--name", "slow", "--gpu", "h100:2"), "RUNNING")
    urgent = machine.batch("true", *URGENT)
    machine.until_message(urgent, "cannot evict slow, which has no checkpoint")
    machine.sh(slow, ": >go", code=None)
    machine.until(urgent, "SUCCEEDED")
    assert machine.until(slow, "RUNNING", attempt=2)["preemptible"]


def test_resume_args_let_a_script_go_on_from_its_own_checkpoint(machine):
    machine.write("train.py", (ROOT / "tests/programs/best_so_far.py").read_text())
    resumes = ["--resume-args", "--init_from=resume", "--name", "fit"]
    job = machine.batch("python3 train.py --pause_at 1", *TRAIN, *resumes)
    machine.until_logged(job, "step 1")
    machine.run("run", *URGENT, "true")
    assert re.findall(rb"step (\d)", machine.logs(machine.until(job, "SUCCEEDED"))) == [
        b"0",
        b"1",
        b"2",
    ]
    assert machine.run("jobs", "compare", "fit").stdout.endswith("resumed\n")


def test_a_quota_can_make_a_job_preemptible_from_its_start(team):
    ada = team.serve().join("ada", "--reserved-gpus", "0")
    job = ada.batch("sleep 600", "--gpu", "h100")
    assert job["preemptible"] and "quota makes it preemptible" in job["notices"][0]


def test_a_sweeps_winner_is_by_its_goal_and_has_succeeded(machine):
    log = """echo '{"step": 0, "lr": {x}, "made_up": {x}}' >$COSMIC_OUTPUT_DIR/metrics.jsonl"""
    machine.batch(f"{log}; [ {{x}} != 3 ]", "--name", "s", "--sweep", "x=1..3")
    machine.run("jobs", "wait", "s", code=1)
    assert machine.json("jobs", "compare", "s")[0]["metrics"]["made_up"]["best"] is None
    for command in (["results", "s"], ["compare", "s", "--sort", "made_up"]):
        assert "--goal" in machine.run("jobs", *command, "--best", code=1).stderr
    ranked = machine.json("jobs", "compare", "s", "--best", "--goal", "made_up=max")
    assert names(ranked) == ["s.2", "s.1", "s.3"]
    machine.run("jobs", "rerun", "s", "--goal", "made_up=min")
    machine.run("jobs", "wait", "s", code=1)
    assert machine.json("jobs", "results", "s", "--best", "best")["name"] == "s.1"


def test_credentials_reach_a_job_and_its_reruns_and_nothing_else(machine):
    machine.write(".env", "HOST=db\nURL=x://me:hunter2@${HOST}\n")
    flags = ["--name", "j", "--env-file", ".env", "-e", "WANDB_API_KEY=hunter3"]
    ran = machine.run("run", *flags, "echo $URL $WANDB_API_KEY >seen; ls -A")
    assert ran.stdout == "seen\n" and ".env" in ran.stderr and "--env-file" in ran.stderr
    again = machine.until(machine.json("jobs", "rerun", "j"), "SUCCEEDED")
    machine.run("jobs", "results", "j", "out")
    assert (machine.cwd / "out/seen").read_text() == "x://me:hunter2@db hunter3\n"
    assert (again["config"]["env"], again["credentials"]) == (
        {"HOST": "db"},
        ["URL", "WANDB_API_KEY"],
    )
    assert "hunter" not in machine.run("jobs", "show", "j").stdout + json.dumps(again)
    derived = machine.run("run", "--from", "j", "--no-upload", "echo $HOST $URL")
    assert derived.stdout == "db\n" and "URL, WANDB_API_KEY" in derived.stderr


def test_a_value_that_is_built_from_a_credential_is_one_and_a_setting_is_not(machine):
    machine.env["OPENAI_API_KEY"] = "made-up"
    machine.write("vars", "HEADER=Bearer ${OPENAI_API_KEY}\nPAD_TOKEN=<pad>\nSORT_KEY=loss\n")
    job = machine.until(machine.batch("echo $HEADER", "--env-file", "vars"), "SUCCEEDED")
    assert machine.logs(job) == b"Bearer made-up\n"
    assert job["config"]["env"] == {"PAD_TOKEN": "<pad>", "SORT_KEY": "loss"}


def test_a_login_line_works_once(team):
    line = shlex.split(team.serve().admin.run("users", "add", "ada").stdout)[1:]
    (laptop := team.laptop()).run(*line)
    assert "works once" in team.laptop().run(*line, code=1).stderr
    assert names(laptop.json("users")) == ["ada"]


def test_only_an_attached_run_shares_files_and_its_rerun_must_say_which(machine):
    machine.write("code", "uploaded\n")
    dev = machine.create("--upload", name="dev", gpu="h100")
    live = machine.run("run", "--from", "dev", "--name", "live", "cat code; echo edited >code")
    assert "runs on the CPU" in live.stderr
    assert "--workspace" in machine.run("jobs", "rerun", "live", code=1).stderr
    again = machine.json("jobs", "rerun", "live", "--workspace", "copy", "cat code; rm code")
    assert machine.logs(machine.until(again, "SUCCEEDED")) == b"edited\n"

    machine.write("mine.py", "print(open('code').read())")
    submit = "import cosmic; print(cosmic.CosmicClient().submit('mine.py', **{'from': 'dev'}).id)"
    job = {"id": machine.program(sys.executable, "-c", submit).stdout.strip()}
    assert machine.until(job, "SUCCEEDED")["workspace"] == "copy"
    assert machine.sh(dev, "cat code; test ! -e mine.py") == "edited\n"


def test_a_run_has_the_commit_of_the_workspace_that_it_copies(machine):
    def git(*words):
        identity = ("-c", "user.name=a", "-c", "user.email=a@example.invalid")
        return machine.program("git", *identity, *words).stdout.strip()

    machine.write("code.py", "one\n")
    git("init", "-q"), git("add", "."), git("commit", "-qm", "one")
    machine.write(".git/info/exclude", "*.json\n.cosmicignore\n")
    uploaded = machine.create("--upload", name="uploaded")
    machine.write(".cosmicignore", "!.git\n")
    cloned = machine.create("--upload", name="cloned")
    machine.sh(cloned, "printf '[core]\\nfsmonitor = touch ran\\n' >>.git/config")
    for dirty in (False, True):
        for source in (uploaded, cloned):
            run = machine.show(machine.batch("true", "--from", source["name"]))
            assert run["git"] == {"commit": git("rev-parse", "HEAD"), "dirty": dirty}
            machine.sh(source, "echo more >>code.py")
    assert not list(machine.disk.glob("frozen/*/*/files/ran"))

    run, first = machine.until(machine.batch("sleep 600"), "RUNNING"), git("rev-parse", "HEAD")
    (machine.cwd / ".cosmicignore").unlink()
    machine.write("code.py", "two\n")
    git("commit", "-qam", "two")
    for job in (uploaded, run):
        machine.run("jobs", "sync", job["id"], "--force")
    later = machine.show(machine.batch("true", "--from", "uploaded"))
    assert later["git"] == {"commit": git("rev-parse", "HEAD"), "dirty": False}
    assert machine.show(run)["git"] == {"commit": first, "dirty": True}


def test_many_jobs_are_deleted_by_pattern_status_and_age_after_a_preview(machine):
    machine.batch("exit {n}", "--name", "fit", "--sweep", "n=0,1")
    machine.run("jobs", "wait", "fit", code=1)
    machine.run("run", "--name", "other", "false", code=1)
    preview = machine.run("jobs", "delete", "--status", "failed", "fi*", code=1).stdout
    assert [line.split()[1] for line in preview.splitlines()] == ["NAME", "fit.2"]
    assert machine.json("jobs", "delete", "--yes", "--older-than", "1h") == []
    gone = machine.json("jobs", "delete", "--yes", "--older-than", "0s", "--status", "failed")
    assert names(gone) == ["other", "fit.2"] and names(machine.json("jobs", "list")) == ["fit.1"]
