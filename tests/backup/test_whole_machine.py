"""A machine is backed up while it works, and all of it comes back on an empty one."""

import shutil
import tarfile

import pytest

from disk_contents import FILL, LOOK
from harness import ROOT

PHRASE = b"correct horse\n"


def carry(folder, here, there):
    shutil.move(here.cwd / folder, there.cwd)


def bytes_in(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


@pytest.mark.long
@pytest.mark.no_python
@pytest.mark.podman
def test_a_running_job_its_sweep_a_volume_and_a_template_come_back(machines):
    here, there = machines(), machines()
    image = here.engine.derive("backed-up", Env=["OF_IMAGE=yes"], Volumes={"/var/db": {}})
    here.run("secrets", "set", "TOKEN", input=b"hunter2-hunter2")
    here.run("volumes", "create", "data")
    config = {"env": {"MINE": "it's"}, "secrets": ["TOKEN"], "mounts": ["data"]}
    dev = here.create(name="dev", image=image, command="echo up; sleep 600", **config)
    here.sh(dev, f"{FILL}\n echo rows >/volumes/data/rows; chmod 600 /volumes/data/rows")
    here.sh(dev, "mv holes /var/db")  # A run's workspace is copied, holes and all.
    here.run("jobs", "save", "dev", "tools")
    script = "cat /opt/tool link >made; echo {n} >>made; echo step >$COSMIC_CHECKPOINT_DIR/c"
    here.run("batch", "--from", "dev", "--name", "grid", "--sweep", "n=1..2", "--", script)
    here.run("jobs", "wait", "grid")
    here.sh(dev, "mv /var/db/holes .; echo later >>/opt/tool")
    seen = here.sh(dev, look := f"{LOOK}\n stat -c '%a %u' /volumes/data/*; cat /volumes/data/*")
    run = here.show({"id": "grid.2"})

    first = here.json("backup", "kept", "--passphrase", "--verify", input=PHRASE)
    assert {outcome["status"] for outcome in first} == {"saved"}
    assert here.show(dev)["attempt"] == dev["attempt"] and here.show(dev)["status"] == "RUNNING"
    size = bytes_in(here.cwd / "kept")
    here.sh(dev, "echo edit >edited")
    here.run("backup", "kept")
    assert bytes_in(here.cwd / "kept") - size < size / 100
    here.run("jobs", "delete", "dev", "grid", "--yes")
    here.run("templates", "delete", "tools")
    here.engine.api.remove_image(image)

    carry("kept", here, there)
    restored = there.json("restore", "kept", "--passphrase", input=PHRASE)
    assert [outcome["name"] for outcome in restored if outcome["kind"] != "accounts"] == [
        *("data", "tools", "dev", "grid.1", "grid.2")
    ]
    assert there.show(dev)["status"] == "STOPPED" and there.logs(dev) == b"up\n"
    there.run("jobs", "start", "dev")
    assert there.sh(dev, look) == seen and there.sh(dev, "cat edited") == "edit\n"
    back = there.show(run)
    for field in ("name", "status", "sweep", "parameters", "created_at", "environment_id"):
        assert back[field] == run[field]
    assert back["history"][:-1] == run["history"]
    assert there.json("jobs", "results", "grid.2", "--checkpoints")["files"] == [
        *("checkpoints/c", "made")
    ]
    there.run("jobs", "rerun", "grid.2", "--name", "again")
    there.run("jobs", "wait", "again")
    there.run("jobs", "results", "again")
    for name in ("grid.2", "again"):
        assert (there.cwd / "results" / name / "made").read_text() == "tool\né\n2\n"
    assert there.run("run", "--no-upload", "--image", "tools", "cat /opt/tool").stdout == "tool\n"


def test_a_folder_that_0_2_0_wrote_is_restored_once(machine):
    with tarfile.open(ROOT / "tests/fixtures/0.2.0.tar.gz") as tar:
        machine.write("kept/grid.1-0123456789ab.tar", tar.extractfile("export.tar").read())
    assert [(job["name"], job["status"]) for job in machine.json("restore", "kept")] == [
        ("grid.1", "restored")
    ]
    assert machine.logs({"id": "grid.1"}) == b'{"loss": 1}\n'
    assert machine.json("restore", "kept")[0]["status"] == "present"


@pytest.mark.no_python
def test_changing_files_in_a_private_folder_of_a_volume_come_back_or_are_named(machines):
    here, there = machines(), machines()
    here.run("volumes", "create", "data")
    dev = here.create(name="dev", mounts=["data"])
    here.sh(dev, "mkdir -m 700 /volumes/data/private")
    # One file is new when the backup begins, and the other never keeps still.
    script = """
    while :; do
        head -c 9999999 /dev/zero >hot.bin
        [ -e /workspace/settle ] || head -c 99 /dev/zero >'-é 1'
        sleep 0.05
    done"""
    here.sh(dev, f"cd /volumes/data/private; ({script}) >/dev/null 2>&1 &")
    here.sh(dev, "sleep 0.3; touch settle")
    assert "private/hot.bin never kept still" in here.run("backup", "kept", code=1).stderr

    carry("kept", here, there)
    there.run("restore", "kept")
    there.run("jobs", "start", "dev")
    assert there.sh(dev, "cd /volumes/data/private; wc -c -- *") == "99 -é 1\n"
