"""Extra table columns for jobs that ran on Slurm: id, node, partition, account and QOS."""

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
"""The column name for each field of an attempt's Slurm record."""

Attempts = Sequence[Mapping[str, Any] | None]


def cells(attempts: Attempts) -> list[str]:
    """Return one cell for each Slurm field, listing its distinct values over the attempts."""
    values = (
        (attempt[field] for attempt in attempts if attempt and attempt[field]) for field in FIELDS
    )
    return [",".join(dict.fromkeys(field_values)) for field_values in values]


def table(headings: list[str], rows: list[list[object]], of_rows: list[Attempts], at: int) -> str:
    """Return a table with the Slurm columns inserted at index `at`, if any row has Slurm data.

    `of_rows` holds the attempts of each row.
    """
    if not any(map(any, of_rows)):
        return output.table(headings, rows)
    names = [name.replace("_", " ").upper() for name in FIELDS.values()]
    wider = [
        [*row[:at], *(cell or "-" for cell in cells(attempts)), *row[at:]]
        for row, attempts in zip(rows, of_rows, strict=True)
    ]
    return output.table([*headings[:at], *names, *headings[at:]], wider)
