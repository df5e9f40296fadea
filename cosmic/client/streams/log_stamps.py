"""A log with the time before each line, and a line before each attempt."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import Any

# A progress bar draws over its line, and so over that line's time.
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


def stamped(
    chunks: Iterable[tuple[int, bytes]],
    marks_from: Callable[[int], list[dict[str, Any]]],
    starts: Callable[[], dict[int, float]],
) -> Iterator[bytes]:
    """Yield a log with the time before each line, and a heading before each attempt.

    `chunks` are offsets with their bytes. `marks_from` asks the daemon when the parts of the log
    from an offset on were written, and `starts` asks when each attempt started.
    """
    marks: deque[dict[str, Any]] = deque()
    attempt: int | None = None
    last_byte = b"\n"
    for offset, data in chunks:
        while data:
            while marks and marks[0]["end"] <= offset:
                marks.popleft()
            if not marks:
                unknown = {"end": offset + len(data), "at": None, "attempt": attempt or 0}
                marks.extend(
                    [new_mark for new_mark in marks_from(offset) if new_mark["end"] > offset]
                    or [unknown]
                )
            mark = marks[0]
            part, data = data[: mark["end"] - offset], data[mark["end"] - offset :]
            offset, stamp, pieces = offset + len(part), _stamp(mark), []
            if mark["attempt"] != attempt:
                # A log that is read from its start also names the attempts that printed nothing.
                is_cut = attempt is None and offset > len(part)
                before = mark["attempt"] - 1 if is_cut else attempt or 0
                attempt = mark["attempt"]
                began = {attempt: mark["at"]} | {n: at for n, at in starts().items() if n > before}
                pieces.append(_headings({n: began[n] for n in began if n <= attempt}, last_byte))
                last_byte = b"\n"
            for line in _LINE.findall(part):
                begins = last_byte == b"\n" or (last_byte == b"\r" and line != b"\n")
                pieces += [stamp, line] if begins else [line]
                last_byte = line[-1:]
            yield b"".join(pieces)
    if silent := {number: at for number, at in starts().items() if number > (attempt or 0)}:
        yield _headings(silent, last_byte)


def _headings(starts: dict[int, float], last_byte: bytes) -> bytes:
    lines = [b"" if last_byte == b"\n" else b"\n"]
    for number, at in sorted(starts.items()):
        title = f"attempt {number}" if number else "build"
        lines += [_stamp({"at": at, "rough": False}), f"--- {title} ---\n".encode()]
    return b"".join(lines)


def _stamp(mark: dict[str, Any]) -> bytes:
    if mark["at"] is None:
        return b"? "
    moment = datetime.fromtimestamp(mark["at"]).astimezone().isoformat(timespec="seconds")
    return f"{moment}{'~' if mark['rough'] else ''} ".encode()
