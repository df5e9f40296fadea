"""Picking jobs by their names, their status and their age, as `jobs delete` does."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from datetime import datetime
from fnmatch import fnmatchcase

from cosmic.client.job import Job
from cosmic.protocol.errors import Invalid
from cosmic.rules.units import parse_duration


def is_pattern(text: str) -> bool:
    return not set(text).isdisjoint("*?[")


def selected(
    jobs: Iterable[Job], patterns: Sequence[str], older_than: str | float | None
) -> list[Job]:
    """Keep the jobs that any of the patterns fits, and that ended more than `older_than` ago.

    A pattern that fits a sweep's name stands for all of its runs.
    """
    try:
        age_s = parse_duration(older_than) if isinstance(older_than, str) else older_than
    except ValueError as error:
        raise Invalid(f"--older-than: {error}") from error
    if age_s is not None and age_s < 0:
        raise Invalid("--older-than: it cannot be negative.")

    def is_named(job: Job) -> bool:
        names = [name for name in (job.name, job.sweep) if name]
        return any(
            job.id == pattern or any(fnmatchcase(name, pattern) for name in names)
            for pattern in patterns
        )

    def is_old(job: Job, age_s: float) -> bool:
        ended_at = job.ended_at and datetime.fromisoformat(job.ended_at.replace("Z", "+00:00"))
        return bool(ended_at and time.time() - ended_at.timestamp() >= age_s)

    named = (job for job in jobs if not patterns or is_named(job))
    return [job for job in named if age_s is None or is_old(job, age_s)]
