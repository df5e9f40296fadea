"""A lab's backup is restored on its new cluster, and the cluster's own backup comes back too."""

import shutil

import pytest

from clusters import ON_EACH, Slurm

LOOK = "cat /opt/tool notes /volumes/data/rows"


@pytest.fixture(params=ON_EACH)
def machine(machine):
    return machine


def back_up_and_restore(here, there):
    saved = here.json("backup", "kept", "--verify")
    assert {outcome["status"] for outcome in saved} == {"saved"}
    shutil.move(here.cwd / "kept", there.root)
    there.run("restore", there.root / "kept")
    there.run("jobs", "start", "dev")
    return there.until({"id": "dev"}, "RUNNING")


@pytest.mark.long
@pytest.mark.no_python
def test_a_backup_goes_from_docker_to_a_cluster_and_on_to_another(machine, machines, docker_engine):
    box, other = machines(on=docker_engine), machines()
    box.run("volumes", "create", "data")
    dev = box.create(name="dev", mounts=["data"])
    box.sh(dev, "echo a >/opt/tool; echo b >notes; echo c >/volumes/data/rows")
    box.sh(dev, "chmod 640 notes /volumes/data/rows; chown 7 notes /volumes/data/rows")
    box.write("settings", "")
    box.run("run", "--name", "fit", "echo best | tee model")

    dev = back_up_and_restore(box, machine)
    assert machine.sh(dev, LOOK).split() == ["a", "b", "c"]
    machine.run("jobs", "export", "fit", "fit.tar")
    listed = machine.program("sh", "-c", "tar -xOf fit.tar --wildcards 'workspace.tar.*' | tar -tv")
    assert listed.stdout.startswith("drwxrwxrwx"), "a job of any user must be able to write there"
    machine.sh(dev, "echo d | tee -a /opt/tool notes /volumes/data/rows; cp -p notes alike")
    machine.run("jobs", "cp", "dev:/opt/tool", "tool")
    assert (machine.cwd / "tool").read_text() == "a\nd\n"
    # On Slurm, all of a job's files are its user's.
    is_slurm = isinstance(machine.engine, Slurm)
    facts, kept = ("%h:%a", "1:640") if is_slurm else ("%h:%a:%u", "1:640:7")
    stat = f"stat -c {facts} notes /volumes/data/rows"
    copied = "--name=copied", "--from=dev", "--workspace=copy"
    assert machine.run("run", *copied, f"cp notes made; {stat}").stdout.split() == [kept, kept]

    restored = other.sh(back_up_and_restore(machine, other), f"{LOOK}; {stat}")
    assert restored.split() == [*"adbdcd", kept, kept]
    assert machine.show(dev)["status"] == "RUNNING"
    other.run("jobs", "results", "fit")
    assert (other.cwd / "results/fit/model").read_bytes() == other.logs({"id": "fit"}) == b"best\n"
    other.run("jobs", "rerun", "copied", "--name", "again", "--", f"{LOOK}; {stat}")
    again = other.until({"id": "again"}, "SUCCEEDED")
    assert other.logs(again).decode().split() == [*"adbdcd", kept, kept]
    assert other.run("run", "--input", "fit", "cat /cosmic/inputs/fit/model").stdout == "best\n"
    # The cluster has another image of that name than the box had.
    other.run("jobs", "rerun", "fit", "--name", "elsewhere")
    assert "is no longer here" in other.until({"id": "elsewhere"}, "FAILED")["message"]
