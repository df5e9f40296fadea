"""Finding one page among many jobs, without loading the rest."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from cosmic.protocol.states import Status
from cosmicd.model.job import SweepCounts
from cosmicd.store.database import Database

_WORDS = """name || ' ' || id || ' ' || owner || ' ' || json_extract(spec, '$.image')
    || ' ' || coalesce(json_extract(spec, '$.needs.gpu_type'), '')"""
_MATCHES = f"""owner = coalesce(:owner, owner)
    AND status IN (SELECT value FROM json_each(:statuses))
    AND (:text = '' OR instr(lower({_WORDS}), lower(:text)))"""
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
        """The total, the offset, and jobs' ids and sweeps, newest first.

        A page past the end, as after a deletion, gives the first one instead.
        """
        given = {"owner": owner, "text": text, "statuses": json.dumps(statuses or [*Status])}
        found = self.database.read(_ENTRIES, {**given, "offset": offset, "limit": limit})
        if not found:
            return self.page(owner, text, statuses, 0, limit) if offset else (0, 0, [])
        entries = [
            self._counted(whose, sweep, at) if sweep else job_id
            for job_id, whose, sweep, at, _ in found
        ]
        return found[0][-1], offset, entries

    def _counted(self, owner: str, sweep: str, created_at: float) -> SweepCounts:
        counts = {row["status"]: row["runs"] for row in self.database.read(_COUNTS, [owner, sweep])}
        return SweepCounts(sweep, owner, created_at, counts)
