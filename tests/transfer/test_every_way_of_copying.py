"""One awkward tree, and one file that never keeps still, go through every way of copying."""

import json
from pathlib import Path

import pytest

from clusters import ON_EACH
from harness import eventually

TREE = (Path(__file__).parents[1] / "programs/awkward_tree.py").read_text()
REWRITING = """
import itertools, os
for version in itertools.cycle(b"\\0\\1"):
    with open("ck.bin", "wb") as file:
        for _ in range(20):
            file.write(bytes([version]) * (1 << 16))
            os.sched_yield()
"""
IS_WHOLE = """
import os
whole = [bytes([version]) * (20 << 16) for version in (0, 1)]
assert not os.path.exists("ck.bin") or open("ck.bin", "rb").read() in whole
"""
ON_DOCKER = pytest.param("docker", id="docker")


def tool(verb, folder):
    return f"python3 tree.py {verb} {folder}"


def here(machine, folder):
    return json.loads(machine.program("sh", "-c", tool("describe", folder)).stdout)


def in_job(machine, job, folder):
    return json.loads(machine.sh(job, tool("describe", folder)))


def in_run(machine, folder, *flags):
    job = machine.batch(tool("describe", folder), *flags)
    return json.loads(machine.logs(machine.until(job, "SUCCEEDED")))


def without_empty_folders(facts):
    return {path: kind for path, kind in facts.items() if path != "./no-files"}


@pytest.fixture
def machine(machine):
    machine.write("tree.py", TREE)
    yield machine
    machine.program("chmod", "-R", "u+w", ".")


@pytest.mark.parametrize("where", [ON_DOCKER, *ON_EACH])
def test_a_tree_goes_into_jobs_unchanged(machine, where):
    job = machine.until(machine.create("--upload", name="dev"), "RUNNING")
    machine.program("sh", "-c", tool("make", "tree"))
    wanted = here(machine, "tree")
    machine.run("jobs", "cp", "tree", "dev:copied")
    assert in_job(machine, job, "copied") == wanted
    machine.run("jobs", "sync", "dev")
    assert in_job(machine, job, "tree") == in_run(machine, "tree") == wanted


@pytest.mark.parametrize("where", [ON_DOCKER, *ON_EACH])
def test_a_tree_comes_out_of_a_job_unchanged(machine, where):
    job = machine.until(machine.create("--upload", name="dev"), "RUNNING")
    machine.sh(job, tool("make", "made"))
    wanted = in_job(machine, job, "made")
    machine.run("jobs", "cp", "dev:made", "running")
    assert here(machine, "running") == wanted
    machine.run("jobs", "cp", "dev:made", "dev:again")
    assert in_job(machine, job, "again") == wanted
    assert in_run(machine, "made", "--from", "dev") == wanted
    machine.run("jobs", "stop", "dev")
    machine.run("jobs", "cp", "dev:made", "stopped")
    assert here(machine, "stopped") == wanted
    for folder in ("running", "stopped"):
        assert (machine.cwd / folder / "sparse").stat().st_blocks * 512 < 3 << 20
    machine.run("jobs", "export", "dev", "dev.tar")
    machine.run("jobs", "import", "dev.tar", "--name", "imported")
    imported = machine.until(machine.json("jobs", "start", "imported"), "RUNNING")
    assert in_job(machine, imported, "made") == wanted


@pytest.mark.parametrize("where", [ON_DOCKER, *ON_EACH])
def test_a_tree_is_unchanged_as_results_and_as_an_input(machine, where):
    machine.program("sh", "-c", tool("make", "../tree"))
    wanted = here(machine, "../tree")
    script = f"{tool('make', '$COSMIC_OUTPUT_DIR/output')}; {tool('make', 'workspace')}"
    machine.until(machine.batch(script, "--name", "fit"), "SUCCEEDED")
    machine.run("jobs", "results", "fit", "../out")
    for folder, facts in (("output", wanted), ("workspace", without_empty_folders(wanted))):
        assert here(machine, f"../out/{folder}") == facts
        assert in_run(machine, f"/cosmic/inputs/fit/{folder}", "--input", "fit") == facts


def test_links_between_the_output_and_the_workspace_lead_to_the_same_results(machine):
    script = (
        "O=$COSMIC_OUTPUT_DIR; mkdir ck $O/saved; echo w >ck/w; echo o >$O/saved/o; "
        "echo n >$O/both; echo b >both; ln -s both renamed; "
        "ln -s $PWD/ck/w $O/best; ln -sr ck $O/folder; ln -s $O/saved/o last"
    )
    machine.run("run", "--name", "fit", script)
    machine.run("jobs", "results", "fit", "out")
    read = "cat best folder/w last renamed"
    assert machine.program("sh", "-c", f"cd out; {read}").stdout == "w\nw\no\nb\n"
    as_input = machine.run("run", "--no-upload", "--input", "fit", f"cd /cosmic/inputs/fit; {read}")
    assert as_input.stdout == "w\nw\no\nb\n"
    assert "tree.py is a file" in machine.run("jobs", "results", "fit", "tree.py", code=1).stderr


@pytest.mark.in_memory
def test_a_tree_goes_through_volumes_unchanged(machine):
    machine.program("sh", "-c", tool("make", "tree"))
    for name in ("first", "second"):
        machine.run("volumes", "create", name)
    machine.run("volumes", "cp", "tree", "first:")
    machine.run("volumes", "cp", "first:tree", "second:")
    machine.run("volumes", "cp", "second:tree", "back")
    assert here(machine, "back") == here(machine, "tree")
    assert (machine.cwd / "back/sparse").stat().st_blocks * 512 < 3 << 20


@pytest.mark.parametrize("where", [ON_DOCKER, *ON_EACH])
def test_a_file_that_a_job_keeps_rewriting_is_never_copied_torn(machine, where):
    machine.write("rewrite.py", REWRITING)
    machine.write("is_whole.py", IS_WHOLE)
    job = machine.create("--upload", name="dev", command="exec nice python3 rewrite.py")
    machine.until(job, "RUNNING")
    eventually(lambda: machine.sh(job, "ls ck.bin 2>/dev/null || true"))
    machine.run("jobs", "cp", "dev:ck.bin", "ck.bin", code=None)
    machine.program("python3", "is_whole.py")
    machine.until(machine.batch("python3 is_whole.py", "--from", "dev"), "SUCCEEDED")


def test_a_file_that_i_keep_rewriting_is_never_sent_torn(machine):
    machine.write("is_whole.py", IS_WHOLE)
    job = machine.create("--upload", name="dev")
    machine.run("volumes", "create", "data")
    machine.spawn_program("nice", "python3", "-c", REWRITING)
    eventually((machine.cwd / "ck.bin").exists)
    for words in (("cp", "ck.bin", "dev:"), ("sync", "dev")):
        machine.run("jobs", *words, code=None)
        machine.sh(job, "python3 is_whole.py")
    uploaded = machine.run("run", "python3", "is_whole.py", code=None)
    assert uploaded.returncode == 0 or "ck.bin kept changing" in uploaded.stderr
    machine.run("volumes", "cp", "ck.bin", "data:", code=None)
    machine.run("volumes", "cp", "data:.", "dev:")
    machine.sh(job, "python3 is_whole.py")
