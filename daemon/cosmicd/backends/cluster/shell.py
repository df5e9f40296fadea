"""Running the daemon's shell scripts in a container, a builder or on the login node."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing, closing
from dataclasses import dataclass
from pathlib import Path

from cosmic.protocol.errors import Conflict
from cosmic.protocol.frames import CHUNK
from cosmicd import aio
from cosmicd.backends.interface.access import Process
from cosmicd.backends.rootfs import layers

_MAX_OUTPUT_BYTES = 1 << 20
_SILENCE_S = 1800
SCRIPT_S = 2 * _SILENCE_S


class ScriptFailed(Conflict):
    def __init__(self, deed: str, exit_code: int, complaint: bytes) -> None:
        cause = complaint.decode(errors="replace").strip() or f"it exited with {exit_code}"
        super().__init__(f"Could not {deed}: {cause.rstrip('.')}.")
        self.exit_code = exit_code


async def chunks_of(source: bytes | Path) -> AsyncGenerator[bytes, None]:
    if isinstance(source, bytes):
        for start in range(0, len(source), CHUNK):
            yield source[start : start + CHUNK]
        return
    with source.open("rb") as file:
        while chunk := await asyncio.to_thread(file.read, CHUNK):
            yield chunk


@dataclass(frozen=True)
class Shell:
    """Runs shell scripts through `start`. It implements `RootShell`.

    The methods' `deed` completes the error message "Could not ..." if the script fails.
    """

    start: Callable[[list[str]], Awaitable[Process]]

    async def __call__(self, script: str, stdin: bytes, stdout: Path, most_bytes: int) -> int:
        process = await self.start(["/bin/sh", "-c", script])
        running = layers.run_into_file(process, stdin, stdout, most_bytes)
        result: int = await aio.within(SCRIPT_S, "Reading a job's files", running)
        return result

    async def stream(
        self, deed: str, script: str, *arguments: str, stdin: AsyncIterator[bytes] | None = None
    ) -> AsyncGenerator[bytes, None]:
        """Run a script and yield its stdout. Raise `ScriptFailed` if it exits with an error."""

        async def feed() -> None:
            try:
                async for chunk in stdin or chunks_of(b""):
                    await process.write(chunk)
            finally:
                process.close_stdin()

        async def listen() -> bytes:
            tail = b""
            while more := await process.read(2):
                tail = (tail + more)[-500:]
            return tail

        with closing(
            await self.start(["/bin/sh", "-c", script, "cosmicac", *arguments])
        ) as process:
            async with aio.running(listen(), feed()) as (complaint, feeding):
                while chunk := await process.read(1):
                    yield chunk
                exit_code = await process.wait()
                if feeding.done():
                    feeding.result()
                if exit_code:
                    raise ScriptFailed(deed, exit_code, await complaint)

    async def ask(
        self, deed: str, script: str, *arguments: str, stdin: AsyncIterator[bytes] | None = None
    ) -> bytes:
        """Run a script and return the first MiB of its stdout."""

        async def gather() -> bytes:
            output = b""
            async with aclosing(self.stream(deed, script, *arguments, stdin=stdin)) as chunks:
                async for chunk in chunks:
                    output += chunk[: _MAX_OUTPUT_BYTES - len(output)]
            return output

        return await aio.within(SCRIPT_S, f"The script to {deed}", gather())

    async def save(self, deed: str, file: Path, most_bytes: int, script: str, *words: str) -> None:
        """Run a script and write its stdout to `file`. Fail if that exceeds `most_bytes`."""
        async with aclosing(self.stream(deed, script, *words)) as chunks:
            with file.open("wb") as opened:
                while chunk := await aio.within(_SILENCE_S, "The job", anext(chunks, b"")):
                    await asyncio.to_thread(opened.write, chunk)
                    if opened.tell() > most_bytes:
                        raise Conflict(f"Could not {deed}: it grew meanwhile. Try again.")
