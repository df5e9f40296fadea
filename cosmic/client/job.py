"""A job, as the daemon last described it."""

from __future__ import annotations

from typing import Any

from cosmic.states import ENDED


class Job(dict[str, Any]):
    """The job's JSON, whose fields can also be read as attributes."""

    id: str
    name: str
    type: str
    status: str
    reason: str | None
    message: str | None
    exit_code: int | None
    attempt: int

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None

    @property
    def job_id(self) -> str:
        return self.id

    @property
    def ended(self) -> bool:
        return self.status in ENDED


JobReference = Job | str


def reference(job: JobReference) -> str:
    return job.id if isinstance(job, Job) else job
