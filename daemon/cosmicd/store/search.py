"""Finding one page among many jobs, without loading the rest."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from cosmic.protocol.states import Status
from cosmicd.model.job import SweepCounts
from cosmicd.store.database import Database

_SEARCHED_TEXT = """name || ' ' || id || ' ' || owner || ' ' || json_extract(spec, '$.image')
    || ' ' || coalesce(json_extract(spec, '$.needs.gpu_type'), '')"""
_MATCHES = f"""owner = coalesce(:owner, owner)
    AND status IN (SELECT value FROM json_each(:statuses))
    AND (:text = '' OR instr(lower({_SEARCHED_TEXT}), lower(:text)))"""
# A search by text is for single jobs, so only without it does a sweep fold into one entry.
_FOLDED = "CASE WHEN :text = '' THEN sweep END"
_ENTRIES = f"""SELECT id, owner, {_FOLDED}, min(created_at) AS at, count(*) OVER ()
    FROM jobs WHERE {_MATCHES} GROUP BY owner, coalesce({_FOLDED}, '/' || id)
    ORDER BY at DESC, id LIMIT :limit OFFSET :offset"""
_COUNTS = "SELECT status, count(*) AS runs FROM jobs WHERE owner = ? AND sweep = ? GROUP BY status"


@dataclass(frozen=True)
class Search:
    database: Database

    def page(
        self, owner: str | None, text: str, statuses: Sequence[Status], offset: int, limit: int
    ) -> tuple[int, int, list[str | SweepCounts]]:
        """Return one page of results: the total, the offset used, and the entries, newest first.

        An entry is a job's id, or the counts of a whole sweep. A page past the end, as after a
        deletion, gives the first page instead.
        """
        filters = {"owner": owner, "text": text, "statuses": json.dumps(statuses or [*Status])}
        rows = self.database.read(_ENTRIES, {**filters, "offset": offset, "limit": limit})
        if not rows:
            return self.page(owner, text, statuses, 0, limit) if offset else (0, 0, [])
        entries = [
            self._sweep_counts(job_owner, sweep, at) if sweep else job_id
            for job_id, job_owner, sweep, at, _ in rows
        ]
        return rows[0][-1], offset, entries

    def _sweep_counts(self, owner: str, sweep: str, created_at: float) -> SweepCounts:
        counts = {row["status"]: row["runs"] for row in self.database.read(_COUNTS, [owner, sweep])}
        return SweepCounts(sweep, owner, created_at, counts)
