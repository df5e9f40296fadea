"""Differences between trees, made from GNU tar's archives and applied by it."""

import hashlib
import io
import os
import random
import shutil
import subprocess
import tarfile

import pytest

from cosmic.protocol.errors import Incompatible, Invalid
from cosmic.transfer import archive, sparse, writer
from cosmicd.backends.host import local_tar
from cosmicd.backends.rootfs.layers import APPLY
from cosmicd.transfer import tar_deltas
from cosmicd.transfer.contents import Contents
from cosmicd.transfer.held_contents import HeldContents

NAMES = ["a", "b", "c c", "-d", "e\n", "f\udcff", "long" * 40]


def tar_of(folder):
    tar = subprocess.check_output(["tar", "--format=posix", "--sort=name", "-cC", folder, "."])
    return archive.ChunkReader(iter([tar]))


def change_at_random(folder, chance, count):
    for _ in range(count):
        inside = sorted(folder.rglob("*"))
        folders = [folder, *(e for e in inside if e.is_dir() and not e.is_symlink())]
        path, kind = chance.choice(folders) / chance.choice(NAMES), chance.choice("ffddlh-")
        shutil.rmtree(path) if path in folders else path.unlink(missing_ok=True)
        files = [each for each in inside if each.is_file() and not each.is_symlink()]
        if kind == "f":
            # Often only the content tells it from the one before.
            path.write_bytes(chance.randbytes(4))
            path.chmod(chance.choice((0o644, 0o644, 0o755)))
            os.utime(path, (0, chance.choice((1, 1, 2))))
        elif kind == "d":
            path.mkdir()
        elif kind == "l":
            path.symlink_to(chance.choice(NAMES))
        elif kind == "h" and files:
            os.link(chance.choice(files), path)


@pytest.mark.parametrize("seed", range(40))
def test_the_changes_make_the_basis_into_the_disk(seed, tmp_path):
    chance, basis, disk, layer = random.Random(seed), *(tmp_path / each for each in "bdl")
    basis.mkdir()
    change_at_random(basis, chance, 40)
    subprocess.run(["cp", "-a", basis, disk], check=True)
    change_at_random(disk, chance, 10)
    changes = tar_deltas.DiskChanges(tar_deltas.index_of(tar_of(basis)), tmp_path)
    layer.mkdir()
    (layer / "files.tar").write_bytes(b"".join(changes.tar(tar_of(disk))))
    (layer / "retyped").write_bytes(changes.retyped())
    (layer / "removed").write_bytes(changes.removed())
    in_basis = APPLY.replace("\ncd /\n", "\n")
    assert in_basis != APPLY
    subprocess.run(["sh", "-c", in_basis, "sh", layer], cwd=basis, check=True)
    assert tar_deltas.index_of(tar_of(basis)) == tar_deltas.index_of(tar_of(disk))

    again = tar_deltas.DiskChanges(tar_deltas.index_of(tar_of(basis)), tmp_path)
    assert b"".join(again.tar(tar_of(disk))) + again.removed() == archive.END


def test_a_folder_that_a_tar_does_not_list_stays_for_the_files_in_it(tmp_path):
    (tmp_path / "a/b").mkdir(parents=True)
    (tmp_path / "a/b/kept").touch()
    (tmp_path / "a/gone").touch()
    changes = tar_deltas.DiskChanges(tar_deltas.index_of(tar_of(tmp_path)), tmp_path)
    disk = subprocess.check_output(["tar", "-cC", tmp_path, "./a/b/kept"])
    assert b"".join(changes.tar(archive.ChunkReader(iter([disk])))) == archive.END
    assert changes.removed() == b"./a/gone\0"


def with_holes(folder):
    """A folder with an attribute, and two files of 1 TiB that are nearly all holes."""
    folder.mkdir()
    os.setxattr(folder, "user.kind", b"data")
    for name in ("ends in a hole", "é" * 100):
        with (folder / name).open("wb") as file:
            for offset in (5, 1 << 30):
                os.pwrite(file.fileno(), b"data", offset)
            file.truncate(1 << 40)
        os.setxattr(folder / name, "user.a=b", b"\0\xff")
    with (folder / ("é" * 100)).open("ab") as file:
        file.write(b"end")
    (folder / "plain").write_bytes(b"after them")
    return folder


def outline(folder):
    def facts(path):
        with path.open("rb") as file:
            samples = [os.pread(file.fileno(), 16, at) for at in (0, 1 << 30, (1 << 40) - 8)]
        assert path.stat().st_blocks < 1000
        return path.stat().st_size, samples, [os.getxattr(path, key) for key in os.listxattr(path)]

    return os.listxattr(folder), {path.name: facts(path) for path in folder.iterdir()}


@pytest.mark.parametrize("unpacker", ["GNU tar", "writer"])
def test_holes_and_attributes_outlast_a_move(tmp_path, unpacker):
    folder, there = with_holes(tmp_path / "workspace"), tmp_path / "there"
    tar = subprocess.check_output(["tar", *local_tar.EXACT, "-cC", tmp_path, folder.name])
    sent = tar_deltas.with_references(archive.ChunkReader(iter([tar])), {"": 1 << 40}, tmp_path)
    held = HeldContents(Contents(tmp_path / "contents"), None)
    tar = b"".join(tar_deltas.resolve_references(archive.ChunkReader(sent), held))
    there.mkdir()
    if unpacker == "writer":
        writer.unpack(archive.members(io.BytesIO(tar)), there)
    else:
        subprocess.run(["tar", *local_tar.XATTRS, "-xC", there], input=tar, check=True)
    assert outline(there / folder.name) == outline(folder)


def test_a_sparse_file_whose_size_is_in_an_extended_header_is_read_whole():
    """GNU tar writes that header for more than 8 GiB of data."""
    member = tarfile.TarInfo("weights")
    member.size = 2052
    stored, table = sparse.as_stored(member, [(2048, 4)])
    stored.pax_headers["size"] = str(stored.size)
    tar = archive.pax_header(stored) + table + b"data".ljust(512, b"\0")
    tar += archive.header(tarfile.TarInfo("next")) + archive.END
    members = archive.members(io.BytesIO(tar))
    found = [(entry.name, data.read(entry.size)) for entry, data in members]
    assert found == [("weights", bytes(2048) + b"data"), ("next", b"")]


@pytest.mark.parametrize("extents", [[(0, -1)], [(9, 1), (0, 1)], [(0, 11)], [(-5, 1)]])
def test_a_sparse_file_with_an_impossible_map_is_refused(extents):
    member = tarfile.TarInfo("weights")
    member.size = 10
    stored, table = sparse.as_stored(member, extents)
    tar = archive.pax_header(stored) + table + bytes(512) + archive.END
    with pytest.raises(Invalid, match="out of order"):
        list(archive.members(io.BytesIO(tar)))


def test_contents_that_the_other_side_has_are_not_sent_and_come_back(tmp_path):
    (folder := tmp_path / "workspace").mkdir()
    known, contents = os.urandom(1 << 20), Contents(tmp_path / "contents")
    (folder / "known").write_bytes(known)
    (folder / "as large").write_bytes(known[::-1])
    with contents.adding() as put:
        put([known])
    (frozen := tmp_path / "frozen").mkdir()
    (frozen / "link").symlink_to(folder / "as large")
    for copy in (frozen / "earlier name", folder / "weights"):
        copy.write_bytes(known[1:])
    held = HeldContents(contents, frozen)
    assert len(held.sizes()) == 2
    sent = b"".join(tar_deltas.with_references(tar_of(folder), held.sizes(), tmp_path))
    assert len(sent) < 1.1 * len(known)

    def whole():
        return archive.ChunkReader(
            tar_deltas.resolve_references(archive.ChunkReader(iter([sent])), held)
        )

    assert tar_deltas.index_of(whole()) == tar_deltas.index_of(tar_of(folder))
    contents.remove([hashlib.sha256(known).hexdigest()])
    with pytest.raises(Incompatible):
        whole().read_to_end()
