"""The engine's two calls for archives, made to act alike on Docker and Podman. They block."""

import itertools
import posixpath
from collections.abc import Callable, Iterator
from typing import Any

from docker.errors import APIError

from cosmic.transfer import archive


def put_with_owners(api: Any, container: str, folder: str, tar: Iterator[bytes]) -> None:
    """Unpack a tar into a container, and keep the owners of its files.

    By default Podman gives every file to the container's user, and docker-py has no option against
    it.
    """
    reply = api.put(
        f"{api.base_url}/v{api.api_version}/containers/{container}/archive",
        params={"path": folder, "copyUIDGID": "false"},
        data=tar,
        timeout=api.timeout,
    )
    if not reply.ok:
        raise APIError(reply.reason, reply, reply.json().get("message"))


def get_archive(api: Any, name: str, path: str) -> Iterator[bytes]:
    """Stream a tar of `path` in a container.

    If `path` is a link, it is followed. The engine resolves it inside the container's own files.
    """
    chunks, stat = api.get_archive(name, path, chunk_size=1 << 20)
    if stat["linkTarget"]:
        for _ in chunks:
            pass
        chunks, _ = api.get_archive(name, stat["linkTarget"], chunk_size=1 << 20)
    first = next(chunks, b"")
    whole = itertools.chain([first], chunks)
    if first[:1] != b"/":
        return whole
    # Podman gives the members of a mount's own folder names that begin at /.
    return _renamed(whole, lambda name: f"{posixpath.basename(path)}/{name.lstrip('/')}")


def _renamed(tar: Iterator[bytes], new_name: Callable[[str], str]) -> Iterator[bytes]:
    """Stream a tar with `new_name` applied to its members' names and hard link targets."""

    def members() -> Iterator[archive.Member]:
        for member, data in archive.members_to_end(archive.ChunkReader(tar)):
            member.name = new_name(member.name)
            if member.islnk():
                member.linkname = new_name(member.linkname)
            yield member, data

    return itertools.chain(archive.pack(members()), [archive.END])
