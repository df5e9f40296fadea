"""Users' own volumes."""

import pytest

from cosmic.transfer import partials
from harness import make_files


def test_a_remote_user_fills_mounts_shares_and_deletes_a_volume(team):
    ada, bob = team.serve().join("ada"), team.join("bob")
    ada.write("set/a", "sample")
    ada.run("volumes", "create", "data")
    sent = [ada.json("volumes", "cp", "set", "data:")["bytes"] for _ in range(2)]
    assert sent == [6, 0]
    ada.run("run", "--mount", "data", "cd /volumes/data && mkdir made && cp set/a made/b")
    ada.run("volumes", "cp", "data:made", "back")
    assert (ada.cwd / "back/b").read_text() == "sample"
    ada.run("volumes", "cp", "set/a", "data:made/")
    ada.run(
        "run",
        "--mount",
        "data",
        "mkdir -m 700 /volumes/data/made/closed /volumes/data/made/closed/x",
    )
    ada.run("volumes", "rm", "-y", "data:made")
    (counted,) = ada.json("disk")["volumes"]
    assert counted["bytes"] > 0 and bob.json("disk")["volumes"] == bob.json("volumes") == []

    assert "no volume" in bob.run("batch", "--mount", "data@ada", "true", code=1).stderr
    assert "No volume" in team.admin.run("volumes", "cp", "data@ada:", ".", code=1).stderr
    ada.run("volumes", "share", "data", "bob")
    bob.write("mine", "")
    assert "only read" in bob.run("volumes", "cp", "mine", "data@ada:", code=1).stderr
    assert "only read" in bob.run("volumes", "delete", "-y", "data@ada", code=1).stderr
    assert "only read" in bob.run("batch", "--mount", "data@ada:/d:rw", "true", code=1).stderr
    job = bob.create(mounts=["data@ada"])
    assert bob.sh(job, "cat /volumes/data/set/a; ! touch /volumes/data/x") == "sample"

    bob.sh(job, "touch own; ln -s /volumes/data/set/a link")
    bob.run("jobs", "stop", job["id"])
    assert "a job of bob" in ada.run("volumes", "delete", "-y", "data", code=1).stderr
    ada.run("volumes", "share", "data", "bob", "--remove")
    assert "no volume" in bob.run("jobs", "start", job["id"], code=1).stderr
    for path in ("/volumes/data/set/a", "/volumes", "/workspace/../volumes/data"):
        assert "no longer" in bob.run("jobs", "cp", f"{job['id']}:{path}", "taken", code=1).stderr
    bob.run("jobs", "cp", f"{job['id']}:link", "taken", code=1)
    ada.run("volumes", "delete", "-y", "data")
    bob.run("jobs", "cp", f"{job['id']}:own", ".")
    assert ada.json("volumes") == [] and not list(team.admin.state.glob("volumes/*"))


@pytest.mark.in_memory
def test_files_are_listed_and_removed_with_their_partial_copies_but_never_through_a_link(machine):
    make_files(machine.cwd, {"set/a": "one", "set/inner/b": "two", "outside/kept": "three"})
    (machine.cwd / "set/link").symlink_to(machine.cwd / "outside")
    machine.run("volumes", "create", "data")
    machine.run("volumes", "cp", "set", "data:")
    (folder,) = (machine.disk / "volumes").glob("*/set")
    (folder / partials.resumable_name("big", 9, 9)).write_text("cut")
    assert "inner/" in machine.run("volumes", "ls", "data:set").stdout
    assert "link" in machine.run("volumes", "rm", "-y", "data:set/link/kept", code=1).stderr
    assert "--yes" in machine.run("volumes", "rm", "data:set/a", code=1).stderr
    assert "volumes delete" in machine.run("volumes", "rm", "-y", "data:/", code=1).stderr
    for name in ("inner", "link", "big"):
        machine.run("volumes", "rm", "-y", f"data:set/{name}")
    assert [(e["name"], e["size"]) for e in machine.json("volumes", "ls", "data:set")] == [("a", 3)]
    assert (machine.cwd / "outside/kept").exists()
