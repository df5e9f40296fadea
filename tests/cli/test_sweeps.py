"""Sweeps and steps, from the command line and the SDK."""

import csv
import io
import json
import re
import sys
import tracemalloc
from pathlib import Path

import pytest

from cosmic.protocol.errors import Invalid, TooLarge
from cosmic.protocol.states import JobType
from cosmicd.model.job import Job
from cosmicd.model.spec import Spec
from cosmicd.scheduler.sweeps import runs_of
from harness import ROOT, eventually

FIT = """
cat said; echo "$LABEL" {x} >$COSMIC_OUTPUT_DIR/result
for loss in 9 0.5 "$1"; do echo "{\\"loss\\": $loss, \\"acc\\": 1}"; done \\
    >$COSMIC_OUTPUT_DIR/metrics.jsonl
[ "$1" != NaN ] || [ "$MENDED" ]
"""


@pytest.mark.in_memory
def test_a_sweep_is_one_name_for_all_its_runs(machine):
    machine.write("fit.sh", FIT)
    machine.write("said", "first")
    flags = ["--name", "fit", "--sweep", "x=NaN,2,1e-9", "--sweep", "label==1;$(id)"]
    assert machine.run("batch", *flags, "-e", "LABEL={label}", "sh fit.sh {x}").stdout == "fit\n"
    assert "2 succeeded, 1 failed" in machine.run("jobs", "wait", "fit", code=1).stderr
    (_, row) = machine.run("jobs", "list").stdout.splitlines()
    assert re.fullmatch(r"sweep +3 runs +- +2 succeeded, 1 failed +\w+ +fit", row)
    assert [each["parameters"]["x"] for each in machine.json("jobs", "list")] == [
        "NaN",
        "2",
        "1e-9",
    ]
    for flags, names in ((["--status", "failed"], ["fit.1"]), (["--name", "t.3"], ["fit.3"])):
        assert [e["name"] for e in machine.json("jobs", "list", "--sweep", "fit", *flags)] == names

    for flags, order in (([], [3, 2, 1]), (["--descending"], [2, 3, 1])):
        rows = machine.json("jobs", "compare", "fit", "--sort", "loss", *flags)
        assert [each["name"] for each in rows] == [f"fit.{n}" for n in order]
    assert rows[0]["metrics"]["loss"].items() >= {"last": 2, "best": 0.5}.items()
    table = list(csv.DictReader(io.StringIO(machine.run("jobs", "compare", "fit", "--csv").stdout)))
    assert table[2].items() >= {"x": "1e-9", "label": "'=1;$(id)", "loss (last)": "1e-09"}.items()
    assert "acc (max)" in machine.run("jobs", "compare", "fit.2", "fit.3").stdout
    overlaid = machine.run("jobs", "metrics", "fit.2", "fit.3", "loss").stdout
    assert re.search(r"(?s)┤.*2.*\n2 +fit\.3 .* loss 1e-09", overlaid) and "acc" not in overlaid
    assert len(machine.json("jobs", "metrics", "fit")) == 9
    assert "fit.2/result" in machine.json("jobs", "results", "fit")["files"]
    assert (machine.cwd / "results/fit/fit.2/result").read_text() == "=1;$(id) {x}\n"

    machine.write("said", "edited")
    (again,) = machine.json("jobs", "rerun", "fit", "--failed", "--name", "fit-2", "-e", "MENDED=1")
    assert (again["name"], again["parameters"]["x"]) == ("fit-2.1", "NaN")
    gather = ["--input", "fit-2", "--input", "fit.2", "--no-upload", "cat /cosmic/inputs/*/result"]
    assert machine.run("run", *gather).stdout == "=1;$(id) {x}\n" * 2
    assert machine.logs(again) == b"first"
    changes = ["--name", "one", "-e", "X={x}", "--", "echo {label} $X"]
    single = json.loads(machine.run("jobs", "rerun", "fit.2", "--json", *changes).stdout)
    assert machine.until(single, "SUCCEEDED")["parameters"]["x"] == "2"
    assert machine.logs(single) == b"=1;$(id) 2\n"
    step = machine.batch("true", "--after", "fit")
    assert f"`cosmicac jobs start fit {step['name']}`" in step["message"]
    assert (step["status"], step["reason"]) == ("FAILED", "dependency")

    machine.run("batch", "--name", "long", "--sweep", "n=1..30", "--gpu", "h100:2", "sleep 60{n}")
    stopped = machine.json("jobs", "stop", "long", "--force")
    assert {each["status"] for each in stopped} == {"STOPPED"} and len(stopped) == 30
    assert sum(each["attempt"] for each in stopped) <= 1
    assert len(machine.json("jobs", "start", "long")) == 30
    machine.run("jobs", "delete", "--yes", "--force", "long", "fit", "fit-2")
    assert {each["sweep"] for each in machine.json("jobs", "list", "--all")} == {None}


@pytest.mark.in_memory
def test_only_my_own_jobs_can_be_waited_for(team):
    ada = team.serve().join("ada")
    theirs = ada.batch("true", "--name", "mine", "--sweep", "n=1")[0]
    for who in (team.join("bob"), team.admin):
        for name in (theirs["id"], "mine", "mine@ada"):
            assert "No job has" in who.run("batch", "--input", name, "true", code=1).stderr
    team.admin.run("jobs", "delete", "--yes", "mine@ada")
    assert ada.json("jobs", "list") == []


@pytest.mark.in_memory
def test_the_optuna_example_finds_its_best_trial(machine):
    for file in (ROOT / "examples/optuna").glob("*.py"):
        machine.write(file.name, file.read_text())
    printed = machine.program(sys.executable, "search.py", "--trials", "4").stdout
    rows = machine.json(
        "jobs", "compare", *(e["id"] for e in machine.json("jobs", "list")), "--sort", "loss"
    )
    assert len(rows) == 4 and printed.startswith(f"best: {rows[0]['name']}, ")


@pytest.mark.in_memory
@pytest.mark.slow
def test_retention_takes_no_run_of_a_sweep_that_is_still_going(machine):
    machine.settings('batch_retention = "1s"\n')
    failed, going = machine.batch("[ {n} = 2 ] && sleep 600", "--name", "s", "--sweep", "n=1, 2")
    machine.until(failed, "FAILED")
    machine.until(going, "RUNNING")
    machine.batch("true", "--name", "later")
    eventually(lambda: [e["name"] for e in machine.json("jobs", "list")] == ["s.1", "s.2"])
    machine.run("jobs", "stop", "s", "--force")
    eventually(lambda: machine.json("jobs", "list") == [])


def test_a_combination_that_lacks_a_value_is_refused():
    draft = Job("id", "me", "s", "w", Spec(JobType.BATCH, "x", command=("{a}", "{b}")), (), 0, 0)
    with pytest.raises(Invalid, match=r"run 2 has no value for \{b\}"):
        runs_of(draft, "s", [{"a": "1", "b": "2"}, {"a": "3"}])


def test_a_sweep_that_would_be_huge_is_refused_before_it_is_expanded():
    spec = Spec(type=JobType.BATCH, image="any", command=("echo", "{v}" * 30_000))
    draft = Job(
        id="id",
        owner="ada",
        name="fit",
        workspace_id="w",
        spec=spec,
        container_ids=(),
        created_at=0,
        queued_at=0,
    )
    tracemalloc.start()
    try:
        with pytest.raises(TooLarge):
            runs_of(draft, "fit", [{"v": "x" * 90_000}])
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.in_memory
def test_a_runs_summary_outlasts_the_daemon_and_is_made_again_by_a_later_attempt(machine):
    script = """echo "{\\"loss\\": $COSMIC_ATTEMPT}" >$COSMIC_OUTPUT_DIR/metrics.jsonl; false {n}"""
    machine.run("batch", "--name", "fit", "--sweep", "n=1", script)
    for attempt in (1, 2):
        run = machine.json("jobs", "wait", "fit.1", code=1)
        assert machine.json("jobs", "compare", "fit")[0]["metrics"]["loss"]["last"] == attempt
        machine.kill_daemon()
        Path(run["storage_path"], "output/metrics.jsonl").unlink()
        assert machine.json("jobs", "compare", "fit")[0]["metrics"]["loss"]["last"] == attempt
        machine.run("jobs", "start", "fit")
