"""Passing a build's output to the job's log, its progress message and its failure message."""

import asyncio
from collections import deque

from cosmic.protocol.states import Reason
from cosmicd.backends.host.layout import make_folder
from cosmicd.backends.host.logfile import LogFile
from cosmicd.backends.interface.launch import Launch, LaunchFailed, Progress
from cosmicd.model.conditions import Transfer

_MOST_LOGGED_BYTES = 16 << 20


class BuildLog:
    """The output of one build."""

    def __init__(self, log: LogFile, launch: Launch, title: str, progress: Progress) -> None:
        # Only attempt 0 logs a build. A rebuild of a pruned image cannot go into the middle of a
        # log.
        self._file = None if launch.target.attempt else log.path
        self._progress = progress
        self._tail: deque[str] = deque(maxlen=12)
        self.title = title

    def say(self, news: str, transfer: Transfer | None = None, /) -> None:
        """Report progress under the build's title."""
        self._progress(f"{self.title}: {news}" if news else self.title, transfer)

    async def add(self, output: bytes) -> None:
        """Log a chunk of output, and report its last line as progress."""
        if self._file:
            await asyncio.to_thread(self._append, output)
        lines = output[-4096:].decode(errors="replace").splitlines()
        self._tail += filter(None, (line.strip()[-300:] for line in lines))
        if self._tail:
            self.say(self._tail[-1])

    def _append(self, output: bytes) -> None:
        assert self._file
        make_folder(self._file.parent, 0o755)
        with self._file.open("ab") as file:
            if file.tell() < _MOST_LOGGED_BYTES:
                file.write(output)

    def failure(self, exit_code: int | None) -> LaunchFailed:
        """Return the error for a failed build, with the tail of its output."""
        killed = " It was killed, perhaps for lack of `memory`." if exit_code == 137 else ""
        message = f"{self.title} failed.{killed} Its output ends:\n" + "\n".join(self._tail)
        return LaunchFailed(Reason.IMAGE_BUILD, message)
