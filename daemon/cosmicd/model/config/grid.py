"""A sweep's parameters: from how they are written to one set of values for each run."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence

Sweep = Mapping[str, str | Sequence[str]] | Sequence[Mapping[str, str]]
"""Each name's values, or else each run's."""

_RANGE = re.compile(r"\s*(-?\d{1,18})\.\.(-?\d{1,18})\s*", re.ASCII)
_LIKE_A_RANGE = re.compile(r"\s*-?\d[\d.e+-]*\.\.-?\d[\d.e+-]*\s*", re.ASCII)


def parameter_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][\w.-]{0,62}", name, re.ASCII):
        raise ValueError("a parameter's name is up to 63 letters, digits and _.-, a letter first.")
    return name


def _parts(values: str | Sequence[str]) -> Iterator[tuple[Sequence[object], int]]:
    """Each run of values, with the width that its numbers are padded to. None is expanded yet."""
    if not isinstance(values, str):
        yield values, 0
        return
    for text in map(str.strip, values.split(",")):
        if found := _RANGE.fullmatch(text):
            first, last = int(found[1]), int(found[2])
            step = 1 if first <= last else -1
            width = max(len(end) if re.match(r"0\d", end) else 0 for end in found.groups())
            yield range(first, last + step, step), width
        elif _LIKE_A_RANGE.fullmatch(text):
            raise ValueError(
                f"{text[:80]} is no range of whole numbers, like 1..5. List the values instead."
            )
        elif not text:
            raise ValueError("has an empty value. Write them like 1,2,3 or 1..5.")
        else:
            yield [text], 0


def checked_values(values: str | Sequence[str]) -> str | Sequence[str]:
    if not sum(len(part) for part, _ in _parts(values)):
        raise ValueError("has no values. Write them like 1,2,3 or 1..5.")
    return values


def count_runs(sweep: Sweep) -> int:
    if not isinstance(sweep, Mapping):
        return len(sweep)
    return math.prod(sum(len(part) for part, _ in _parts(each)) for each in sweep.values())


def parameters_of_runs(sweep: Sweep) -> list[dict[str, str]]:
    """The last name varies fastest."""
    if not isinstance(sweep, Mapping):
        return [dict(each) for each in sweep]
    columns = (
        [str(value).zfill(width) for part, width in _parts(each) for value in part]
        for each in sweep.values()
    )
    return [dict(zip(sweep, row, strict=True)) for row in itertools.product(*columns)]
