"""Reading and writing a terminal's stream, which may be a socket or a PTY."""

import asyncio
import io
import os
import re
from contextlib import suppress

from cosmic.protocol.errors import CosmicError
from cosmicd import aio

PID_LINE = re.compile(rb"cosmicac:(\d{1,9})\r*\n")
PID_WITHIN_BYTES = 2000
_START_TIMEOUT_S = 60


async def read(stream: io.FileIO, size: int) -> bytes:
    """Read up to `size` bytes. Returns empty bytes at the end, which a PTY reports as an error."""
    with suppress(OSError):
        while (data := stream.read(size)) is None:
            await aio.ready(stream.fileno())
        return data
    return b""


async def write(stream: io.FileIO, data: bytes) -> None:
    with suppress(OSError):
        while data := data[stream.write(data) or 0 :]:
            await aio.ready(stream.fileno(), to_write=True)


async def read_pid(stream: io.FileIO) -> int:
    """Read the command's pid from the line that comes before its own output."""
    os.set_blocking(stream.fileno(), False)
    if pid := await aio.first(_read_pid(stream), asyncio.sleep(_START_TIMEOUT_S)):
        return int(pid)
    raise CosmicError(f"Could not open a terminal: nothing came for {_START_TIMEOUT_S} s.")


async def _read_pid(stream: io.FileIO) -> int:
    seen = b""
    while not (match := PID_LINE.search(seen)):
        byte = await read(stream, 1)
        if not byte or len(seen) > PID_WITHIN_BYTES:
            cause = seen.decode(errors="replace").strip()
            raise CosmicError(f"Could not open a terminal: {cause or 'it ended at once'}")
        seen += byte
    return int(match[1])
