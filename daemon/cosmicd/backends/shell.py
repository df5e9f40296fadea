"""Running the daemon's shell scripts in a job, a builder or on the login node."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing, closing
from dataclasses import dataclass
from pathlib import Path

from cosmic.protocol.errors import Conflict
from cosmic.protocol.frames import CHUNK
from cosmicd import aio
from cosmicd.backends.interface.access import Access, Process
from cosmicd.model.observation import Target

# A job's PATH may lack the usual tools, or have others of the same names.
_OWN_PATH = "job_path=$PATH PATH=/usr/sbin:/usr/bin:/sbin:/bin:$PATH\n"
_MAX_OUTPUT_BYTES = 1 << 20
_MAX_STDERR_BYTES = 1 << 16
_SILENCE_S = 1800
SCRIPT_S = 2 * _SILENCE_S
QUICK_SCRIPT_S = 120

Stdin = bytes | AsyncIterator[bytes]


class ScriptFailed(Conflict):
    """A script exited with an error."""

    def __init__(self, action: str, exit_code: int, stderr: str) -> None:
        cause = stderr[-500:] or f"it exited with {exit_code}"
        super().__init__(f"Could not {action}: {cause.rstrip('.')}.")
        self.exit_code, self.stderr = exit_code, stderr


class TooMuchOutput(Conflict):
    """A script printed more than was expected."""


def script_in_job(text: str, *arguments: object) -> list[str]:
    """Return the argv that runs one of our scripts in a job. Users' text is only an argument."""
    return ["/bin/sh", "-c", _OWN_PATH + text, "cosmicac", *map(str, arguments)]


async def chunks_of(source: bytes | Path) -> AsyncGenerator[bytes, None]:
    if isinstance(source, bytes):
        for start in range(0, len(source), CHUNK):
            yield source[start : start + CHUNK]
        return
    with source.open("rb") as file:
        while chunk := await asyncio.to_thread(file.read, CHUNK):
            yield chunk


async def stderr_of(process: Process) -> str:
    """Read a process's stderr to its end, and return the last of it."""
    tail = b""
    while more := await process.read(2):
        tail = (tail + more)[-_MAX_STDERR_BYTES:]
    return tail.decode(errors="replace").strip()


@dataclass(frozen=True)
class Shell:
    """Runs shell scripts in one place, through `start`. It implements `RootShell`.

    Each method's `action` completes the message "Could not ..." of `ScriptFailed`.
    """

    start: Callable[[list[str]], Awaitable[Process]]
    prelude: str = ""

    @classmethod
    def in_job(cls, access: Access, target: Target, as_root: bool = False) -> "Shell":
        return cls(lambda argv: access.exec(target, argv, as_root), _OWN_PATH)

    async def spawn(self, script: str, *arguments: str) -> Process:
        """Start a script whose streams the caller reads and writes itself."""
        return await self.start(["/bin/sh", "-c", self.prelude + script, "cosmicac", *arguments])

    async def stream(
        self, action: str, script: str, *arguments: str, stdin: Stdin = b"", check: bool = True
    ) -> AsyncGenerator[bytes, None]:
        """Run a script and yield its stdout. With `check`, an error raises `ScriptFailed`."""

        async def feed() -> None:
            try:
                async for chunk in chunks_of(stdin) if isinstance(stdin, bytes) else stdin:
                    await process.write(chunk)
            finally:
                process.close_stdin()

        with closing(await self.spawn(script, *arguments)) as process:
            async with aio.running(stderr_of(process), feed()) as (stderr, feeding):
                while chunk := await process.read(1):
                    yield chunk
                exit_code = await process.wait()
                if feeding.done():
                    feeding.result()
                if exit_code and check:
                    raise ScriptFailed(action, exit_code, await stderr)

    async def run(
        self,
        action: str,
        script: str,
        *arguments: str,
        stdin: Stdin = b"",
        check: bool = True,
        most_bytes: int = _MAX_OUTPUT_BYTES,
        within_s: float = SCRIPT_S,
    ) -> bytes:
        """Run a script as `stream` does, and return up to `most_bytes` of its stdout."""

        async def gather() -> bytes:
            output = bytearray()
            chunks = self.stream(action, script, *arguments, stdin=stdin, check=check)
            async with aclosing(chunks):
                async for chunk in chunks:
                    output += chunk[: most_bytes - len(output)]
            return bytes(output)

        return await aio.within(within_s, f"The script to {action}", gather())

    async def save(
        self,
        action: str,
        file: Path,
        most_bytes: int,
        script: str,
        *arguments: str,
        stdin: Stdin = b"",
    ) -> None:
        """Run a script and write its stdout to `file`. Fail if that exceeds `most_bytes`."""
        with file.open("wb") as opened:
            async with aclosing(self.stream(action, script, *arguments, stdin=stdin)) as chunks:
                while chunk := await aio.within(_SILENCE_S, "The job", anext(chunks, b"")):
                    await asyncio.to_thread(opened.write, chunk)
                    if opened.tell() > most_bytes:
                        raise TooMuchOutput(f"Could not {action}: it grew meanwhile. Try again.")

    async def __call__(self, script: str, stdin: bytes, stdout: Path, most_bytes: int) -> int:
        try:
            saving = self.save("read a job's files", stdout, most_bytes, script, stdin=stdin)
            await aio.within(SCRIPT_S, "Reading a job's files", saving)
        except ScriptFailed as failure:
            return failure.exit_code
        except TooMuchOutput:
            return 2
        return 0
