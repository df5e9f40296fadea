"""What a pod gets of the files that have waited on the daemon's disk."""

import io
import tarfile

import pytest

from cosmicd.backends.kubernetes.rootfs.captures import would_be_missed
from cosmicd.backends.kubernetes.storage import owners


def member(name, kind, mode, uid, **more):
    made = tarfile.TarInfo(name)
    made.type, made.mode, made.uid, made.gid, made.linkname = (
        kind,
        mode,
        uid,
        50,
        more.get("to", ""),
    )
    return made, io.BytesIO() if kind == tarfile.REGTYPE else None


@pytest.mark.anyio
async def test_files_get_their_owners_and_modes_back(tmp_path):
    members = [
        member("keys", tarfile.DIRTYPE, 0o2500, 0),
        member("keys/id", tarfile.REGTYPE, 0o000, 3_000_000),
        member("keys/same", tarfile.LNKTYPE, 0o000, 3_000_000, to="keys/id"),
        member("tool", tarfile.REGTYPE, 0o4711, 1000),
    ]
    owners.unpack(members, tmp_path)
    assert (tmp_path / "keys/id").stat().st_mode & 0o7777 == 0o666
    (tmp_path / "uploaded").touch()
    (tmp_path / "uploaded").chmod(0o666)

    chunks = [chunk async for chunk in owners.packed(tmp_path, ["keys", "tool", "uploaded"])]
    with tarfile.open(fileobj=io.BytesIO(b"".join(chunks))) as tar:
        *noted, uploaded = tar.getmembers()
    sent = {m.name: (m.mode, m.uid, m.gid, "") for m, _ in members}
    got = {m.name: (m.mode, m.uid, m.gid, m.uname) for m in noted if not m.islnk()}
    assert len(got) == 3 and got.items() <= sent.items()
    assert uploaded.mode == 0o666
    assert not any("cosmic" in name for m in noted for name in m.pax_headers)


@pytest.mark.parametrize(
    "path", ["/etc/app.conf", "/opt/model.pt", "/root/.netrc", "/tmp/bin/x", "/"]
)
def test_a_snapshot_is_refused_if_it_would_lack(path):
    assert would_be_missed(path.encode())


@pytest.mark.parametrize("path", ["/tmp/note", "/root/.ash_history", "/var/log/x", "/etc/hosts"])
def test_a_snapshot_can_do_without(path):
    assert not would_be_missed(path.encode())
