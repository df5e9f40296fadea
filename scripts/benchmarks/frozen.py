"""Runs that each have a private copy of another job's /workspace."""

import os
import shutil
import time

from harness import COSMICAC
from measure import Row, alternate, timed

RUNS, LARGE_FILES, FILE_MB, MANY_FILES = 20, 50, 100, 500_000
FILL = f"for n in $(seq {LARGE_FILES}); do head -c {FILE_MB}MB /dev/urandom >part$n; done"
FILL_WITH_MANY = f"""python3 -c '
import os
for n in range({MANY_FILES}):
    os.makedirs(f"data/{{n // 1000}}", exist_ok=True)
    open(f"data/{{n // 1000}}/{{n}}", "w").write(str(n))
'"""


def _used_mb(machine):
    os.sync()
    return shutil.disk_usage(machine.state).used / 1e6


def _run_from(source):
    """From the submit to the end of a run that reads and writes a file."""
    began = time.perf_counter()
    timed(COSMICAC, "batch", "--from", source, "--name", "run", "cat code >result")
    timed(COSMICAC, "jobs", "wait", "run")
    return time.perf_counter() - began


def _source(machine, name, script):
    machine.sh(job := machine.create(name=name), f"echo one >code; {script}")
    return job


def frozen(machine):
    _source(machine, "empty", "true")
    _run_from("empty")
    large, size_mb = _source(machine, "large", FILL), LARGE_FILES * FILE_MB
    before = _used_mb(machine)
    sweep = ("--name", "fit", "--sweep", f"n=1..{RUNS}", "cat part1 >/dev/null; echo {n} >result")
    first_s = timed(COSMICAC, "batch", "--from", "large", *sweep)
    timed(COSMICAC, "jobs", "wait", "fit")
    after = _used_mb(machine)
    yield Row(f"space of {RUNS} runs from 5 GB", "one copy", after - before, size_mb, "MB", 1.1)
    folder = next(machine.state.glob("workspaces/*/part1")).parent
    copy_s = timed("sh", "-c", 'cp -a "$0" "$1" && sync -f "$1"', folder, machine.root / "copy")
    shutil.rmtree(machine.root / "copy")
    yield Row("the first submit from 5 GB", "`cp -a` and `sync`", first_s, copy_s, "ms", None)
    times = alternate(7, lambda: _run_from("large"), lambda: _run_from("empty"))
    yield Row("a later run from 5 GB", "from an empty workspace", *times, "ms", 1.3)
    machine.sh(large, f"echo two >code; head -c {FILE_MB}MB /dev/urandom >part1")
    before = _used_mb(machine)
    _run_from("large")
    grown_mb = _used_mb(machine) - before
    yield Row("space of a run after a change", "what changed", grown_mb, FILE_MB, "MB", 1.1)
    timed(COSMICAC, "jobs", "delete", "--yes", "*")


def frozen_files(machine):
    many, work = _source(machine, "many", FILL_WITH_MANY), f"{MANY_FILES:,} files"
    listing = timed(COSMICAC, "jobs", "exec", "many", "--", "du", "-s", ".")
    yield Row(f"the first run from {work}", "`du` of them", _run_from("many"), listing, "ms", None)
    yield Row("one more, with no change", "`du` of them", _run_from("many"), listing, "ms", None)
    machine.sh(many, "echo two >code")
    yield Row("one more, after an edit", "`du` of them", _run_from("many"), listing, "ms", None)
    assert machine.json("jobs", "results", "run")["files"] == ["result"]
    assert (machine.cwd / "results/run/result").read_text() == "two\n"
    timed(COSMICAC, "jobs", "delete", "--yes", "*")
