"""What each attempt has used. These records outlast their jobs."""

from collections.abc import Sequence

from cosmicd.model.job import Run, charged_once
from cosmicd.store import rows
from cosmicd.store.database import Database


class UsageRecords:
    def __init__(self, database: Database) -> None:
        self._database = database

    def runs(self, owner: str | None, since: float, until: float) -> list[Run]:
        """Return the usage records of the attempts that ran at any time in this period."""
        during = "(ended_at IS NULL OR ended_at > ?) AND started_at < ?"
        query = f"SELECT * FROM usage WHERE {rows.OWNED} AND {during}"
        return charged_once(map(rows.run_from, self._database.read(query, [owner, since, until])))

    def add(self, runs: Sequence[Run]) -> None:
        """Add the usage records that are not here yet."""
        self._database.write(*map(rows.add_run, runs))

    def gpu_seconds(self, now: float) -> dict[tuple[str, str], float]:
        """Return all the GPU time ever used, by owner and type of GPU."""
        seconds = "sum(gpu_count * (coalesce(ended_at, ?) - started_at))"
        query = f"SELECT owner, gpu_type, {seconds} FROM usage WHERE gpu_count GROUP BY 1, 2"
        totals = {(owner, kind): total for owner, kind, total in self._database.read(query, [now])}
        query = """SELECT * FROM usage WHERE gpu_count AND (same_gpu_as NOT NULL
            OR job_id IN (SELECT same_gpu_as FROM usage WHERE same_gpu_as NOT NULL))"""
        for run in charged_once(map(rows.run_from, self._database.read(query))):
            double_counted_s = min(run.charged_from, run.ended_at or now) - run.started_at
            totals[run.owner, run.gpu_type] -= run.gpu_count * double_counted_s
        return totals
