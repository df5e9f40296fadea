"""Conversions between the model's records and SQL rows and statements."""

import json
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from functools import cache
from typing import Any

from cosmic.protocol.states import JobType, Reason, Status
from cosmicd.model.job import Attempt, DesiredState, Ending, Event, Job, Run
from cosmicd.model.observation import SlurmJob
from cosmicd.model.resource_history import ResourceHistory
from cosmicd.model.sbatch import Sbatch
from cosmicd.model.service import Service
from cosmicd.model.spec import Dependency, Mount, Needs, Origin, Recipe, Spec, Template
from cosmicd.store.database import Statement

OWNED = "owner = coalesce(?, owner)"
"""An SQL condition on the owner. A parameter of None matches every owner."""
_Row = sqlite3.Row | Mapping[str, Any]


def add_event(job: Job, message: str | None) -> Statement:
    row = [job.id, time.time(), job.attempt_number, job.status, job.reason, message]
    return "INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?)", row


def put_resource_history(job_id: str, history: ResourceHistory) -> Statement:
    return "INSERT OR REPLACE INTO resource_histories VALUES (?, ?)", [job_id, history.encoded()]


def past_of(
    job: Job, attempts: Sequence[Attempt], events: Sequence[Event], resources: ResourceHistory
) -> Iterator[Statement]:
    """Yield the statements that give a job, which has just been restored, its earlier history."""
    for attempt in attempts:
        yield upsert("attempts", "job_id, number", attempt_row(job, attempt))
    yield "DELETE FROM events WHERE job_id = ?", [job.id]
    for event in events:
        yield "INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?)", [job.id, *vars(event).values()]
    yield add_event(job, "Restored from a backup.")
    yield put_resource_history(job.id, resources)


def add_run(run: Run) -> Statement:
    row = {**vars(run), "slurm": _slurm_column(run)}
    columns = [name for name in row if name != "charged_from"]
    values = ", ".join(f":{column}" for column in columns)
    return f"INSERT OR IGNORE INTO usage ({', '.join(columns)}) VALUES ({values})", row


def usage_row(job: Job, attempt: Attempt) -> dict[str, object]:
    copied = {
        name: getattr(attempt, name) for name in ("gpu_type", "started_at", "ended_at", "exit_code")
    }
    identity = {"job_id": job.id, "attempt": attempt.number, "owner": job.owner, "name": job.name}
    gpus = job.spec.total.gpu_count * attempt.gpu_fraction
    held = {"gpu_count": gpus, "same_gpu_as": job.spec.same_gpu_as}
    return {**identity, **copied, **held, "slurm": _slurm_column(attempt)}


def _slurm_column(attempt: Attempt | Run) -> str | None:
    return json.dumps(vars(attempt.slurm)) if attempt.slurm else None


def _slurm_from(row: _Row) -> SlurmJob | None:
    return SlurmJob(**json.loads(row["slurm"])) if row["slurm"] else None


def run_from(row: sqlite3.Row) -> Run:
    return Run(**{**row, "slurm": _slurm_from(row)})


def put_workspace(workspace_id: str, owner: str, claimed: bool) -> Statement:
    row = {"id": workspace_id, "owner": owner, "created_at": time.time(), "claimed": claimed}
    return upsert("workspaces", "id", row)


def copy_workspace(original_id: str, workspace_id: str) -> Statement:
    """Return a statement that copies the record of a workspace which is not filled yet."""
    columns = "owner, created_at, uploaded, file_list, listed_at, frozen, filled"
    query = (
        f"INSERT INTO workspaces (id, {columns}) SELECT ?, {columns} FROM workspaces WHERE id = ?"
    )
    return query, [workspace_id, original_id]


def changes_of(before: Job | None, job: Job) -> Iterator[Statement]:
    """Yield the statements that store a job, its latest attempt and any new history event."""
    yield upsert("jobs", "id", job_row(job))
    stored_ids = {dependency.job_id for dependency in before.dependencies} if before else set()
    for dependency in job.dependencies:
        if dependency.is_input and dependency.job_id not in stored_ids:
            yield "INSERT INTO inputs VALUES (?, ?)", [job.id, dependency.job_id]
    # A job can be resized after its attempt, which must keep what it had.
    if job.attempt:
        yield upsert("attempts", "job_id, number", attempt_row(job, job.attempt), set_once="gpus")
    if job.attempt and job.attempt.started_at:
        yield upsert("usage", "job_id, attempt", usage_row(job, job.attempt), set_once="gpu_count")
    if before and job.remark and job.remark != before.remark:
        yield add_event(job, job.remark)
    elif before is None or _is_new_state(before, job):
        yield add_event(job, job.message)


def _is_new_state(before: Job, job: Job) -> bool:
    # A rename rewrites the commands in the message, though nothing has happened to the job.
    has_new_message = job.message != before.message and job.name == before.name
    return has_new_message or (job.status, job.reason) != (before.status, before.reason)


def drop_if_unused(workspace_id: str) -> Statement:
    unused = "NOT EXISTS (SELECT 1 FROM jobs WHERE workspace_id = :id)"
    return f"DELETE FROM workspaces WHERE id = :id AND {unused}", {"id": workspace_id}


def upsert(table: str, key: str, row: Mapping[str, object], set_once: str = "") -> Statement:
    """Return a statement that inserts or updates a row. The `set_once` column is never updated."""
    return _upsert_query(table, key, tuple(row), set_once), row


@cache
def _upsert_query(table: str, key: str, columns: tuple[str, ...], set_once: str) -> str:
    values = ", ".join(f":{column}" for column in columns)
    updates = ", ".join(f"{column} = :{column}" for column in columns if column != set_once)
    return (
        f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({values}) "
        f"ON CONFLICT ({key}) DO UPDATE SET {updates}"
    )


def _shallow_dict(value: Any) -> dict[str, object]:
    """Return a dataclass's fields as a dict, without copying their values.

    `asdict` would copy every value first, which is a third of the cost of saving a job.
    """
    return {field.name: getattr(value, field.name) for field in fields(value)}


def job_row(job: Job) -> dict[str, object]:
    columns = _shallow_dict(job)
    columns["wish"] = columns.pop("desired_state")
    return {
        **columns,
        "spec": json.dumps(job.spec, default=_shallow_dict),
        "container_ids": json.dumps(job.container_ids),
        "last_gpus": None if job.last_gpus is None else json.dumps(job.last_gpus),
        "notices": json.dumps(job.notices),
        "dependencies": json.dumps([vars(dependency) for dependency in job.dependencies]),
        "origin": json.dumps(vars(job.origin)) if job.origin else None,
        "attempt": job.attempt_number,
        "live": job.live,
        "finished_batch": job.spec.type is JobType.BATCH and job.ended_at is not None,
    }


def attempt_row(job: Job, attempt: Attempt) -> dict[str, object]:
    ending = attempt.ending
    return {
        **vars(attempt),
        "job_id": job.id,
        "gpus": json.dumps([job.gpus_of(shard) for shard in range(job.spec.shards)]),
        "gpu_names": json.dumps(attempt.gpu_names),
        "slurm": _slurm_column(attempt),
        "ending": ending and ending.reason,
        "ending_at": ending and ending.at,
        "ending_cause": ending and ending.cause,
        "forced": bool(ending and ending.forced),
    }


def reason_from(text: str | None) -> Reason | None:
    return Reason(text) if text else None


def _spec(stored: dict[str, Any]) -> Spec:
    stored.update(
        type=JobType(stored["type"]),
        needs=Needs(**stored["needs"]),
        recipe=stored.get("recipe") and Recipe(**stored["recipe"]),
        mounts=tuple(Mount(**mount) for mount in stored["mounts"]),
        template=stored.get("template") and Template(**stored["template"]),
        service=stored.get("service") and Service(**stored["service"]),
        sbatch=stored.get("sbatch") and Sbatch(**stored["sbatch"]),
    )
    for name, value in stored.items():
        if isinstance(value, list):
            stored[name] = tuple(value)
    return Spec(**stored)


def _ending(row: _Row) -> Ending:
    return Ending(Reason(row["ending"]), row["ending_at"], row["ending_cause"], bool(row["forced"]))


def attempt_from(row: _Row) -> Attempt:
    return Attempt(
        number=row["number"],
        gpus=tuple(uuid for shard in json.loads(row["gpus"]) for uuid in shard),
        created_at=row["attempt_created_at"],
        gpu_type=row["gpu_type"],
        started_at=row["started_at"],
        ending=_ending(row) if row["ending"] else None,
        ended_at=row["attempt_ended_at"],
        exit_code=row["attempt_exit_code"],
        released=bool(row["released"]),
        image_id=row["image_id"],
        gpu_names=tuple(json.loads(row["gpu_names"])),
        driver=row["driver"],
        peak_memory=row["peak_memory"],
        gpu_fraction=row["gpu_fraction"],
        slurm=_slurm_from(row),
    )


def job_from(stored_row: sqlite3.Row) -> Job:
    # A Row finds a column by comparing its name with every other.
    row = dict(zip(stored_row.keys(), stored_row, strict=True))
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
        sweep=row["sweep"],
        sweep_id=row["sweep_id"],
        desired_state=DesiredState(row["wish"]),
        status=Status(row["status"]),
        reason=reason_from(row["reason"]),
        message=row["message"],
        exit_code=row["exit_code"],
        ended_at=row["ended_at"],
        retries_used=row["retries_used"],
        evicted=bool(row["evicted"]),
        overtaken=row["overtaken"],
        remark=row["remark"],
        not_before=row["not_before"],
        last_gpus=tuple(json.loads(row["last_gpus"])) if row["last_gpus"] else None,
        cannot_move=row["cannot_move"],
        has_run=bool(row["has_run"]),
        uses_checkpoints=bool(row["uses_checkpoints"]),
        former_name=row["former_name"],
        notices=tuple(json.loads(row["notices"])),
        dependencies=tuple(Dependency(**stored) for stored in json.loads(row["dependencies"])),
        awaits_build=bool(row["awaits_build"]),
        snapshot=row["snapshot"],
        pinned_image_id=row["pinned_image_id"],
        may_start_afresh=bool(row["may_start_afresh"]),
        git_commit=row["git_commit"],
        git_dirty=bool(row["git_dirty"]),
        exported_id=row["exported_id"],
        origin=Origin(**json.loads(row["origin"])) if row["origin"] else None,
        queue_after_move=bool(row["queue_after_move"]),
        has_served=bool(row["has_served"]),
        is_update=bool(row["is_update"]),
        attempt=attempt_from(row) if row["attempt"] else None,
    )
