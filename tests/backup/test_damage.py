"""What `restore --skip-damaged` brings back."""

import io
import random
import shutil
import tarfile
from collections import Counter

import pytest

from cosmic.transfer import archive
from cosmicd.backup import chunking
from cosmicd.backup.packs import Damaged
from cosmicd.backup.repository import Repository


class Files(dict):
    """A backup's files."""

    write = dict.__setitem__
    whole = dict.__getitem__

    def names_in(self, folder):
        return sorted(name.split("/")[1] for name in self if name.startswith(folder))

    def read(self, name, offset, size):
        return self[name][offset : offset + size]

    def count(self, size):
        pass


def members_of(files, links):
    top = tarfile.TarInfo("top")
    top.type = tarfile.DIRTYPE
    yield top, None
    for name, content in files.items():
        member = tarfile.TarInfo(name)
        member.size = len(content)
        yield member, io.BytesIO(content)
    for name, target in links.items():
        member = tarfile.TarInfo(name)
        member.type, member.linkname = tarfile.LNKTYPE, target
        yield member, None


def test_whichever_chunk_is_damaged_each_file_is_whole_or_is_said_to_be_lost(monkeypatch):
    monkeypatch.setattr(chunking, "_PIECE_BYTES", 2048)
    monkeypatch.setattr(chunking, "_GROUP_BYTES", 2048)
    monkeypatch.setattr(chunking, "_OUTLINE_BYTES", 300)
    sizes = [0, 1, 600, 2047, 2048, 0, 2049, 4096, 30_000, 5, 700]
    files = {f"top/{n}": random.Random(n).randbytes(size) for n, size in enumerate(sizes)}
    links = {f"{name}.link": name for name in files}
    packs = Repository(stored := Files()).packs
    stream = chunking.save(packs, members_of(files, links), stored.count)
    packs.flush()
    ((_, index),) = packs._indexes()
    ((pack, chunks),) = index.items()
    everything, offset, seen = {"top", *files, *links}, 0, Counter()
    for digest, size in chunks:
        content = bytearray(stored[f"packs/{pack}"])
        content[offset + size - 1] ^= 1
        offset += size
        repository = Repository(Files(stored | {f"packs/{pack}": bytes(content)}))
        found = repository.members(stream, lost := set())
        if digest == stream[0]:
            with pytest.raises(Damaged, match="list of its files"):
                next(found)
            continue
        back = {member.name: data and b"".join(archive.all_blocks(data)) for member, data in found}
        assert back == {name: files.get(name) for name in back} and not lost & back.keys()
        assert all(links[name] in back for name in links.keys() & back.keys())
        lacking = everything - back.keys()
        assert lost == lacking or (chunking.UNNAMED in lost and digest in stream)
        assert len(back) > len(everything) / 2
        if lost:
            with pytest.raises(Damaged, match="--skip-damaged"):
                list(repository.members(stream))
        seen[digest in stream] += bool(lost)
    assert seen[True] > 5 and seen[False] > 20


def test_chunks_whose_index_is_damaged_are_found_and_a_later_backup_stores_them_again(monkeypatch):
    monkeypatch.setattr("cosmicd.backup.packs._PACK_BYTES", 5000)
    chunks = [b"", b"a" * 99_999, *(random.Random(n).randbytes(2000) for n in range(9))]
    packs = Repository(stored := Files()).packs
    digests = [packs.put(chunk) for chunk in chunks]
    packs.flush()
    (index,) = stored.names_in("indexes")
    stored[f"indexes/{index}"] = stored[f"indexes/{index}"][:-1]
    stored["packs/0123456789abcdef"] = stored[f"packs/{min(packs.used)}"][:-1]

    later = Repository(stored).packs
    assert [later.get(digest) for digest in digests] == chunks
    with pytest.raises(Damaged):
        later.get(bytes(32))
    assert [later.put(chunk) for chunk in chunks] == digests
    later.flush()
    assert not later.used & packs.used and later.used == Repository(stored).packs.usable


def damage(backup, *contents):
    """Flip a bit in the middle of each of these contents, which zstd has stored as they are."""
    for content in contents:
        sample = content[len(content) // 2 :][:32]
        (pack,) = (pack for pack in backup.glob("packs/*") if sample in pack.read_bytes())
        pack.write_bytes(pack.read_bytes().replace(sample, bytes([sample[0] ^ 1]) + sample[1:]))


@pytest.mark.in_memory
def test_jobs_come_back_without_only_their_own_damaged_files(machines, tmp_path):
    here, there = machines(), machines()
    here.write("code", "kept")
    here.run("run", "--name", "spared", "cat code")
    here.write("given", given := random.Random(0).randbytes(100_000))
    script = "echo 0.9 >$COSMIC_OUTPUT_DIR/score; head -c 99999 /dev/urandom >made; echo done"
    here.run("run", "--name", "fit", script)
    here.run("jobs", "cp", "fit:made", made := here.root / "made")
    here.run("backup", tmp_path)
    damage(tmp_path, given, made.read_bytes())

    assert "--skip-damaged" in there.run("restore", tmp_path, code=1).stderr
    outcomes = {item["name"]: item for item in there.json("restore", tmp_path, "--skip-damaged")}
    assert (outcomes["spared"]["status"], outcomes["spared"]["notes"]) == ("restored", [])
    lost = ["fit lost workspace/given", "fit lost workspace/made"]
    assert (outcomes["fit"]["status"], outcomes["fit"]["notes"][1:]) == ("incomplete", lost)
    assert there.json("jobs", "show", "fit")["notices"][-2:] == lost
    assert there.json("jobs", "results", "fit")["files"] == ["score"]
    assert there.logs({"id": "fit"}) == b"done\n"
    there.run("jobs", "rerun", "fit", "--name", "again", "--", "ls; cat code")
    again = there.until({"id": "again"}, "SUCCEEDED")
    assert there.logs(again) == b"code\nkept"


@pytest.mark.no_python
def test_a_disk_and_a_frozen_workspace_come_back_without_their_damaged_files(machines):
    here, there = machines(), machines()
    dev = here.create(name="dev")
    here.sh(dev, "echo a >/opt/tool; echo b >notes")
    contents = {"/opt/library": random.randbytes(100_000), "rows": random.randbytes(100_000)}
    for path, content in contents.items():
        here.run("jobs", "cp", here.write("../sent", content), f"dev:{path}")
    here.run("run", "--name", "fit", "--from", "dev", "--workspace", "copy", "true")
    here.run("backup", "kept")
    damage(kept := here.cwd / "kept", *contents.values())
    shutil.move(kept, there.cwd)

    assert there.run("restore", "kept", code=1).stderr.count("--skip-damaged") == 2
    said = there.run("restore", "kept", "--skip-damaged").stderr
    for name in ("dev", "fit"):
        assert f"{name} lost opt/library\n{name} lost workspace/rows\n" in said
    look = "cat /opt/tool notes; test ! -e /opt/library -a ! -e rows"
    there.run("jobs", "start", "dev")
    assert there.sh(dev, look) == "a\nb\n"
    there.run("jobs", "rerun", "fit", "--name", "again", "--", look)
    again = there.until({"id": "again"}, "SUCCEEDED")
    assert there.logs(again) == b"a\nb\n"
