"""The mark that exec.sh writes to stderr when its command has ended."""

import re
import secrets
from dataclasses import dataclass
from enum import Enum

_FIELDS = re.compile(rb"(\d{3})([nis])")
_FIELDS_BYTES = 4


class WaitsFor(Enum):
    """What exec.sh needs from the daemon before it exits."""

    NOTHING = b"n"
    END_OF_STDIN = b"i"
    END_OF_STDIN_AND_SIGNAL = b"s"


@dataclass(frozen=True)
class EndMark:
    exit_code: int
    waits_for: WaitsFor


class MarkReader:
    """Finds the mark in stderr, and takes it out."""

    def __init__(self) -> None:
        self.word = secrets.token_hex(8)
        self.held = b""
        """Bytes that may begin a mark that is split across chunks."""
        self._start = b"\0" + self.word.encode()

    def strip(self, chunk: bytes) -> tuple[bytes, EndMark | None]:
        """Return a chunk of stderr without the mark, and the mark if it ended in this chunk."""
        data, self.held = self.held + chunk, b""
        before, found, after = data.partition(self._start)
        if found and (fields := _FIELDS.match(after)):
            return before + after[_FIELDS_BYTES:], EndMark(int(fields[1]), WaitsFor(fields[2]))
        if found and len(after) < _FIELDS_BYTES:
            self.held = found + after
        elif (last := data.rfind(b"\0")) >= 0 and self._start.startswith(data[last:]):
            self.held = data[last:]
        return data[: len(data) - len(self.held)], None
