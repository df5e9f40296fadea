"""Files into and out of a job, as tar streams.

A running job's own tar does the work where it has one: it sees every mount, writes as the job's
user, and unlike an engine's archive calls it does not hold up `stop` or a new shell meanwhile.
"""

import posixpath
import re
import secrets
import tarfile
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace

from cosmic.protocol.errors import Conflict, Invalid, NotFound
from cosmic.transfer import archive
from cosmicd import aio
from cosmicd.backends.interface import Backend
from cosmicd.backends.interface.access import Process
from cosmicd.backends.interface.launch import ContainerRef
from cosmicd.guest.paths import WORKSPACE
from cosmicd.guest.scripts import script_text
from cosmicd.streams import processes

_SEND = script_text("files/send_files.sh")

_RECEIVE = script_text("files/receive_files.sh")

# GNU tar exits 1 for these, which a running job's logs and sockets cause all the time.
_HARMLESS = ("file changed as we read it", "socket ignored", "File removed before we read it")
_MOST_EXCLUDED = 200

Chunks = AsyncGenerator[bytes, None]


class Reader(archive.ChunkReader):
    """Chunks from the loop, as a file for a thread."""

    def __init__(self, chunks: AsyncIterator[bytes]) -> None:
        super().__init__(aio.iterate_from_thread(chunks))


@asynccontextmanager
async def reading(chunks: AsyncGenerator[bytes, None]) -> AsyncIterator[archive.ChunkReader]:
    """Open the chunks as a file for a thread, and close them at the end."""
    async with aio.lent_to_thread(chunks) as lent:
        yield archive.ChunkReader(lent)


def fingerprint(member: tarfile.TarInfo) -> str:
    return member.linkname if member.issym() else f"{member.size} {int(member.mtime)}"


def without_mounts_under(container: ContainerRef, folder: str) -> tuple[ContainerRef, list[str]]:
    """Also returns where those mounts were, relative to the folder."""
    under = [each for each in container.mounts if each.target.startswith(f"{folder}/")]
    rest = tuple(each for each in container.mounts if each not in under)
    return replace(container, mounts=rest), [each.target[len(folder) + 1 :] for each in under]


def absolute(path: str) -> str:
    if path.split("/")[0] == "~":
        raise Invalid("~ is not expanded in a job's path. Write the folder out, like /root/.")
    return posixpath.join(WORKSPACE, path)


async def _first_line(process: Process) -> tuple[str, bytes]:
    data = b""
    while b"\n" not in data and len(data) < 8192 and (more := await process.read(1)):
        data += more
    line, _, rest = data.partition(b"\n")
    return line.decode(errors="replace"), rest


async def send(
    backend: Backend,
    container: ContainerRef,
    running: bool,
    path: str,
    needless: Sequence[str] = (),
) -> tuple[int, AsyncGenerator[bytes, None]]:
    """About how many bytes `path` holds (0 if unknown), and a tar whose one top entry is it.

    `needless` are paths under it that need not be read, though they may be.
    """
    path = "/" + posixpath.normpath(absolute(path)).lstrip("/")
    if running and not backend.storage.reads_directly(container, path):
        patterns = (re.sub(r"[*?[\\]", r"\\\g<0>", each) for each in needless[:_MOST_EXCLUDED])
        argv = processes.script(_SEND, path, *(f"--exclude=./{each}" for each in patterns))
        process = await backend.access.exec(container.target, argv, as_root=True)
        process.close_stdin()
        answer, start = await _first_line(process)
        if re.fullmatch("[0-9]{1,16}", answer):
            return int(answer) << 10, _tar_output(process, start)
        process.close()
        if answer == "absent":
            hint = " Patterns are not expanded: copy the folder." if "*" in path else ""
            raise NotFound(f"{container.name} has no {path}, or it is a link to nothing.{hint}")
    return 0, backend.storage.read_archive(container, path)


async def _tar_output(process: Process, start: bytes) -> AsyncGenerator[bytes, None]:
    try:
        async with aio.running(processes.read_all(process, 2)) as (complaints,):
            yield start
            while chunk := await process.read(1):
                yield chunk
            lines = (await complaints).decode(errors="replace").splitlines()
        serious = [line for line in lines if not line.endswith(_HARMLESS)]
        if await process.wait() and (serious or not lines):
            raise Conflict(f"tar failed in the job: {' '.join(serious[:3])}")
    finally:
        process.close()


async def receive(
    backend: Backend, container: ContainerRef, path: str, name: str, tar: AsyncIterator[bytes]
) -> None:
    """Make the archive's `item` into `path`, or into `path/name` if `path` is a folder."""
    if "/" in name or name in ("", ".."):
        raise Invalid("name: should be the name of one file or folder.")
    target = container.target
    argv = processes.script(_RECEIVE, absolute(path), name, secrets.token_hex(6))
    process = await backend.access.exec(target, argv)
    try:
        # The end of its stdin tells it to clean up, and a hang-up could cut that short.
        process.let_run()
        async with aio.running(processes.read_all(process, 2), process.wait()) as (complaints, end):
            answer, _ = await _first_line(process)
            if answer == "tar":
                async for chunk in tar:
                    if end.done():
                        break
                    await process.write(chunk)
            elif answer:
                owner, _, stage = answer.partition(" ")
                await backend.storage.write_archive(container, stage, tar)
                await processes.run(
                    backend.access, target, ["chown", "-Rh", owner, stage], as_root=True
                )
                await process.write(b"\n")
            process.close_stdin()
            if await end:
                lines = (await complaints).decode(errors="replace").splitlines()
                cause = lines[0].rpartition(": ")[2] if lines else "the job ended"
                raise Conflict(f"Could not copy to {absolute(path)}: {cause}.")
    finally:
        process.close()
