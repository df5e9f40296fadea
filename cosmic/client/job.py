"""A job, as the daemon last described it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from cosmic.protocol.states import ENDED

if TYPE_CHECKING:
    from cosmic.protocol.records import (
        Attempt,
        Container,
        Dependency,
        Event,
        Git,
        GpuRequest,
        Mount,
        Shell,
        SlurmJob,
        Transfer,
    )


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
    owner: str
    containers: list[Container]
    position: int | None
    submitted: bool
    slurm: SlurmJob | None
    stalled: str | None
    transfer: Transfer | None
    deleting: bool
    revision: str
    image: str
    source: str | None
    workspace: str | None
    sweep: str | None
    spread: str | None
    moved_from: str | None
    moving: bool
    parameters: dict[str, str]
    gpu: GpuRequest | None
    cpus: float | None
    memory: int | None
    command: list[str]
    mounts: list[Mount]
    priority: int
    preemptible: bool
    time_limit: float | None
    idle_timeout: float | None
    secrets: list[str]
    remark: str | None
    created_at: str
    started_at: str | None
    ended_at: str | None
    expires_at: str | None
    requirements: list[str]
    notices: list[str]
    storage_path: str

    # Only `get_job` gives these.
    config: dict[str, Any]
    image_id: str | None
    environment_id: str | None
    credentials: list[str]
    git: Git | None
    rerun_of: str | None
    max_parallel: int | None
    dependencies: list[Dependency]
    attempts: list[Attempt]
    history: list[Event]
    shells: list[Shell]
    log_tail: str | None

    # A type checker that saw this would accept any misspelt field.
    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            try:
                return SweepName.of(self) if name == "sweep" and self[name] else self[name]
            except KeyError:
                hint = ": only `get_job` gives that" if name in Job.__annotations__ else ""
                raise AttributeError(name + hint) from None

    @property
    def job_id(self) -> str:
        return self.id

    @property
    def login(self) -> str | None:
        """The one that it is on, if you have several."""
        return self.get("login")

    def with_login(self, name: str) -> str:
        """Its name, its id or its sweep's name, in a form that leads to its machine."""
        return f"{self.login}/{name}" if self.login else name

    def sweep_parts(self) -> list[str]:
        """For the first run of a sweep that was just made, what stands for it on each machine."""
        return [f"{each}/{self.sweep}" for each in self.get("logins", ())] or [
            self.with_login(str(self.sweep))
        ]

    @property
    def shares_workspace(self) -> bool:
        """Whether its /workspace is that of the job that it runs `from`."""
        return bool(self.source) and self.workspace == "live"

    @property
    def ended(self) -> bool:
        return self.status in ENDED


class SweepName(str):
    """A sweep's name, which still leads to that sweep after a newer one has taken the name."""

    run: Job

    @classmethod
    def of(cls, run: Job) -> SweepName:
        (name := cls(run["sweep"])).run = run
        return name


JobReference = Job | str


def reference(job: JobReference) -> str:
    return job.id if isinstance(job, Job) else job


def stands_for_sweep(typed: JobReference, found: list[Job]) -> bool:
    """Whether it was a sweep's name that gave these jobs. An admin's may end in @USER."""
    name = typed.rpartition("/")[2].partition("@")[0] if isinstance(typed, str) else ""
    return found[0].sweep == name
