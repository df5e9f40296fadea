"""Listings and layers, with the real find and tar on seeded random trees."""

import asyncio
import os
import random
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cosmicd.backends.rootfs.layers import DiskChanged, check_settled
from cosmicd.backends.rootfs.listings import Listing, changes_between, is_installed

NAMES = ["a", "b", "c d", "-e", "new\nline"]


def listing_of(root, file):
    argv = ["find", ".", "-mindepth", "1", "-printf", r"%C@ %s %y /%P\0"]
    file.write_bytes(b"gnu\n\0" + subprocess.run(argv, cwd=root, capture_output=True).stdout)
    return Listing(file)


def contents(root):
    found = {}
    for folder, folders, files in os.walk(root):
        for path in (os.path.join(folder, name) for name in folders + files):
            is_link, name = os.path.islink(path), os.path.relpath(path, root)
            found[name] = (
                os.readlink(path) if is_link else os.path.isdir(path) or os.path.getsize(path)
            )
    return found


def remove(path):
    subprocess.run(["rm", "-rf", "--", path], check=True)


def churn(root, chance):
    for _ in range(12):
        folders = [root, *(root / name for name, kind in contents(root).items() if kind is True)]
        path, other = (chance.choice(sorted(folders)) / chance.choice(NAMES) for _ in range(2))
        if path.is_dir() and not path.is_symlink() and chance.random() < 0.4:
            if not os.path.lexists(other) and path not in other.parents:
                path.rename(other)
            continue
        remove(path)
        match chance.choice(["folder", "folder", "file", "link", "nothing"]):
            case "folder":
                path.mkdir()
            case "file":
                path.write_bytes(bytes(chance.randrange(2, 999)))
            case "link":
                path.symlink_to(os.path.relpath(other.parent, path.parent))


@pytest.mark.parametrize("seed", range(10))
def test_the_changes_turn_the_old_tree_into_the_new(tmp_path, seed):
    chance, live, copy = random.Random(seed), tmp_path / "live", tmp_path / "copy"
    live.mkdir()
    churn(live, chance)
    churn(live, chance)
    shutil.copytree(live, copy, symlinks=True)
    before = listing_of(live, tmp_path / "before")
    churn(live, chance)
    changes = changes_between([before], listing_of(live, tmp_path / "now"))
    for path in changes.retyped:
        remove(bytes(copy) + path)
    names = b"".join(b"." + file.path + b"\0" for file in changes.written)
    tar = subprocess.run(
        ["tar", "-c", "--no-recursion", "--null", "-T", "-"],
        cwd=live,
        input=names,
        capture_output=True,
    )
    subprocess.run(["tar", "-x"], cwd=copy, input=tar.stdout, check=True)
    for path in changes.removed:
        remove(bytes(copy) + path)
    assert contents(copy) == contents(live)


def test_mounts_and_the_toolkits_links_are_no_part_of_a_layer(tmp_path):
    mounts = b"gnu\n/my\\040data\n/usr/lib/libcuda.so.580.1\0"
    paths = [b"d /my data", b"f /usr/lib/libcuda.so.580.1", b"l /usr/lib/libcuda.so.1"]
    paths += [
        b"f /etc/ld.so.cache",
        b"f /etc/ld.so.conf.d/zz-nvcr-1.conf",
        b"l /usr/lib/libnvinfer.so",
    ]
    (tmp_path / "before").write_bytes(mounts)
    (tmp_path / "now").write_bytes(mounts + b"".join(b"1.5 9 %s\0" % path for path in paths))
    changes = changes_between([Listing(tmp_path / "before")], Listing(tmp_path / "now"))
    assert [file.path for file in changes.written] == [b"/usr/lib/libnvinfer.so"] and changes.relink


@pytest.mark.parametrize(
    "path",
    [
        "/usr/lib/python3/dist-packages/torch/_C.so",
        "/root/.venv/lib/python3.11/site-packages/numpy/version.py",
        "/opt/conda/conda-meta/numpy-2.1.json",
        "/opt/conda/envs/ml/bin/python",
        "/usr/local/cuda/lib64/libcublas.so.12",
        "/usr/share/doc/gcc/copyright.dpkg-new",
        "/usr/include/stdio.h",
        "/var/lib/dpkg/updates/0001",
        "/lib/apk/db/installed",
        "/app/node_modules/left-pad/index.js",
    ],
)
def test_what_a_package_manager_writes_is_waited_for(path):
    assert is_installed(path.encode())


@pytest.mark.parametrize(
    "path",
    [
        "/opt/ml/output/train.out",
        "/opt/ml/checkpoints/step-100.pt",
        "/opt/data/librispeech/shard-7",
        "/usr/src/app/runs/events.out.tfevents.1",
        "/var/lib/postgresql/data/pg_wal/0001",
        "/etc/app/state.json",
        "/root/lib/nohup.out",
        "/usr/lib/python3/__pycache__/os.pyc",
    ],
)
def test_a_jobs_own_data_is_not_taken_for_an_install(path):
    assert not is_installed(path.encode())


def test_a_capture_that_gives_up_names_the_file_that_keeps_changing(tmp_path):
    async def shell(script, stdin, stdout, most_bytes):
        stdout.write_bytes(b"gnu\n\0" + b"2 9 f /opt/train.out\0" + b"2 9 f /usr/bin/tool\0")
        return 0

    (tmp_path / "before").write_bytes(b"gnu\n\0")
    with pytest.raises(DiskChanged) as caught:
        asyncio.run(check_settled(shell, Listing(tmp_path / "before"), tmp_path / "later"))
    assert str(caught.value.as_refusal("dev")).startswith("'/usr/bin/tool' keeps changing in dev")


@pytest.mark.parametrize(
    ("record", "is_whole"),
    [
        (b"1799082265 9 f /opt/a.b", True),
        (b"1799082265 9 -rw-r--r-- /opt/a", True),
        (b"1799082265.0000000000 9 f /opt/a", False),
    ],
)
def test_a_listing_knows_whether_two_changes_in_one_second_look_alike(tmp_path, record, is_whole):
    (tmp_path / "listing").write_bytes(b"gnu\n/etc/resolv.conf\n\0" + record + b"\0")
    assert Listing(tmp_path / "listing").has_whole_seconds is is_whole


@given(st.lists(st.binary() | st.from_regex(rb"\d{1,30} \d{1,30} . /.*", fullmatch=True)))
def test_any_listing_can_be_read(tmp_path_factory, records):
    file = tmp_path_factory.getbasetemp() / "listing"
    file.write_bytes(b"\0".join(records))
    listing = Listing(file)
    assert listing.space() >= 0 and not changes_between([listing], listing)
