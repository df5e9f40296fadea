"""Jobs, their attempts and their history. Used from the event loop's thread only."""

import json
import math
from collections.abc import Collection, Sequence
from pathlib import Path

from cosmic.protocol.states import JobType, Status
from cosmicd.model.job import (
    Attempt,
    DesiredState,
    Event,
    Job,
    SweepCounts,
)
from cosmicd.model.resource_history import ResourceHistory
from cosmicd.model.transitions.dependencies import Outcome
from cosmicd.store import rows
from cosmicd.store.accounts import Accounts
from cosmicd.store.changes import Change, ChangeFeed
from cosmicd.store.database import Database, Parameters, Statement
from cosmicd.store.endpoints import Endpoints
from cosmicd.store.file_lists import FileLists
from cosmicd.store.outbox import Outbox
from cosmicd.store.replies import Replies
from cosmicd.store.search import Search
from cosmicd.store.summaries import StoredSummaries
from cosmicd.store.usage import UsageRecords
from cosmicd.store.workspaces import Workspaces

_ATTEMPT = """
    number, gpus, gpu_type, started_at, ending, ending_at, released, forced, ending_cause,
    image_id, gpu_names, driver, peak_memory, gpu_fraction, slurm,
    attempts.created_at AS attempt_created_at,
    attempts.ended_at AS attempt_ended_at, attempts.exit_code AS attempt_exit_code
"""
_JOBS = f"""
    SELECT jobs.*, {_ATTEMPT}
    FROM jobs LEFT JOIN attempts ON job_id = jobs.id AND number = jobs.attempt
"""


class Store:
    def __init__(self, path: Path) -> None:
        self._database = Database(path)
        self.accounts = Accounts(self._database)
        self.endpoints = Endpoints(self._database)
        self.file_lists = FileLists(self._database)
        self.outbox = Outbox(self._database)
        self.replies = Replies(self._database)
        self.search = Search(self._database)
        self.summaries = StoredSummaries(self._database)
        self.usage = UsageRecords(self._database)
        self.workspaces = Workspaces(self._database)
        self.synced, self.upkeep = self._database.synced, self._database.upkeep
        self.installation = str(self.setting("installation"))
        self.live = {job.id: job for job in self._jobs("WHERE live")}
        """The jobs that the reconciler works on, kept in step with the file."""
        self.changes = ChangeFeed()

    def close(self) -> None:
        self._database.close()

    def setting(self, name: str) -> str | None:
        results = self._database.read("SELECT value FROM settings WHERE name = ?", [name])
        return results[0]["value"] if results else None

    def set_setting(self, name: str, value: str) -> None:
        self._database.write(("INSERT OR REPLACE INTO settings VALUES (?, ?)", [name, value]))

    def grants(self) -> set[tuple[str, str]]:
        """Return a (job id, GPU UUID) pair for each GPU of each live job's latest attempt."""
        return {(job.id, uuid) for job in self.live.values() for uuid in job.gpu_uuids}

    def has_jobs(self) -> bool:
        return bool(self._database.read("SELECT 1 FROM jobs LIMIT 1"))

    def get(self, job_id: str) -> Job | None:
        return self.live.get(job_id) or self._one("WHERE id = ?", [job_id])

    def named(self, owner: str, name: str) -> Job | None:
        return self._one("WHERE owner = ? AND name = ?", [owner, name])

    def requested_as(self, owner: str, request_key: str) -> Job | None:
        return self._one("WHERE owner = ? AND request_key = ?", [owner, request_key])

    def with_id_prefix(self, owner: str, prefix: str) -> list[Job]:
        where = "WHERE owner = ? AND id >= ? AND id < ? LIMIT 5"
        return self._jobs(where, [owner, prefix, prefix + "~"])

    def with_slurm_id(self, owner: str | None, slurm_id: str) -> list[Job]:
        """Return the jobs that had this Slurm job id in any of their attempts."""
        had = "SELECT job_id FROM attempts WHERE slurm NOT NULL AND json_extract(slurm, '$.id') = ?"
        return self._jobs(f"WHERE {rows.OWNED} AND id IN ({had})", [owner, slurm_id])

    def names_from(self, owner: str, prefix: str) -> set[str]:
        """Return the owner's job names that start with `prefix`."""
        query = "SELECT name FROM jobs WHERE owner = ? AND name >= ? AND name < ?"
        return {row["name"] for row in self._database.read(query, [owner, prefix, prefix + "~"])}

    def owned_by(
        self, owner: str | None, finished_batch_limit: int | None, in_sweeps: bool = True
    ) -> list[Job]:
        """Return the owner's jobs, oldest first, with only the latest finished batch jobs."""
        jobs = [job for job in self.live.values() if owner in (None, job.owner)]
        jobs += self._jobs(f"WHERE finished_batch = 0 AND NOT live AND {rows.OWNED}", [owner])
        if not in_sweeps:
            jobs = [job for job in jobs if not job.sweep]
        wanted = rows.OWNED if in_sweeps else f"{rows.OWNED} AND sweep IS NULL"
        finished = self._jobs(
            f"WHERE finished_batch = 1 AND {wanted} ORDER BY jobs.ended_at DESC LIMIT ?",
            [owner, -1 if finished_batch_limit is None else finished_batch_limit],
        )
        jobs = [job for job in jobs if not (job.spec.type is JobType.BATCH and job.ended_at)]
        return sorted(jobs + finished, key=lambda job: job.created_at)

    def in_sweep(self, owner: str, name: str) -> list[Job]:
        return self._jobs("WHERE owner = ? AND sweep = ? ORDER BY jobs.created_at", [owner, name])

    def sweep_names_from(self, owner: str, prefix: str) -> set[str]:
        """Return the owner's sweep names that start with `prefix`."""
        query = "SELECT DISTINCT sweep FROM jobs WHERE owner = ? AND sweep >= ? AND sweep < ?"
        return {row["sweep"] for row in self._database.read(query, [owner, prefix, prefix + "~"])}

    def sweep_names_with_id(self, owner: str, sweep_id: str) -> list[str]:
        """Return the names of the owner's sweeps with this id. A second import makes another."""
        query = "SELECT DISTINCT sweep FROM jobs WHERE owner = ? AND sweep_id = ? ORDER BY sweep"
        return [row["sweep"] for row in self._database.read(query, [owner, sweep_id])]

    def sweeps(self, owner: str | None, started_by: str | None = None) -> list[SweepCounts]:
        inside = (
            "AND ? IN (SELECT value FROM json_each(spec, '$.started_by'))" if started_by else ""
        )
        query = f"""SELECT sweep, owner, min(at), json_group_object(status, runs) FROM (
                SELECT sweep, owner, status, min(created_at) AS at, count(*) AS runs FROM jobs
                WHERE sweep NOT NULL AND {rows.OWNED} {inside} GROUP BY owner, sweep, status
            ) GROUP BY owner, sweep ORDER BY 3"""
        results = self._database.read(query, [owner, started_by] if started_by else [owner])
        return [SweepCounts(name, owner, at, json.loads(runs)) for name, owner, at, runs in results]

    def matching(
        self, owner: str | None, statuses: Sequence[Status], name: str | None, sweep: str | None
    ) -> list[Job]:
        """Return the jobs that match these filters, oldest first. `name` may have * and ?."""
        where = f"""WHERE {rows.OWNED} AND status IN (SELECT value FROM json_each(?))
            AND name GLOB ? AND sweep IS coalesce(?, sweep) ORDER BY jobs.created_at"""
        return self._jobs(where, [owner, json.dumps(statuses or [*Status]), name or "*", sweep])

    def mounting(self, source: str, ended_since: float = math.inf) -> list[Job]:
        """Return the jobs that mount this host path, less batch jobs that ended before a time."""
        mounts = "SELECT json_extract(value, '$.source') FROM json_each(spec, '$.mounts')"
        counts = "live OR NOT finished_batch OR jobs.ended_at >= ?"
        return self._jobs(f"WHERE ({counts}) AND ? IN ({mounts})", [ended_since, source])

    def outcomes(self, job_ids: Collection[str]) -> dict[str, Outcome]:
        query = """SELECT id, status, ended_at, wish FROM jobs
            WHERE id IN (SELECT value FROM json_each(?))"""
        results = self._database.read(query, [json.dumps([*job_ids])]) if job_ids else []
        return {
            job_id: Outcome(Status(status), ended_at, wish == DesiredState.DELETE)
            for job_id, status, ended_at, wish in results
        }

    def names_of(self, job_ids: Collection[str]) -> dict[str, str]:
        query = "SELECT id, name FROM jobs WHERE id IN (SELECT value FROM json_each(?))"
        return {row[0]: row[1] for row in self._database.read(query, [json.dumps([*job_ids])])}

    def history(self, job_id: str) -> list[Event]:
        event_rows = self._database.read(
            "SELECT * FROM events WHERE job_id = ? ORDER BY id", [job_id]
        )
        return [
            Event(
                row["at"],
                row["attempt"],
                Status(row["status"]),
                rows.reason_from(row["reason"]),
                row["message"],
            )
            for row in event_rows
        ]

    def copies_of(self, owner: str, job_id: str) -> list[Job]:
        """Return the jobs that were copied here from another machine's job, oldest first."""
        clause = "WHERE owner = ? AND wish != 'delete' AND json_extract(origin, '$.job_id') = ?"
        return sorted(self._jobs(clause, [owner, job_id]), key=lambda job: job.created_at)

    def by_exported_id(self, owner: str, job_ids: Collection[str]) -> dict[str, Job]:
        """Map each id to the owner's job that has it, or else to the first import of that job."""
        clause = """WHERE owner = :owner AND wish != 'delete' AND (
            id IN (SELECT value FROM json_each(:ids))
            OR exported_id IN (SELECT value FROM json_each(:ids))
        ) ORDER BY jobs.created_at DESC"""
        jobs = self._jobs(clause, {"owner": owner, "ids": json.dumps([*job_ids])})
        imports = {job.exported_id: job for job in jobs if job.exported_id}
        return imports | {job.id: job for job in jobs}

    def dependents_of(self, owner: str, job_id: str) -> list[Job]:
        """Return the owner's jobs that have a dependency with this `job_id`."""
        needed = "SELECT json_extract(value, '$.job_id') FROM json_each(dependencies)"
        return self._jobs(f"WHERE owner = ? AND ? IN ({needed})", [owner, job_id])

    def attempts(self, job_id: str) -> list[Attempt]:
        query = f"SELECT {_ATTEMPT} FROM attempts WHERE job_id = ? ORDER BY number"
        return [rows.attempt_from(row) for row in self._database.read(query, [job_id])]

    def image_id(self, job_id: str) -> str | None:
        """Return the id of the image that the job last ran in."""
        return next(
            (attempt.image_id for attempt in self.attempts(job_id)[::-1] if attempt.image_id), None
        )

    def resource_history(self, job_id: str) -> ResourceHistory:
        query = "SELECT history FROM resource_histories WHERE job_id = ?"
        results = self._database.read(query, [job_id])
        return ResourceHistory.decoded(results[0][0]) if results else ResourceHistory()

    def set_resource_history(self, job_id: str, history: ResourceHistory) -> None:
        self._database.write(rows.put_resource_history(job_id, history))

    def add(self, first: Job, *others: Job, changed: Sequence[Job] = ()) -> None:
        """Store new jobs, and the earlier ones that they have `changed`, in one transaction.

        The others' workspaces begin as the first one's.
        """
        statements = [rows.put_workspace(first.workspace_id, first.owner, claimed=True)]
        new_workspaces = (
            job.workspace_id for job in others if job.workspace_id != first.workspace_id
        )
        statements += (
            rows.copy_workspace(first.workspace_id, workspace_id) for workspace_id in new_workspaces
        )
        changes = [(self.get(job.id), job) for job in changed]
        self._write(statements, changes + [(None, job) for job in (first, *others)])

    def add_restored(
        self,
        job: Job,
        changed: Sequence[Job],
        attempts: Sequence[Attempt],
        events: Sequence[Event],
        resources: ResourceHistory,
    ) -> None:
        """Store a job from a backup with all its past, in one transaction."""
        self._write(
            [rows.put_workspace(job.workspace_id, job.owner, claimed=True)],
            [*((self.get(other.id), other) for other in changed), (None, job)],
            [*rows.past_of(job, attempts, events, resources), rows.drop_if_unused(job.id)],
        )

    def save(self, *jobs: Job) -> None:
        if jobs:
            self._write([], [(self.get(job.id), job) for job in jobs])

    def _write(
        self,
        first: Sequence[Statement],
        changes: list[tuple[Job | None, Job]],
        last: Sequence[Statement] = (),
    ) -> None:
        self._database.write(
            *first,
            *(statement for change in changes for statement in rows.changes_of(*change)),
            *self.outbox.statements_for(changes, self.live),
            *last,
        )
        for before, job in changes:
            if job.live:
                self.live[job.id] = job
            else:
                self.live.pop(job.id, None)
            self.changes.publish(job.id, Change(before, job))

    def add_to_history(self, job: Job, message: str) -> None:
        self._database.write(rows.add_event(job, message))

    def shift_times(self, seconds: float, setting: str, value: str) -> None:
        """Add `seconds` to the times of all unfinished work, after the system clock has jumped.

        The setting is changed in the same transaction.
        """

        def shifting(table: str, where: str, *columns: str) -> Statement:
            changes = ", ".join(f"{column} = {column} + :seconds" for column in columns)
            return f"UPDATE {table} SET {changes} WHERE {where}", {"seconds": seconds}

        self._database.write(
            shifting("attempts", "ended_at IS NULL", "created_at", "started_at", "ending_at"),
            shifting("usage", "ended_at IS NULL", "started_at"),
            shifting("jobs", "live", "queued_at", "not_before"),
            ("INSERT OR REPLACE INTO settings VALUES (?, ?)", [setting, value]),
        )
        for job in self._jobs("WHERE live"):
            before, self.live[job.id] = self.live[job.id], job
            self.changes.publish(job.id, Change(before, job))

    def batch_jobs_ended(self, after: float, before: float) -> list[Job]:
        clause = "WHERE finished_batch = 1 AND jobs.ended_at BETWEEN ? AND ? LIMIT 100"
        return self._jobs(clause, [after, before])

    def expired_batch_jobs(self, before: float) -> list[Job]:
        """Return up to 100 batch jobs that ended by `before` and can be deleted.

        An input stays until every job that reads it has succeeded, or is gone. The runs of a sweep
        expire together, or what is left of a failed sweep could look like a success.
        """
        needed = """SELECT 1 FROM inputs JOIN jobs AS reader ON reader.id = inputs.job_id
            WHERE input_id = jobs.id AND reader.status != 'SUCCEEDED'"""
        ended = "finished_batch = 1 AND jobs.ended_at <= ? AND NOT live"
        held = f"""SELECT owner, sweep FROM jobs
            WHERE sweep NOT NULL AND (NOT ({ended}) OR EXISTS ({needed}))"""
        alone = f"sweep IS NULL OR (jobs.owner, sweep) NOT IN ({held})"
        query = f"WHERE {ended} AND NOT EXISTS ({needed}) AND ({alone}) LIMIT 100"
        return self._jobs(query, [before, before])

    def needs_image(self, image_id: str, besides: str) -> bool:
        """Return whether a job other than `besides` is pinned to that image."""
        query = "SELECT 1 FROM jobs WHERE pinned_image_id = ? AND id != ? LIMIT 1"
        return bool(self._database.read(query, [image_id, besides]))

    def jobs_by_image(self) -> dict[str, set[str]]:
        """Return the ids of the jobs that ran in each image, or are pinned to it."""
        query = """SELECT image_id, job_id FROM attempts WHERE image_id NOT NULL
            UNION SELECT pinned_image_id, id FROM jobs WHERE pinned_image_id NOT NULL"""
        job_ids: dict[str, set[str]] = {}
        for image_id, job_id in self._database.read(query):
            job_ids.setdefault(image_id, set()).add(job_id)
        return job_ids

    def in_workspace(self, workspace_id: str) -> list[Job]:
        return self._jobs("WHERE workspace_id = ? ORDER BY jobs.created_at", [workspace_id])

    def forget(self, job: Job) -> None:
        """Delete a job's record, and its workspace's if no other job uses that."""
        self._database.write(
            ("DELETE FROM jobs WHERE id = ?", [job.id]), rows.drop_if_unused(job.workspace_id)
        )
        self.live.pop(job.id, None)
        self._database.refill_reserve()
        self.changes.publish(job.id, Change(job, None))

    def _jobs(self, clause: str, parameters: Parameters = ()) -> list[Job]:
        return [rows.job_from(row) for row in self._database.read(f"{_JOBS} {clause}", parameters)]

    def _one(self, clause: str, parameters: Parameters) -> Job | None:
        return next(iter(self._jobs(clause, parameters)), None)
