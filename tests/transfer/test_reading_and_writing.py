"""The reader and the writer that every copy uses."""

import io
import os
import random
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from cosmic.protocol.errors import Conflict, Invalid
from cosmic.transfer import archive, changing_files, links, mirror, reader, tree, writer
from harness import make_files


def lacking(source, destination):
    ours, theirs = (tree.listing(root, "set") for root in (source, destination))
    return mirror.lacking(ours, "set", theirs, "set")


def tar_for(source, destination):
    wanted = lacking(source, destination)
    blocks = archive.pack(reader.read(source, wanted), archive.pax_header)
    return b"".join([*blocks, archive.END]), sum(wanted.values())


def unpack(tar, root):
    return writer.unpack(archive.members(io.BytesIO(tar)), root)


def contents(root):
    return {
        str(path.relative_to(root)): path.is_file() and path.read_bytes()
        for path in root.rglob("*")
    }


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source/set").mkdir(parents=True)
    return tmp_path / "source"


@pytest.fixture
def destination(tmp_path):
    (tmp_path / "destination").mkdir()
    return tmp_path / "destination"


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_cut_copy_goes_on_unless_its_file_has_changed(source, destination, is_edited):
    make_files(source, {"set/a": "one", os.fsdecode(b"set/z\xff/\n"): "two"})
    (source / "set/big").write_bytes(random.randbytes(5 << 20))
    (source / "set/link").symlink_to("a")
    with pytest.raises(Invalid, match="cut short"):
        unpack(tar_for(source, destination)[0][: 7 << 19], destination)
    assert not (destination / "set/big").exists()
    if is_edited:
        (source / "set/big").write_bytes(random.randbytes(5 << 20))
    tar, size = tar_for(source, destination)
    assert size == ((5 if is_edited else 2) << 20) + 3
    unpack(tar, destination)
    assert contents(destination) == contents(source) and (destination / "set/link").is_symlink()
    assert tar_for(source, destination)[1] == 0


def test_no_link_leads_a_copy_out_of_its_tree(tmp_path, source, destination):
    make_files(tmp_path, {"outside/secret": "x", "source/set/secret": "y"})
    (destination / "set").symlink_to(tmp_path / "outside")
    with pytest.raises(Conflict, match="No link is followed"):
        list(reader.read(destination, [reader.Wanted("set/secret", "x")]))
    with pytest.raises(Conflict, match="No link is followed"):
        tree.listing(destination, "set/secret")
    with pytest.raises(Invalid, match="a file or a link"):
        unpack(tar_for(source, destination)[0], destination)
    assert (tmp_path / "outside/secret").read_text() == "x"


class Held:
    """A file's content that stops after its first block, until it is released."""

    def __init__(self, data):
        self._data, self._reads = data, 0
        self.reached, self.released = threading.Event(), threading.Event()

    def read(self, size):
        self._reads += 1
        if self._reads == 2:
            self.reached.set()
            self.released.wait()
        return self._data.read(size)


@pytest.mark.parametrize("second_is_listed_later", [False, True])
def test_two_copies_of_one_file_at_once_both_succeed(source, destination, second_is_listed_later):
    (source / "set/big").write_bytes(random.randbytes(3 << 20))
    tar, _ = tar_for(source, destination)
    members = archive.members(io.BytesIO(tar))
    folder, (member, data) = next(members), next(members)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(writer.unpack, [folder, (member, held := Held(data))], destination)
        held.reached.wait()
        if second_is_listed_later:
            tar, size = tar_for(source, destination)
            assert size == 2 << 20
        second = pool.submit(unpack, tar, destination)
        held.released.set()
        assert first.result().names == second.result().names == ["set/big"]
    assert contents(destination) == contents(source)


@pytest.mark.parametrize(
    ("before", "mode", "added", "is_copied"),
    [
        (b"step 1\n", "ab", b"step 2\n", True),
        (b"\0weights", "ab", b"\0more", False),
        (b"step 1\n", "wb", b"another run\n", False),
        (b"\0weights", "wb", b"\0WEIGHTS", False),
    ],
)
def test_a_file_that_changes_as_it_is_read_is_copied_only_if_it_is_a_growing_log(
    source, destination, before, mode, added, is_copied
):
    (file := source / "set/file").write_bytes(before)
    os.utime(file, (1, 1))
    make_files(destination, {"set/file": "old"})

    def changed_meanwhile():
        for member in reader.read(source, lacking(source, destination)):
            with file.open(mode) as opened:
                opened.write(added)
            yield member

    if is_copied:
        writer.unpack(changed_meanwhile(), destination)
    else:
        with pytest.raises(Conflict, match="changed while it was copied"):
            writer.unpack(changed_meanwhile(), destination)
    assert (destination / "set/file").read_bytes() == (before if is_copied else b"old")


def file_member(name, content):
    (member := tarfile.TarInfo(name)).size = len(content)
    return member, io.BytesIO(content)


def test_a_later_version_in_an_archive_wins_and_a_withdrawn_file_leaves_the_old_one(destination):
    make_files(destination, {"again": "old", "withdrawn": "old"})
    members = [file_member("again", b"torn"), file_member("withdrawn", b"torn")]
    members += [file_member("again", b"whole"), (changing_files.withdrawal("withdrawn"), None)]
    written = writer.unpack(members, destination)
    assert contents(destination) == {"again": b"whole", "withdrawn": b"old"}
    with pytest.raises(Conflict, match="withdrawn kept changing"):
        written.require_all()


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("/out/epoch9.pt", "../epoch9.pt"),
        ("/out", ".."),
        ("../../out/epoch9.pt", "../epoch9.pt"),
        ("../epoch9.pt", "../epoch9.pt"),
        ("/outside/epoch9.pt", "/outside/epoch9.pt"),
        ("../../data", "../../data"),
    ],
)
def test_a_link_into_the_copy_becomes_relative(target, expected):
    assert links.portable_target(target, "/out/run/last.ckpt", "/out") == expected
