"""The present conditions of all unfinished jobs. Each change goes to the store's feed."""

from collections.abc import Mapping
from typing import Generic, TypeVar

from cosmicd.model.conditions import Conditions, Stalled, Waiting, Working
from cosmicd.model.job import Job
from cosmicd.store.changes import ChangeFeed

T = TypeVar("T")


class _ByJob(Generic[T]):
    """One kind of condition, by job id. Every change notifies the store's feed."""

    def __init__(self, changes: ChangeFeed) -> None:
        self._changes = changes
        self._held: dict[str, T] = {}
        self.get, self.items = self._held.get, self._held.items

    def set(self, job_id: str, condition: T) -> None:
        if self._held.get(job_id) != condition:
            self._held[job_id] = condition
            self._changes.notify(job_id)

    def clear(self, job_id: str) -> None:
        if self._held.pop(job_id, None):
            self._changes.notify(job_id)

    def replace_all(self, conditions: Mapping[str, T]) -> None:
        for job_id in self._held.keys() - conditions.keys():
            self.clear(job_id)
        for job_id, condition in conditions.items():
            self.set(job_id, condition)


class ConditionTable:
    """Why each job waits, what its slow step is doing, and its last error. Kept in memory."""

    def __init__(self, changes: ChangeFeed) -> None:
        self.waiting = _ByJob[Waiting](changes)
        self.working = _ByJob[Working](changes)
        self.stalled = _ByJob[Stalled](changes)
        self._changes = changes
        self._backend_problem: str | None = None

    def of(self, job: Job) -> Conditions:
        stalled = self.stalled.get(job.id)
        cause = stalled.cause if stalled else self._backend_problem
        return Conditions(
            self.waiting.get(job.id), self.working.get(job.id), cause if job.live else None
        )

    def set_backend_problem(self, problem: str | None) -> None:
        """Set or clear the back end's error. While it is set, every live job shows as stalled."""
        if problem != self._backend_problem:
            self._backend_problem = problem
            self._changes.notify_all()
