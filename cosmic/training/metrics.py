"""Writing metrics.jsonl, without duplicate lines after a resume.

A checkpoint records how long the file was when its state was assigned. The lines after that are
*doubtful*: the first few may be about the epoch that had just ended, and the rest about work that
was lost. Only the resumed run can tell which, by logging one of them again.
"""

from __future__ import annotations

import json
import math
import os
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from cosmic.training.notices import say

_COUNTERS = ("epoch", "step")


class _Line(NamedTuple):
    offset: int
    names: frozenset[str]
    position: object
    """The line's epoch and step, or else its whole record. A repeated line has the same one."""


def _describe(offset: int, record: dict[str, Any]) -> _Line:
    counters = [record[name] for name in _COUNTERS if name in record]
    return _Line(offset, frozenset(record), counters or record)


def to_json(value: Any) -> Any:
    """Convert a value, including tensors and arrays, to plain JSON types."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, float) and not math.isfinite(value):
        # JSON has no such numbers. `float` reads these words back, and so does JavaScript.
        return json.dumps(value)
    if isinstance(value, Mapping):
        return {str(name): to_json(item) for name, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [to_json(item) for item in value]
    return value if value is None or isinstance(value, (int, float, str)) else str(value)


class MetricsFile:
    """One run's writer of metrics.jsonl."""

    def __init__(self, path: Path, claim: Path, run: str, redo_from: int | None) -> None:
        """Prepare to append, treating this run's lines from offset `redo_from` as doubtful.

        The file `claim` records which run wrote last and from what offset, so that another run's
        lines are never doubtful.
        """
        self.path = path
        self._claim, self._run = claim, run
        self._lock = threading.Lock()
        self._began = self._warned = False
        self._own_from: int | None = None
        self._doubtful: list[_Line] = []
        self._doubtful_names: set[frozenset[str]] = set()
        self._doubtful_end = 0
        if redo_from is not None:
            with suppress(OSError, ValueError):
                writer, offset = claim.read_text().split()
                if writer == run:
                    self._own_from = int(offset)
                    self._read_doubtful(max(redo_from, self._own_from))

    def _read_doubtful(self, offset: int) -> None:
        with self.path.open("rb") as file:
            file.seek(offset)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                with suppress(ValueError):
                    if isinstance(record := json.loads(line), dict):
                        self._doubtful.append(_describe(offset, record))
                offset += len(line)
        self._doubtful_end = offset
        self._doubtful_names = {line.names for line in self._doubtful}

    def offset(self) -> int:
        """Return the offset to store in a checkpoint: no line before it will be logged again."""
        with self._lock:
            if self._doubtful:
                return self._doubtful[0].offset
            try:
                return self.path.stat().st_size
            except OSError:
                return 0

    def append(self, values: Mapping[str, Any]) -> None:
        record = to_json(values)
        with self._lock:
            try:
                with self.path.open("a+b") as file:
                    if not self._began:
                        self._begin(file)
                    if self._doubtful:
                        self._settle(file, _describe(0, record))
                    file.write(json.dumps(record).encode() + b"\n")
            except OSError as error:
                self._began = False
                if not self._warned:
                    say(f"warning: metrics are being lost: {self.path}: {error.strerror}.")
                self._warned = True

    def _begin(self, file: BinaryIO) -> None:
        """Cut off the torn line that a kill or a full disk may have left, and claim the file."""
        size = end = file.seek(0, os.SEEK_END)
        while end:
            start = file.seek(max(0, end - 4096))
            end = start + file.read(end - start).rfind(b"\n") + 1
            if end > start:
                break
        if end < size:
            file.truncate(end)
        if self._own_from is None:
            self._claim.write_text(f"{self._run} {end}")
            self._own_from = end
        self._began = True

    def _settle(self, file: BinaryIO, new: _Line) -> None:
        """If `new` repeats a doubtful line, remove that line and the doubtful ones after it.

        Either way, lines with the same names as `new` are no longer doubtful.
        """
        if new.names not in self._doubtful_names:
            return
        self._doubtful_names.remove(new.names)
        repeated = (line.offset for line in self._doubtful if line[1:] == new[1:])
        cut = next(repeated, self._doubtful_end)
        if cut < self._doubtful_end:
            file.seek(self._doubtful_end)
            since_resuming = file.read()
            file.truncate(cut)
            file.write(since_resuming)
            self._doubtful_end = cut
        self._doubtful = [
            line for line in self._doubtful if line.offset < cut and line.names != new.names
        ]
