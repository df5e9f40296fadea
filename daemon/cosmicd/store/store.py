"""Jobs, attempts, workspaces and history. Used from the event loop's thread only."""

import json
import sqlite3
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from cosmic.states import JobType, Reason, Status
from cosmicd.store.database import Database, Parameters, Statement
from cosmicd.store.records import Attempt, Event, Job, Mount, Needs, Spec, Uploaded, Wish

_JOBS = """
    SELECT jobs.*, gpus, gpu_type, started_at, ending, ending_at, released,
           attempts.created_at AS attempt_created_at, attempts.ended_at AS attempt_ended_at,
           attempts.exit_code AS attempt_exit_code
    FROM jobs LEFT JOIN attempts ON job_id = jobs.id AND number = jobs.attempt
"""


class Store:
    def __init__(self, path: Path) -> None:
        self._database = Database(path)
        self.installation = str(self.setting("installation"))
        self.live = {job.id: job for job in self._jobs("WHERE live")}
        """The jobs that the reconciler works on, kept in step with the file."""
        self.on_change: Callable[[str], None] = lambda job_id: None

    def close(self) -> None:
        self._database.close()

    def setting(self, name: str) -> str | None:
        rows = self._database.read("SELECT value FROM settings WHERE name = ?", [name])
        return rows[0]["value"] if rows else None

    def set_setting(self, name: str, value: str) -> None:
        self._database.write(("INSERT OR REPLACE INTO settings VALUES (?, ?)", [name, value]))

    def has_jobs(self) -> bool:
        return bool(self._database.read("SELECT 1 FROM jobs LIMIT 1"))

    def get(self, job_id: str) -> Job | None:
        return self.live.get(job_id) or self._one("WHERE id = ?", [job_id])

    def named(self, owner: str, name: str) -> Job | None:
        return self._one("WHERE owner = ? AND name = ?", [owner, name])

    def requested_as(self, owner: str, request_key: str) -> Job | None:
        return self._one("WHERE owner = ? AND request_key = ?", [owner, request_key])

    def with_id_prefix(self, owner: str, prefix: str) -> list[Job]:
        # The unary plus keeps SQLite on the index of ids.
        where = "WHERE +owner = ? AND id >= ? AND id < ? LIMIT 5"
        return self._jobs(where, [owner, prefix, prefix + "~"])

    def names_from(self, owner: str, prefix: str) -> set[str]:
        query = "SELECT name FROM jobs WHERE owner = ? AND name >= ? AND name < ?"
        return {row["name"] for row in self._database.read(query, [owner, prefix, prefix + "~"])}

    def owned_by(self, owner: str, finished_batch_limit: int | None) -> list[Job]:
        """The owner's jobs, oldest first, with only the latest of the finished batch jobs."""
        jobs = self._jobs("WHERE finished_batch = 0 AND +owner = ?", [owner])
        jobs += self._jobs(
            "WHERE finished_batch = 1 AND +owner = ? ORDER BY jobs.ended_at DESC LIMIT ?",
            [owner, -1 if finished_batch_limit is None else finished_batch_limit],
        )
        return sorted(jobs, key=lambda job: job.created_at)

    def history(self, job_id: str) -> list[Event]:
        rows = self._database.read("SELECT * FROM events WHERE job_id = ? ORDER BY id", [job_id])
        return [
            Event(
                row["at"],
                row["attempt"],
                Status(row["status"]),
                _reason(row["reason"]),
                row["message"],
            )
            for row in rows
        ]

    def save(self, job: Job) -> None:
        """Store the job and its latest attempt, and add to its history if its state changed."""
        before = self.get(job.id)
        statements = [_upsert("jobs", "id", _job_row(job))]
        if before is None:
            statements.insert(0, _workspace(job.workspace_id, job.owner, claimed=True))
        if job.attempt:
            row = {**vars(job.attempt), "job_id": job.id, "gpus": json.dumps([job.attempt.gpus])}
            statements.append(_upsert("attempts", "job_id, number", row))
        state = (job.status, job.reason, job.message)
        if before is None or state != (before.status, before.reason, before.message):
            event = [job.id, time.time(), job.attempt_number, *state]
            statements.append(("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?)", event))
        self._database.write(*statements)
        if job.live:
            self.live[job.id] = job
        else:
            self.live.pop(job.id, None)
        self.on_change(job.id)

    def batch_jobs_ended(self, after: float, before: float) -> list[Job]:
        clause = "WHERE finished_batch = 1 AND jobs.ended_at BETWEEN ? AND ? LIMIT 100"
        return self._jobs(clause, [after, before])

    def add_workspace(self, workspace_id: str, owner: str) -> None:
        self._database.write(_workspace(workspace_id, owner, claimed=False))

    def set_uploaded(self, workspace_id: str, uploaded: Uploaded) -> None:
        query = "UPDATE workspaces SET uploaded = ? WHERE id = ?"
        self._database.write((query, [json.dumps(uploaded), workspace_id]))

    def uploaded(self, workspace_id: str) -> Uploaded:
        rows = self._database.read("SELECT uploaded FROM workspaces WHERE id = ?", [workspace_id])
        return dict(json.loads(rows[0]["uploaded"] or "{}")) if rows else {}

    def is_unclaimed_upload(self, owner: str, workspace_id: str) -> bool:
        where = "id = ? AND owner = ? AND NOT claimed AND uploaded IS NOT NULL"
        query = f"SELECT 1 FROM workspaces WHERE {where}"
        return bool(self._database.read(query, [workspace_id, owner]))

    def unused_workspaces(self, made_before: float) -> list[str]:
        query = "SELECT id FROM workspaces WHERE NOT claimed AND created_at < ?"
        return [row["id"] for row in self._database.read(query, [made_before])]

    def forget_workspace(self, workspace_id: str) -> None:
        self._database.write(_drop_if_unused(workspace_id))

    def workspace_users(self, workspace_id: str) -> int:
        query = "SELECT count(*) FROM jobs WHERE workspace_id = ?"
        return int(self._database.read(query, [workspace_id])[0][0])

    def forget(self, job: Job) -> None:
        self._database.write(
            ("DELETE FROM jobs WHERE id = ?", [job.id]), _drop_if_unused(job.workspace_id)
        )
        self.live.pop(job.id, None)
        self._database.refill_reserve()
        self.on_change(job.id)

    def _jobs(self, clause: str, parameters: Parameters = ()) -> list[Job]:
        return [_job(row) for row in self._database.read(f"{_JOBS} {clause}", parameters)]

    def _one(self, clause: str, parameters: Parameters) -> Job | None:
        return next(iter(self._jobs(clause, parameters)), None)


def _workspace(workspace_id: str, owner: str, claimed: bool) -> Statement:
    row = {"id": workspace_id, "owner": owner, "created_at": time.time(), "claimed": claimed}
    return _upsert("workspaces", "id", row)


def _drop_if_unused(workspace_id: str) -> Statement:
    unused = "NOT EXISTS (SELECT 1 FROM jobs WHERE workspace_id = :id)"
    return f"DELETE FROM workspaces WHERE id = :id AND {unused}", {"id": workspace_id}


def _upsert(table: str, key: str, row: Mapping[str, object]) -> Statement:
    values = ", ".join(f":{column}" for column in row)
    updates = ", ".join(f"{column} = :{column}" for column in row)
    return (
        f"INSERT INTO {table} ({', '.join(row)}) VALUES ({values}) "
        f"ON CONFLICT ({key}) DO UPDATE SET {updates}",
        row,
    )


def _job_row(job: Job) -> dict[str, object]:
    return {
        **vars(job),
        "spec": json.dumps(asdict(job.spec)),
        "container_ids": json.dumps(job.container_ids),
        "attempt": job.attempt_number,
        "live": job.live,
        "finished_batch": job.spec.type is JobType.BATCH and job.ended_at is not None,
    }


def _reason(text: str | None) -> Reason | None:
    return Reason(text) if text else None


def _spec(stored: dict[str, Any]) -> Spec:
    stored.update(
        type=JobType(stored["type"]),
        needs=Needs(**stored["needs"]),
        mounts=tuple(Mount(**mount) for mount in stored["mounts"]),
    )
    for name, value in stored.items():
        if isinstance(value, list):
            stored[name] = tuple(value)
    return Spec(**stored)


def _attempt(row: sqlite3.Row) -> Attempt:
    return Attempt(
        number=row["attempt"],
        gpus=tuple(uuid for shard in json.loads(row["gpus"]) for uuid in shard),
        created_at=row["attempt_created_at"],
        gpu_type=row["gpu_type"],
        started_at=row["started_at"],
        ending=_reason(row["ending"]),
        ending_at=row["ending_at"],
        ended_at=row["attempt_ended_at"],
        exit_code=row["attempt_exit_code"],
        released=bool(row["released"]),
    )


def _job(row: sqlite3.Row) -> Job:
    return Job(
        id=row["id"],
        owner=row["owner"],
        name=row["name"],
        workspace_id=row["workspace_id"],
        spec=_spec(json.loads(row["spec"])),
        container_ids=tuple(json.loads(row["container_ids"])),
        created_at=row["created_at"],
        queued_at=row["queued_at"],
        request_key=row["request_key"],
        wish=Wish(row["wish"]),
        status=Status(row["status"]),
        reason=_reason(row["reason"]),
        message=row["message"],
        exit_code=row["exit_code"],
        ended_at=row["ended_at"],
        retries_used=row["retries_used"],
        evicted=bool(row["evicted"]),
        overtaken=row["overtaken"],
        attempt=_attempt(row) if row["attempt"] else None,
    )
