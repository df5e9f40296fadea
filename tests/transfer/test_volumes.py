"""Users' own volumes, and copies that go on from where they were cut."""

import io
import os
import random

import pytest

from cosmic.protocol.errors import Conflict, Invalid
from cosmic.transfer import mirror
from harness import make_files


def tar_for(source, destination):
    ours, theirs = (dict(mirror.listing(each, "set")) for each in (source, destination))
    lacking = dict(mirror.wanted(ours, "set", theirs, "set"))
    return b"".join(mirror.packed(source, lacking)), sum(lacking.values())


def tree(root):
    return {str(e.relative_to(root)): e.is_file() and e.read_bytes() for e in root.rglob("*")}


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_cut_copy_goes_on_unless_its_file_has_changed(tmp_path, is_edited):
    source, destination = tmp_path / "a", tmp_path / "b"
    make_files(source, {"set/a": "one", os.fsdecode(b"set/z\xff/\n"): "two"})
    (source / "set/big").write_bytes(random.randbytes(5 << 20))
    (source / "set/link").symlink_to("a")
    destination.mkdir()
    with pytest.raises(Invalid, match="cut short"):
        mirror.unpack(io.BytesIO(tar_for(source, destination)[0][: 7 << 19]), destination)
    assert not (destination / "set/big").exists()
    if is_edited:
        (source / "set/big").write_bytes(random.randbytes(5 << 20))
    tar, size = tar_for(source, destination)
    assert size == ((5 if is_edited else 2) << 20) + 3
    mirror.unpack(io.BytesIO(tar), destination)
    assert tree(destination) == tree(source) and (destination / "set/link").is_symlink()
    assert tar_for(source, destination)[1] == 0


def test_no_link_leads_a_copy_out_of_its_tree(tmp_path):
    make_files(tmp_path, {"outside/secret": "x", "source/set/secret": "y"})
    (root := tmp_path / "volume").mkdir()
    (root / "set").symlink_to(tmp_path / "outside")
    with pytest.raises(Conflict, match="No link is followed"):
        list(mirror.packed(root, [("set/secret", "x", 0)]))
    with pytest.raises(Conflict, match="No link is followed"):
        list(mirror.listing(root, "set/secret"))
    with pytest.raises(Invalid, match="a file or a link"):
        mirror.unpack(io.BytesIO(tar_for(tmp_path / "source", root)[0]), root)
    assert (tmp_path / "outside/secret").read_text() == "x"


def test_a_remote_user_fills_mounts_shares_and_deletes_a_volume(team):
    ada, bob = team.serve().join("ada"), team.join("bob")
    ada.write("set/a", "sample")
    ada.run("volumes", "create", "data")
    sent = [ada.json("volumes", "cp", "set", "data:")["bytes"] for _ in range(2)]
    assert sent == [6, 0]
    ada.run("run", "--mount", "data", "cd /volumes/data && mkdir made && cp set/a made/b")
    ada.run("volumes", "cp", "data:made", "back")
    assert (ada.cwd / "back/b").read_text() == "sample"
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

    bob.run("jobs", "stop", job["id"])
    assert "a job of bob" in ada.run("volumes", "delete", "-y", "data", code=1).stderr
    ada.run("volumes", "share", "data", "bob", "--remove")
    assert "no volume" in bob.run("jobs", "start", job["id"], code=1).stderr
    bob.run("jobs", "delete", "-y", job["id"])
    ada.run("volumes", "delete", "-y", "data")
    assert ada.json("volumes") == [] and not list(team.admin.state.glob("volumes/*"))


@pytest.mark.in_memory
def test_files_are_listed_and_removed_with_their_partial_copies_but_never_through_a_link(machine):
    make_files(machine.cwd, {"set/a": "one", "set/inner/b": "two", "outside/kept": "three"})
    (machine.cwd / "set/link").symlink_to(machine.cwd / "outside")
    machine.run("volumes", "create", "data")
    machine.run("volumes", "cp", "set", "data:")
    (folder,) = (machine.disk / "volumes").glob("*/set")
    (folder / mirror._partial_name("big", 9, 9)).write_text("cut")
    assert "inner/" in machine.run("volumes", "ls", "data:set").stdout
    assert "link" in machine.run("volumes", "rm", "-y", "data:set/link/kept", code=1).stderr
    assert "--yes" in machine.run("volumes", "rm", "data:set/a", code=1).stderr
    assert "volumes delete" in machine.run("volumes", "rm", "-y", "data:/", code=1).stderr
    for name in ("inner", "link", "big"):
        machine.run("volumes", "rm", "-y", f"data:set/{name}")
    assert [(e["name"], e["size"]) for e in machine.json("volumes", "ls", "data:set")] == [("a", 3)]
    assert (machine.cwd / "outside/kept").exists()
