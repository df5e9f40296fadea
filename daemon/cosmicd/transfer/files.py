"""Files into and out of a job, as tar streams.

A running job's own tar does the work where it has one: it sees every mount, writes as the job's
user, and unlike an engine's archive calls it does not hold up `stop` or a new shell meanwhile.
"""

import math
import os
import posixpath
import re
import secrets
import tarfile
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Awaitable,
    Callable,
    Sequence,
)
from contextlib import aclosing, closing, suppress
from dataclasses import replace

from cosmic.protocol.errors import Conflict, Invalid, NotFound
from cosmic.transfer import archive
from cosmic.transfer.tree import Versions
from cosmicd import aio, tar_streams
from cosmicd.backends.interface import Backend
from cosmicd.backends.interface.launch import ContainerRef
from cosmicd.backends.shell import ScriptFailed, Shell, stderr_of
from cosmicd.guest.paths import WORKSPACE
from cosmicd.guest.scripts import script_text
from cosmicd.tar_streams import Chunks

_SEND = script_text("files/gnu_tar.sh") + script_text("files/send_files.sh")
_RECEIVE = script_text("files/receive_files.sh")
_LIST = script_text("files/list_files.sh")
_LISTED_FILE = re.compile(r"^(\d{1,19}) (-?\d{1,19}) \./(.*?)//\n", re.MULTILINE | re.DOTALL)
_MAX_LISTING_BYTES = 1 << 30

_MAX_EXCLUDES = 200


def plain_copy(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """Return a header without its owner or its setuid bits."""
    copy = tarfile.TarInfo(member.name)
    copy.mode, copy.mtime = member.mode & 0o777, max(0, int(member.mtime))
    copy.pax_headers = archive.user_attributes(member)
    if member.isreg():
        copy.size, copy.sparse = member.size, member.sparse
    else:
        copy.type, copy.linkname = member.type, member.linkname
    return copy


def fingerprint(member: tarfile.TarInfo) -> str:
    """Return a string that changes with a file: its size and mtime, or a link's target."""
    return member.linkname if member.issym() else f"{member.size} {int(member.mtime)}"


def without_mounts_under(container: ContainerRef, folder: str) -> tuple[ContainerRef, list[str]]:
    """Return the container without its mounts under `folder`, and their paths relative to it."""
    under = [mount for mount in container.mounts if mount.target.startswith(f"{folder}/")]
    rest = tuple(mount for mount in container.mounts if mount not in under)
    return replace(container, mounts=rest), [mount.target[len(folder) + 1 :] for mount in under]


def absolute(path: str) -> str:
    """Resolve a path in a job against /workspace."""
    if path.split("/")[0] == "~":
        raise Invalid("~ is not expanded in a job's path. Write the folder out, like /root/.")
    return posixpath.join(WORKSPACE, path)


def normalized(path: str) -> str:
    """Return a job's path as an absolute one, without `.`, `..` or repeated slashes."""
    return "/" + posixpath.normpath(absolute(path)).lstrip("/")


async def _first_line(read: Callable[[], Awaitable[bytes]]) -> tuple[str, bytes]:
    """Return the first line that `read` gives, and the bytes that were read beyond it."""
    data = b""
    while b"\n" not in data and len(data) < 8192 and (more := await read()):
        data += more
    line, _, rest = data.partition(b"\n")
    return line.decode(errors="replace"), rest


def _patterns_for(paths: Sequence[str]) -> list[str]:
    return ["./" + re.sub(r"[*?[\\]", r"\\\g<0>", path) for path in paths[:_MAX_EXCLUDES]]


async def versions_under(
    backend: Backend, container: ContainerRef, folder: str, may_skip: Sequence[str]
) -> Versions | None:
    """Return the size and the mtime of all that a running job has in a folder, by relative path.

    Return None if the job's image lacks the tools to list it.
    """
    prunes = (word for glob in _patterns_for(may_skip) for word in ("-path", glob, "-prune", "-o"))
    shell = Shell.in_job(backend.access, container.target, as_root=True)
    try:
        printed = await shell.run(
            f"list {folder}",
            _LIST,
            folder,
            *prunes,
            most_bytes=_MAX_LISTING_BYTES,
            within_s=math.inf,
        )
    except ScriptFailed:
        return None
    found = _LISTED_FILE.finditer(os.fsdecode(printed))
    return {file[3]: (int(file[1]), int(file[2])) for file in found}


async def send(
    backend: Backend,
    container: ContainerRef,
    running: bool,
    path: str,
    may_skip: Sequence[str] = (),
    may_vanish: bool = False,
) -> tuple[int, AsyncGenerator[bytes, None]]:
    """Read `path` from a job. Return its rough size (0 if unknown) and a tar of it.

    `path` is the tar's only top-level entry. `may_skip` lists paths under it that the caller does
    not need, although the tar may still include them. `may_vanish` is as for `serious_errors`.
    """
    path = normalized(path)
    if running and not backend.storage.reads_directly(container, path):
        excludes = (f"--exclude={pattern}" for pattern in _patterns_for(may_skip))
        shell = Shell.in_job(backend.access, container.target, as_root=True)
        output = shell.stream(f"read {path}", _SEND, path, *excludes)
        answer, start = "", b""
        with suppress(ScriptFailed):
            answer, start = await _first_line(lambda: anext(output, b""))
        if re.fullmatch("[0-9]{1,16}", answer):
            return int(answer) << 10, _tar_output(start, output, may_vanish)
        await output.aclose()
        if answer == "absent":
            raise NotFound(f"{container.name} has no {path}, or it is a link to nothing.")
    return 0, backend.storage.read_archive(container, path)


async def _tar_output(start: bytes, rest: Chunks, may_vanish: bool) -> Chunks:
    """Yield a job's tar, which has begun with `start`. Raises `Conflict` if tar fails."""
    try:
        async with aclosing(rest):
            yield start
            async for chunk in rest:
                yield chunk
    except ScriptFailed as error:
        if serious := tar_streams.serious_errors(error.stderr, may_vanish):
            raise Conflict(f"tar failed in the job: {' '.join(serious[:3])}") from error


async def receive(
    backend: Backend, container: ContainerRef, path: str, name: str, tar: AsyncIterator[bytes]
) -> None:
    """Copy the tar's entry `item` into a job as `path`, or as `path/name` if that is a folder."""
    if "/" in name or name in ("", ".."):
        raise Invalid("name: should be the name of one file or folder.")
    shell = Shell.in_job(backend.access, container.target)
    with closing(
        await shell.spawn(_RECEIVE, absolute(path), name, secrets.token_hex(6))
    ) as process:
        # The script cleans up when its stdin ends, and a hang-up could cut that short.
        process.detach()
        async with aio.running(stderr_of(process), process.wait()) as (stderr, exited):
            answer, _ = await _first_line(lambda: process.read(1))
            if answer == "tar":
                async for chunk in tar:
                    if exited.done():
                        break
                    await process.write(chunk)
            elif answer:
                owner, _, stage = answer.partition(" ")
                await backend.storage.write_archive(container, stage, tar)
                as_root = Shell.in_job(backend.access, container.target, as_root=True)
                await as_root.run("set the owner", 'chown -Rh "$@"', owner, stage, check=False)
                await process.write(b"\n")
            process.close_stdin()
            if await exited:
                cause = (await stderr).partition("\n")[0].rpartition(": ")[2] or "the job ended"
                raise Conflict(f"Could not copy to {absolute(path)}: {cause}.")
