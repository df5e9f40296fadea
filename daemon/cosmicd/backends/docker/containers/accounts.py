"""Running a job as any uid. Programs look a uid up for its name and home, and fail without one."""

import os
import tarfile
from typing import Any

from docker.errors import NotFound

from cosmic.transfer import archive
from cosmicd.backends.docker.engine.connection import Engine
from cosmicd.backends.docker.engine.host import Host
from cosmicd.backends.docker.engine.tar_calls import get_archive, put_with_owners
from cosmicd.backends.interface.launch import Launch

# Homes are not under /home, because people mount the machine's own /home there.
HOME = "/cosmic/home"
_MAX_TABLE_BYTES = 4 << 20


def user_of(launch: Launch, host: Host) -> str | None:
    """Return the job's UID:GID, or None if it runs as the image's user.

    Under rootless Docker, the root of a container is the user who runs the engine.
    """
    user = launch.environment.user
    return "0:0" if user and host.rootless and user.startswith(f"{os.getuid()}:") else user


async def add_account(engine: Engine, launch: Launch) -> None:
    """Add an account and a home for the job's user to a container that has not started.

    A user that the image already names, such as `nobody`, gets only the home.
    """
    user = user_of(launch, await engine.host())
    if not user or {"/etc", "/etc/passwd", "/etc/group"} & {
        mount.target for mount in launch.mounts
    }:
        return
    uid, gid = map(int, user.split(":"))
    container = engine.container_name(launch.target)

    def add(api: Any) -> None:
        passwd, group = (_read(api, container, path) for path in ("/etc/passwd", "/etc/group"))
        home = tarfile.TarInfo(f"{HOME[1:]}/user{uid}")
        home.type, home.mode, home.uid, home.gid = tarfile.DIRTYPE, 0o755, uid, gid
        members = [archive.header(home)]
        if group is not None and not _has_id(group, gid):
            members.append(_file("etc/group", group, f"group{gid}:x:{gid}:"))
        if passwd is not None and not _has_id(passwd, uid):
            shell = "/bin/sh" if _read(api, container, "/bin/bash") == b"" else "/bin/bash"
            line = f"user{uid}:x:{uid}:{gid}::/{home.name}:{shell}"
            members.append(_file("etc/passwd", passwd, line))
        put_with_owners(api, container, "/", iter([*members, archive.END]))

    await engine.call(add)


def _read(api: Any, container: str, path: str) -> bytes | None:
    """Read a file of the container. Return b"" if it is absent, None if it is no small file."""
    try:
        tar = archive.ChunkReader(get_archive(api, container, path))
        for member, data in archive.members(tar):
            return data.read(member.size) if data and member.size <= _MAX_TABLE_BYTES else None
    except NotFound:
        pass
    return b""


def _has_id(table: bytes, number: int) -> bool:
    return any(line.split(b":")[2:3] == [b"%d" % number] for line in table.splitlines())


def _file(name: str, table: bytes, line: str) -> bytes:
    """Return a tar member `name` that holds `table` with `line` appended."""
    content = b"\n".join([*table.splitlines(), line.encode(), b""])
    member = tarfile.TarInfo(name)
    member.size = len(content)
    return archive.header(member) + content + bytes(-len(content) % tarfile.BLOCKSIZE)
