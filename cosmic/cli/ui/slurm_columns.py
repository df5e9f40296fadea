"""Slurm's own terms for a job, in the tables of those who use it."""

from collections.abc import Mapping, Sequence
from typing import Any

from cosmic.cli.ui import output

FIELDS = {
    "id": "slurm_id",
    "node": "node",
    "partition": "partition",
    "account": "account",
    "qos": "qos",
}
"""Each with its column's name."""

Attempts = Sequence[Mapping[str, Any] | None]


def cells(attempts: Attempts) -> list[str]:
    values = ((each[field] for each in attempts if each and each[field]) for field in FIELDS)
    return [",".join(dict.fromkeys(each)) for each in values]


def table(headings: list[str], rows: list[list[object]], of_rows: list[Attempts], at: int) -> str:
    """With these columns put in before the one numbered `at`, if Slurm knows any of the rows."""
    if not any(map(any, of_rows)):
        return output.table(headings, rows)
    names = [each.replace("_", " ").upper() for each in FIELDS.values()]
    wider = [
        [*row[:at], *(cell or "-" for cell in cells(attempts)), *row[at:]]
        for row, attempts in zip(rows, of_rows, strict=True)
    ]
    return output.table([*headings[:at], *names, *headings[at:]], wider)
