"""A container's output: a file that only grows, of which the newest bytes are kept."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cosmicd import holes


@dataclass(frozen=True)
class LogFile:
    """Offsets count from the first byte ever written, so they stay valid when it is trimmed."""

    path: Path

    def size(self) -> int:
        try:
            return self.path.stat().st_size
        except FileNotFoundError:
            return 0

    def size_and_time(self) -> tuple[int, float]:
        """The time is that of the last write."""
        try:
            found = self.path.stat()
        except OSError:
            return 0, 0
        return found.st_size, found.st_mtime

    def read(self, offset: int, length: int) -> bytes:
        # Root in the container can close its own log to us.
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
