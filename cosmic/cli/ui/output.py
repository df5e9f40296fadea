"""Printing. Results go to stdout, and everything else to stderr."""

import json
import os
import re
import sys
from collections.abc import Sequence
from functools import cache
from typing import TextIO

_COLOURS = {"good": "32", "busy": "33", "bad": "31", "quiet": "2", "heading": "1"}
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_PAINT = re.compile("\x1b\\[\\d*m")


class Painted(str):
    """Text that holds our own escape codes, and nobody else's."""


def plain(text: object) -> str:
    """Return the text with control characters escaped, so that it cannot act on a terminal."""
    if isinstance(text, Painted):
        return text
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], str(text))


def is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty()


def can_ask() -> bool:
    """Return whether there is a terminal on which to prompt the user."""
    return is_terminal(sys.stdin) and is_terminal(sys.stderr)


@cache
def _takes_colour(stream: TextIO) -> bool:
    return is_terminal(stream) and not os.environ.get("NO_COLOR")


def paint(text: object, meaning: str, stream: TextIO | None = None) -> Painted:
    """Colour the text by `meaning`, a key of _COLOURS, if the stream supports colour."""
    if _takes_colour(stream or sys.stdout):
        return Painted(f"\x1b[{_COLOURS[meaning]}m{plain(text)}\x1b[m")
    return Painted(plain(text))


def say(text: object) -> None:
    """Print a message to stderr."""
    print(plain(text), file=sys.stderr, flush=True)


def error(text: object) -> None:
    lines = plain(text).replace("\n", "\n       ")
    print(paint("error:", "bad", sys.stderr), lines, file=sys.stderr)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def columns(rows: Sequence[Sequence[object]]) -> str:
    """Align rows in columns. Nothing is truncated, so whatever is shown can be pasted."""
    padded = map(_padded, zip(*rows, strict=True))
    return "\n".join("  ".join(row).rstrip() for row in zip(*padded, strict=True))


def _padded(column: Sequence[object]) -> list[str]:
    cells = list(map(str, column))
    # Checking the whole column at once is much faster than checking each cell of a long table.
    if "".join(cells).isprintable():
        width = max(map(len, cells))
        return [cell.ljust(width) for cell in cells]
    cells = [plain(cell).replace("\n", " ") for cell in column]
    lengths = [len(_PAINT.sub("", cell)) for cell in cells]
    width = max(lengths)
    return [cell + " " * (width - length) for cell, length in zip(cells, lengths, strict=True)]


def table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    return columns([[paint(heading, "heading") for heading in headings], *rows])
