"""Archives of this machine's own folders, by its own tar."""

import asyncio
import os
import re
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile

from cosmic.protocol.errors import Conflict
from cosmic.protocol.frames import CHUNK
from cosmicd import tar_streams

_PIPE = asyncio.subprocess.PIPE
CHANGED_WHILE_READ = 1
XATTRS = ("--xattrs", "--xattrs-include=user.*", "--xattrs-include=security.capability")
EXACT = (*XATTRS, "--sparse", "--pax-option=delete=atime,delete=ctime,delete=mtime")
"""GNU tar's options to keep holes and extended attributes, with no extra header for other files."""


async def packed(
    folder: Path,
    names: Sequence[str],
    renamed: str | None = None,
    is_exact: bool = True,
    may_change: bool = False,
) -> AsyncGenerator[bytes, None]:
    """Yield a tar of `names` in `folder`. With `renamed`, the only name gets that name in it.

    Without `is_exact`, it has no holes or extended attributes, and any tar can read it. With
    `may_change`, a file that has gone is no error.
    """
    argv = ["tar", "-C", str(folder), "-cf", "-", "--null", "--verbatim-files-from"]
    if is_exact:
        argv += EXACT
    if renamed:
        argv.append("--transform=s,^[^/]*,{},S".format(re.sub(r"[\\&,]", r"\\\g<0>", renamed)))
    argv += ["-T", "-"]
    with TemporaryFile("w+", errors="replace") as stderr:
        tar = await asyncio.create_subprocess_exec(
            *argv, stdin=_PIPE, stdout=_PIPE, stderr=stderr, env=os.environ | {"LANGUAGE": "C"}
        )
        assert tar.stdin and tar.stdout
        tar.stdin.write(b"\0".join(map(os.fsencode, names)))
        tar.stdin.close()
        try:
            while chunk := await tar.stdout.read(CHUNK):
                yield chunk
            if await tar.wait() not in (0, CHANGED_WHILE_READ):
                stderr.seek(0)
                if serious := tar_streams.serious_errors(stderr.read(), may_change):
                    raise Conflict(f"Some files in {folder} cannot be read: {serious[0]}")
        finally:
            with suppress(ProcessLookupError):
                tar.kill()


async def unpack(folder: Path, chunks: AsyncIterator[bytes]) -> None:
    tar = await asyncio.create_subprocess_exec("tar", "-C", str(folder), "-xpf", "-", stdin=_PIPE)
    assert tar.stdin
    try:
        with suppress(ConnectionError):
            async for chunk in chunks:
                tar.stdin.write(chunk)
                await tar.stdin.drain()
    finally:
        tar.stdin.close()
    if await tar.wait():
        raise Conflict(f"The files could not be unpacked in {folder}.")
