"""The content store and sync, with the job's scripts run on a folder here."""

import asyncio
import hashlib
import os
import random
import shutil
import tarfile
from contextlib import suppress
from types import SimpleNamespace

import pytest

from cosmic.client.project import scan
from cosmic.client.project.folder import Project
from cosmic.protocol.errors import Conflict, CosmicError, Invalid, NotFound
from cosmic.transfer import archive, file_list
from cosmic.transfer.file_list import Item
from cosmicd.backends.host.layout import Layout
from cosmicd.backends.host.storage import LocalStorage
from cosmicd.backends.interface.launch import ContainerRef
from cosmicd.model.observation import Target
from cosmicd.store.store import Store
from cosmicd.transfer.sync import Syncs
from cosmicd.transfer.uploads import Uploads
from harness import make_files

pytestmark = pytest.mark.anyio


class Folders(LocalStorage):
    read_archive = write_archive = disk_usage = reclaim = None

    async def remove_workspace(self, workspace_id):
        shutil.rmtree(self._layout.workspace(workspace_id), ignore_errors=True)


class Command:
    def __init__(self, process):
        self.wait, self.close_stdin, self._process = process.wait, process.stdin.close, process

    async def read(self, stream):
        return await (self._process.stdout if stream == 1 else self._process.stderr).read(4096)

    async def write(self, data):
        self._process.stdin.write(data)

    def close(self):
        pass


async def tar_of(contents):
    for name, data in contents.items():
        member = tarfile.TarInfo(name)
        member.size = len(data)
        yield archive.header(member) + data + bytes(-len(data) % 512)
    yield archive.END


class Daemon:
    def __init__(self, root):
        self.store, self.layout, self.here = Store(root / "store.db"), Layout(root), root / "here"
        self.here.mkdir()
        backend = SimpleNamespace(storage=Folders(self.layout))
        self.uploads = Uploads(self.store, backend, root / "contents", 0)

    def listed(self):
        project = Project(self.here)
        return scan.scan(project.top, project.entries(), scan.Scan(), "").files

    async def upload(self, owner="ada"):
        files = self.listed()
        offer = await self.uploads.offer(owner, None, file_list.encode(files))
        wanted = {
            i.value: self.here / name for name, i in files.items() if i.value in offer.missing
        }
        contents = {digest: path.read_bytes() for digest, path in wanted.items()}
        await self.uploads.receive(owner, offer.id, tar_of(contents))
        return offer

    async def start_job(self):
        self.workspace_id = (await self.upload()).id
        await self.uploads.fill(self.workspace_id)
        self.there = self.layout.workspace(self.workspace_id)

    async def exec(self, target, argv, as_root):
        argv = [self.there if each == "/workspace" else each for each in argv]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], asyncio.subprocess.PIPE)
        return Command(await asyncio.create_subprocess_exec(*argv, **pipes))

    async def sync(self, force=False):
        names = {"name": "dev", "owner": "ada", "workspace_id": self.workspace_id}
        container = ContainerRef(target=Target("j", 1, 0), stays_up=True, **names)
        return await Syncs(self.store, self, self.uploads).sync(
            container, (await self.upload()).id, force
        )


@pytest.fixture
def daemon(tmp_path):
    made = Daemon(tmp_path)
    yield made
    made.store.close()


def tree(folder):
    def describe(path):
        if path.is_symlink():
            return "link", os.readlink(path)
        return "folder" if path.is_dir() else (path.read_text(), os.access(path, os.X_OK))

    return {str(each.relative_to(folder)): describe(each) for each in folder.rglob("*")}


def change(folder, choose, who):
    path = folder.joinpath(*choose.choices(["a", "-b", "c\n d"], k=choose.randint(1, 3)))
    with suppress(NotADirectoryError, FileExistsError):
        if any(each.is_symlink() for each in path.parents[:2]):
            return
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(True)
        path.parent.mkdir(parents=True, exist_ok=True)
        kind = choose.choice(["file", "file", "file", "link", "folder", "nothing"])
        if kind == "file":
            path.write_text(f"{who} {choose.random()}")
            path.chmod(choose.choice([0o644, 0o755]))
        elif kind == "link":
            path.symlink_to(choose.choice([".", "a"]))
        elif kind == "folder":
            path.mkdir()


@pytest.mark.parametrize("seed", range(3))
async def test_a_job_that_changes_nothing_ends_each_sync_equal_to_the_folder(daemon, seed):
    choose = random.Random(seed)
    make_files(daemon.here, {"a/a": "first"})
    await daemon.start_job()
    for _ in range(12):
        for _ in range(4):
            change(daemon.here, choose, "here")
        assert (await daemon.sync()).conflicts == []
        assert tree(daemon.there) == tree(daemon.here)


@pytest.mark.parametrize("seed", range(3))
async def test_no_sync_loses_a_file_of_the_jobs_or_skips_one_of_mine_in_silence(daemon, seed):
    def files_by(who, folder):
        return {(name, each[0]) for name, each in tree(folder).items() if each[0].startswith(who)}

    choose = random.Random(seed)
    make_files(daemon.here, {"a/a": "first"})
    await daemon.start_job()
    for _ in range(12):
        older = files_by("here", daemon.here)
        for folder, who in ((daemon.here, "here"), (daemon.there, "job"), (daemon.here, "here")):
            change(folder, choose, who)
        made = files_by("job", daemon.there)
        named = tuple(f"{name}/" for name in (await daemon.sync()).conflicts)
        assert files_by("job", daemon.there) == made
        for name, _ in files_by("here", daemon.here) - older - files_by("here", daemon.there):
            assert f"{name}/".startswith(named)


async def test_a_conflict_stands_until_forced_and_force_removes_nothing_of_the_jobs(daemon):
    make_files(daemon.here, {"both": "0", "log": "0", "train.py": "x = 1"})
    await daemon.start_job()
    make_files(daemon.there, {"both": "job", "log": "job"})
    make_files(daemon.here, {"both": "mine"})
    (daemon.here / "log").unlink()
    assert (await daemon.sync()).conflicts == ["both", "log"]
    assert (await daemon.sync()).conflicts == ["both"]
    assert (await daemon.sync(force=True)).written == ["both"]
    assert [(daemon.there / name).read_text() for name in ("both", "log")] == ["mine", "job"]
    times = set()
    for number in range(3):
        make_files(daemon.here, {"train.py": f"x = {number + 2}"})
        await daemon.sync()
        times.add(int((daemon.there / "train.py").stat().st_mtime))
    assert len(times) == 3, "Python would run the bytecode of an earlier edit"


async def test_contents_are_one_users_and_last_as_long_as_a_list_needs_them(daemon):
    make_files(daemon.here, {"kept": "same", "twin": "same", "edited": "one"})
    first = await daemon.upload()
    assert len(first.missing) == len((await daemon.upload("bob")).missing) == 2
    assert await daemon.uploads.offer("eve", first.list_id, b"") is None
    with pytest.raises(NotFound):
        await daemon.uploads.receive("eve", first.id, tar_of({}))
    make_files(daemon.here, {"edited": "two"})
    second, store = await daemon.upload(), daemon.uploads.contents
    assert second.missing == [hashlib.sha256(b"two").hexdigest()]
    assert store.owners_to_sweep() == []
    daemon.store.workspaces.forget(first.id)
    assert store.owners_to_sweep() == ["ada"]
    await store.sweep("ada")
    assert store.of("ada").names() == {second.list_id, *(i.value for i in daemon.listed().values())}
    await daemon.uploads.fill(second.id)
    assert tree(daemon.layout.workspace(second.id)) == tree(daemon.here)


async def test_a_lost_content_fails_its_job_and_the_next_upload_mends_it(daemon, tmp_path):
    make_files(daemon.here, {"a": "one"})
    first = await daemon.upload()
    (tmp_path / "contents/ada" / first.missing[0]).unlink()
    with pytest.raises(Conflict, match="Submit the job again"):
        await daemon.uploads.fill(first.id)
    assert await daemon.uploads.offer("ada", first.list_id, b"") is None
    assert (await daemon.upload()).missing == first.missing
    await daemon.uploads.fill(first.id)
    assert tree(daemon.layout.workspace(first.id)) == tree(daemon.here)


async def test_an_upload_is_whole_only_with_every_content_as_it_was_listed(daemon):
    make_files(daemon.here, {"a": "one"})
    offer = await daemon.uploads.offer("ada", None, file_list.encode(daemon.listed()))
    (digest,) = offer.missing
    for contents, said in (({}, "lacks"), ({digest: b"two"}, "a keeps"), ({digest: b""}, "size")):
        with pytest.raises(CosmicError, match=said):
            await daemon.uploads.receive("ada", offer.id, tar_of(contents))
    assert not daemon.store.workspaces.is_unclaimed_upload("ada", offer.id)
    assert (await daemon.uploads.offer("ada", offer.list_id, b"")).missing == [digest]


@pytest.mark.parametrize("name", ["", "/a", "..", "d/..", "d//a", "link/a", "no/a", "é" * 128])
async def test_a_list_can_name_nothing_outside_its_own_folders(daemon, name):
    files = {"d": Item("d"), "link": Item("l", value="/etc"), name: Item("d")}
    with pytest.raises(Invalid):
        await daemon.uploads.offer("ada", None, file_list.encode(files))
