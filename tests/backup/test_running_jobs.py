"""Backups of folders that a job changes while they are read."""

import asyncio
import itertools
import posixpath
import tarfile
import time

import pytest

from cosmicd.backup.records import Folder
from cosmicd.backup.saving.rounds import Round, Rounds
from cosmicd.store.store import Store


class ChangingFolder:
    """Files that `change` alters just before each of some reads. It is read as tar reads."""

    def __init__(self, files, change, at_reads):
        self.files, self.change, self.at_reads = dict(files), change, at_reads
        self.reads, self.stored = itertools.count(), {}

    async def list_all(self):
        folders = {posixpath.dirname(path): (0, 0) for path in self.files if path.count("/") > 1}
        return folders | {path: (len(content), 0) for path, content in self.files.items()}

    def members(self, paths):
        for path in paths:
            if next(self.reads) in self.at_reads:
                self.change(self.files)
            member = tarfile.TarInfo(path)
            if any(name.startswith(f"{path}/") for name in self.files):
                member.type = tarfile.DIRTYPE
            if member.isdir() or path in self.files:
                yield member, self.files.get(path)

    async def read(self, this):
        chosen = this.choose(self.members(sorted(await self.list_all())))
        self.stored |= {member.name: content for member, content in chosen}
        return Folder(tar=[])

    def back_up(self):
        """Return the files and empty folders that a restore would give, and what is left out."""
        folder = asyncio.run(Rounds().save(self.list_all, self.read))
        dropped = {*folder.left_out, *folder.removed}
        back = {path: self.stored[path] for path in self.stored.keys() - dropped}
        full_folders = {posixpath.dirname(path) for path in back}
        return {path: back[path] for path in back.keys() - full_folders}, folder.left_out


def checkpoint(step):
    return {f"./ck{step}/{name}": name * step for name in ("model", "optimizer", "state")}


def rotate(files):
    step = len(next(content for path, content in files.items() if "model" in path)) // 5
    for path in checkpoint(step):
        del files[path]
    files |= checkpoint(step + 1)


STILL = {"./a": "a", "./z": "z"}


@pytest.mark.parametrize("at_reads", [*itertools.combinations(range(14), 2)])
def test_whenever_checkpoints_are_rotated_one_comes_back_and_none_in_part(at_reads):
    back, left_out = ChangingFolder(STILL | checkpoint(1), rotate, at_reads).back_up()
    steps = [step for step in (1, 2, 3) if checkpoint(step).keys() & back.keys()]
    assert steps and not left_out
    assert back == STILL | {path: text for step in steps for path, text in checkpoint(step).items()}


def test_checkpoints_that_always_go_before_they_are_read_are_named():
    # Each round's third read is of the first file in the checkpoint's folder.
    back, left_out = ChangingFolder(STILL | checkpoint(1), rotate, range(2, 99, 6)).back_up()
    assert (back, left_out) == (STILL, [*checkpoint(5)])


def test_a_later_round_skips_the_largest_of_what_it_does_not_want():
    sizes = {"w/data": 0, "w/data/1": 5, "w/data/2": 5, "w/run": 0, "w/run/old": 7, "w/run/new": 9}
    listed = {path: (size, 0) for path, size in sizes.items()}
    later = Round(listed, wanted={"w/run/new"}, is_first=False, choose=iter)
    assert later.outermost_unwanted() == ["w/data", "w/run/old"]


@pytest.mark.in_memory
def test_a_batch_job_that_has_ended_since_a_backup_began_counts_as_mounting_its_volume(machine):
    machine.run("volumes", "create", "data")
    began_at = time.time()
    machine.run("run", "--name", "fit", "--mount", "data", "true")
    machine.run("daemon", "stop")
    (database,) = machine.root.glob("**/store.db")
    (volume,) = (store := Store(database)).accounts.volumes.values()
    assert [job.name for job in store.mounting(volume.path, began_at)] == ["fit"]
    assert store.mounting(volume.path, time.time()) == store.mounting(volume.path) == []


# It saves a new checkpoint, and deletes the old one, once something has begun to read that.
TRAINER = """
import ctypes, os, shutil, sys
os.chdir(sys.argv[1])
def save(folder):
    os.mkdir(folder, 0o700)
    for shard in range(40):
        with open(f"{folder}/{shard}", "wb") as file:
            file.write(os.urandom(400_000))
save("step1"), save("../unread")
os.symlink("step1", "latest")
libc = ctypes.CDLL(None)
libc.inotify_add_watch(events := libc.inotify_init(), b"step1", 1)
if not os.fork():
    os.closerange(0, 3)
    while not os.read(events, 4096)[16:].strip(b"\\0")[:1].isdigit():
        pass
    os.rename("step1", "../trash"), shutil.rmtree("../trash")
    os.rename("../unread", "step20"), os.symlink("step20", "new"), os.replace("new", "latest")
"""


@pytest.mark.long
def test_a_rotated_checkpoint_comes_back_and_a_half_written_file_is_named(machines):
    here, there = machines(), machines()
    here.run("volumes", "create", "data")
    dev = here.create(name="dev", mounts=["data"])
    for folder in (folders := ["/volumes/data/run", "/workspace/run"]):
        here.sh(dev, f"mkdir {folder}")
        here.run("jobs", "exec", "dev", "--", "python3", "-c", TRAINER, folder)
    here.sh(dev, "(while :; do head -c 9 /dev/zero; sleep 0.05; done >/opt/model.pt 2>&1 &)")
    said = here.run("backup", "kept", code=1).stderr
    assert "dev: /opt/model.pt never kept still" in said and "left out" not in said

    there.run("restore", here.cwd / "kept")
    there.run("jobs", "start", "dev")
    for folder in folders:
        look = f"cd {folder}; ls; cat latest/* | sha256sum"
        assert there.sh(dev, look) == here.sh(dev, look) and "step20" in here.sh(dev, look)


@pytest.mark.no_python
def test_the_files_that_the_engine_mounts_in_a_new_job_do_not_count_as_half_written(machine):
    machine.create(name="dev")
    assert {item["status"] for item in machine.json("backup", "kept")} == {"saved"}
