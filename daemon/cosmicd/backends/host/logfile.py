"""A container's output: a file that only grows, of which the newest bytes are kept."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cosmicd import holes


@dataclass(frozen=True)
class LogFile:
    """A log file. Offsets count from the first byte ever written, so trimming keeps them valid."""

    path: Path

    def size(self) -> int:
        try:
            return self.path.stat().st_size
        except FileNotFoundError:
            return 0

    def size_and_time(self) -> tuple[int, float]:
        """Return the log's size and the time of its last write."""
        try:
            status = self.path.stat()
        except OSError:
            return 0, 0
        return status.st_size, status.st_mtime

    def read(self, offset: int, length: int) -> bytes:
        # Root in the container can make its own log unreadable to the daemon.
        with (
            suppress(PermissionError, FileNotFoundError),
            self.path.open("rb", buffering=0) as file,
        ):
            return os.pread(file.fileno(), length, offset)
        return b""

    def open_to_append(self) -> int:
        return os.open(self.path, os.O_RDWR | os.O_APPEND)

    def free_before(self, offset: int) -> None:
        """Give the space of older bytes back, where the file system can make holes."""
        with suppress(OSError), self.path.open("r+b") as file:
            holes.free_before(file.fileno(), offset)
