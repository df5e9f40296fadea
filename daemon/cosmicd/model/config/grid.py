"""Expanding a sweep's parameters, as they are written, into one set of values for each run."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence

Sweep = Mapping[str, str | Sequence[str]] | Sequence[Mapping[str, str]]
"""A mapping from each parameter to its values, or a list with one mapping for each run."""

_RANGE = re.compile(r"\s*(-?\d{1,18})\.\.(-?\d{1,18})\s*", re.ASCII)
_LIKE_A_RANGE = re.compile(r"\s*-?\d[\d.e+-]*\.\.-?\d[\d.e+-]*\s*", re.ASCII)
_FLAG = re.compile(r"[-+~]+[A-Za-z]")
_MARK = re.compile(r"""\\.|(?<!\w)(?:'[^']*'|"[^"]*")(?!\w)|[][(){},]""")


def parameter_name(name: str) -> str:
    """Return `name` if it is a valid name for a parameter, or raise ValueError."""
    if not re.fullmatch(r"[A-Za-z_][\w.-]{0,62}", name, re.ASCII):
        raise ValueError("a parameter's name is up to 63 letters, digits and _.-, a letter first.")
    return name


def _split(text: str) -> list[str]:
    """Split at commas, except in brackets, in quotes or after a backslash, as Hydra does."""
    values, start, depth = [], 0, 0
    for match in _MARK.finditer(text):
        if match[0] in ("(", "[", "{"):
            depth += 1
        elif match[0] in (")", "]", "}"):
            depth = max(0, depth - 1)
        elif match[0] == "," and not depth:
            values.append(text[start : match.start()].strip())
            start = match.end()
    if depth and "," in text[start:]:
        raise ValueError(
            f"{text[start:][:80]} has a bracket that is not closed, so its commas are unclear. "
            "Close it, or list the values in job.config.json."
        )
    return [*values, text[start:].strip()]


def _parts(values: str | Sequence[str]) -> Iterator[tuple[Sequence[object], int]]:
    """Yield each range or list of values, with the width to which its numbers are zero-padded.

    Ranges are not expanded, so that a huge one can be counted cheaply.
    """
    if not isinstance(values, str):
        yield values, 0
        return
    texts = _split(values)
    has_flag = any(map(_FLAG.match, texts))
    for text in texts:
        if match := _RANGE.fullmatch(text):
            first, last = int(match[1]), int(match[2])
            step = 1 if first <= last else -1
            width = max(len(end) if re.match(r"0\d", end) else 0 for end in match.groups())
            yield range(first, last + step, step), width
        elif _LIKE_A_RANGE.fullmatch(text):
            raise ValueError(
                f"{text[:80]} is no range of whole numbers, like 1..5. List the values instead."
            )
        elif not (text or has_flag):
            raise ValueError(
                "has an empty value. Write them like 1,2,3 or 1..5. Only a flag's value can be "
                'empty, as in --ema,. For another, use a list in job.config.json, like ["big", ""].'
            )
        else:
            yield [text], 0


def checked_values(values: str | Sequence[str]) -> str | Sequence[str]:
    if not sum(len(part) for part, _ in _parts(values)):
        raise ValueError("has no values. Write them like 1,2,3 or 1..5.")
    return values


def count_runs(sweep: Sweep) -> int:
    if not isinstance(sweep, Mapping):
        return len(sweep)
    return math.prod(sum(len(part) for part, _ in _parts(values)) for values in sweep.values())


def parameters_of_runs(sweep: Sweep) -> list[dict[str, str]]:
    """Return the parameter values of each run. In a grid, the last parameter varies fastest."""
    if not isinstance(sweep, Mapping):
        return [dict(parameters) for parameters in sweep]
    columns = (
        [str(value).zfill(width) for part, width in _parts(values) for value in part]
        for values in sweep.values()
    )
    return [dict(zip(sweep, row, strict=True)) for row in itertools.product(*columns)]
