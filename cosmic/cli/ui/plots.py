"""Line plots in a terminal."""

import shutil
import sys
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from string import ascii_letters

from cosmic.cli.ui import output

Dot = tuple[int, int]

MARKERS = "123456789" + ascii_letters
_BRAILLE = 0x2800
# The bit of each dot in a braille cell, by row and column.
_DOTS = ((0x01, 0x08), (0x02, 0x10), (0x04, 0x20), (0x40, 0x80))
_WIDEST, _LOWEST, _TALLEST = 120, 4, 12


@dataclass(frozen=True)
class Line:
    """One series of a plot. `span` is its x range; `gaps` and `restarts` are x positions."""

    points: Sequence[Sequence[float]]
    span: Sequence[float]
    gaps: Sequence[float] = ()
    restarts: Sequence[float] = ()
    marker: str = ""
    """The character to draw the line with. If it is empty, braille dots are used."""


def size_for(plots: int) -> tuple[int, int]:
    """Return the width and height at which this many plots fit in the terminal.

    The height leaves four rows for each plot's heading, axis, labels and a blank line.
    """
    columns, rows = shutil.get_terminal_size()
    return min(columns, _WIDEST), max(_LOWEST, min(_TALLEST, (rows - 1) // plots - 4))


def print_sections(sections: Iterable[Sequence[str]]) -> None:
    text, encoding = "\n\n".join("\n".join(section) for section in sections), sys.stdout.encoding
    if not encoding.lower().startswith("utf"):
        dots = {_BRAILLE + bits: "*" for bits in range(256)}
        text = text.translate({**dots, **str.maketrans("┤│└─…┴", "+|+-~^")})
    print(text.encode(encoding, "replace").decode(encoding))


def fit(text: str, width: int) -> str:
    """Escape unprintable characters, and truncate the text to `width` terminal cells."""
    text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text[: width + 1])
    used = 0
    fitting = len(text)
    for index, char in enumerate(text):
        used += 2 if unicodedata.east_asian_width(char) in "WF" else 1
        if used >= width:
            fitting = min(fitting, index)
    return text if used <= width else text[:fitting] + "…"


def heading(name: str, facts: Iterable[str], width: int) -> str:
    title = fit(name, width // 2)
    rest = fit("  ".join([title, *facts]), width).removeprefix(title)
    return output.paint(title, "heading") + rest


def label(value: float, digits: int = 4) -> str:
    is_whole = float(value).is_integer() and abs(value) < 1e9
    return f"{value:.0f}" if is_whole else f"{value:.{digits}g}"


def plot(
    lines: Sequence[Line],
    x_name: str,
    width: int,
    height: int,
    y_label: Callable[[float], str] | None = None,
    x_label: Callable[[float], str] = label,
) -> list[str]:
    """Draw the lines, and return the rows of text.

    The x axis has an `x` where a value was not finite, and a tick at each restart. With `y_label`,
    the y axis begins at 0.
    """
    ys = [y for line in lines for _, y in line.points]
    low, high = 0 if y_label else min(ys), max(ys)
    span = min(line.span[0] for line in lines), max(line.span[1] for line in lines)
    digits = next((n for n in range(4, 17) if label(low, n) != label(high, n)), 4)
    ticks = {height // 2: low} if low == high else {0: high, height - 1: low}
    texts = {row: y_label(y) if y_label else label(y, digits) for row, y in ticks.items()}
    margin = max(7, *map(len, texts.values()))
    cells = max(width - margin - 2, 2)

    def column(x: float) -> int:
        return round(_fraction(x, *span) * (2 * cells - 1))

    def dots_of(line: Line) -> set[Dot]:
        placed: list[tuple[float, Dot | None]] = [(x, None) for x in line.gaps]
        for x, y in line.points:
            placed.append((x, (column(x), round((1 - _fraction(y, low, high)) * (4 * height - 1)))))
        return _connect_dots([dot for _, dot in sorted(placed, key=lambda entry: entry[0])])

    rows = [
        output.paint(f"{texts.get(row, ''):>{margin}} {'┤' if row in texts else '│'}", "quiet")
        + output.paint(drawn, "good")
        for row, drawn in enumerate(
            _render([(line.marker, dots_of(line)) for line in lines], cells, height)
        )
    ]
    marks = {column(x) // 2: "x" for line in lines for x in line.gaps}
    marks |= {column(x) // 2: "┴" for line in lines for x in line.restarts}
    first, last = map(x_label, span)
    between = f" {x_name} ".center(cells - len(first) - len(last))
    axis = [
        " " * margin + " └" + "".join(marks.get(cell, "─") for cell in range(cells)),
        " " * (margin + 2) + first + between + last,
    ]
    return rows + [output.paint(fit(text, width), "quiet") for text in axis]


def _fraction(value: float, low: float, high: float) -> float:
    """Return where `value` lies between `low` and `high`, from 0 to 1."""
    # The values are halved first, since the difference of two finite numbers can overflow.
    span = high / 2 - low / 2
    return (value / 2 - low / 2) / span if span else 0.5


def _connect_dots(dots: list[Dot | None]) -> set[Dot]:
    """Return the dots, with a straight line from each to the next. None breaks the line."""
    joined = set()
    for start, end in {(before or dot, dot) for before, dot in pairwise([None, *dots]) if dot}:
        across, down = end[0] - start[0], end[1] - start[1]
        steps = max(abs(across), abs(down), 1)
        for n in range(steps + 1):
            joined.add((start[0] + round(across * n / steps), start[1] + round(down * n / steps)))
    return joined


def _render(lines: Sequence[tuple[str, set[Dot]]], width: int, height: int) -> list[str]:
    grid = [[0] * width for _ in range(height)]
    for marker, dots in reversed(lines):
        for x, y in dots:
            if not marker:
                grid[y // 4][x // 2] |= _BRAILLE | _DOTS[y % 4][x % 2]
            else:
                grid[y // 4][x // 2] = ord(marker)
    return ["".join(chr(code or 32) for code in row).rstrip() for row in grid]
