"""A job, its attempts and its history. Sizes are bytes, and times are seconds."""

import math
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from cosmic.protocol.states import ENDED, JobType, Reason, Status, Word
from cosmic.rules.secret_variables import credentials_in
from cosmicd.model.observation import SlurmJob

Uploaded = dict[str, str]
"""A fingerprint of each file that a workspace began with, by name."""
IMPORTED_SNAPSHOT = "imported"
"""The name of every snapshot that came in an export."""


class DesiredState(Word):
    RUN = "run"
    STOP = "stop"
    DELETE = "delete"


@dataclass(frozen=True)
class Mount:
    source: str
    target: str
    read_only: bool = False
    volume: str | None = None


@dataclass(frozen=True)
class Needs:
    """What a job holds while it runs. With no `gpu_type`, any whole card serves."""

    gpu_count: int = 0
    gpu_type: str | None = None
    cpus: float = 0
    memory: int = 0
    gpu_memory: int = 0
    """A share of each card. With none, it has them to itself."""
    sharer: str = ""
    """Whose share it is. Only placement fills this in."""


@dataclass(frozen=True)
class Recipe:
    """A file of the owner's that a tool makes an environment from."""

    tool: str
    file: str
    inputs: str
    """A digest of those of its files whose change calls for a new build."""
    variables: Sequence[str] = ()
    """Those that its files name."""
    list_id: str = ""
    """Of all of its files, in the owner's content store."""


def data_id(job_id: str, workspace_id: str, is_borrowed: bool) -> str:
    """Names where a job's output is, on a back end that keeps it with a workspace of its own."""
    return f"{job_id}-own" if is_borrowed else workspace_id


@dataclass(frozen=True)
class Dependency:
    """A job that must succeed before another starts."""

    job_id: str
    name: str
    data_id: str
    is_input: bool = False
    is_met: bool = False
    sweep: str | None = None
    excused_end: float | None = None
    """When it had ended, if it had, as the job that needs it was started again."""


@dataclass(frozen=True)
class Template:
    """What a sweep's runs were made from, with {NAME} where their values go."""

    command: Sequence[str]
    env: dict[str, str]


@dataclass(frozen=True)
class Copy:
    """Where on another machine a job came from."""

    job_id: str
    is_environment: bool
    base: str | None = None
    image: str | None = None
    """What that machine's image `base` has become here."""
    was_started: bool = False


@dataclass(frozen=True)
class Spec:
    """A job's config with every default filled in."""

    type: JobType
    image: str
    needs: Needs = Needs()
    command: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)
    mounts: tuple[Mount, ...] = ()
    priority: int = 5
    preemptible: bool | None = False
    """None lets it be evicted once it can resume."""
    time_limit_s: float | None = None
    grace_s: float = 30
    retries: int | None = None
    requirements: tuple[str, ...] = ()
    recipe: Recipe | None = None
    awaits_build: bool = False
    """Whether its environment is still to be built, before it joins the queue."""
    secrets: tuple[str, ...] = ()
    idle_timeout_s: float | None = None
    attached: bool = False
    """Whether each attempt waits a little for a client to take its streams."""
    shards: int = 1
    shard_prefix: str = "shard-"
    pool: str | None = None
    workdir: str | None = None
    user: str | None = None
    resume_args: str | None = None
    """Added to the command in each attempt after the first."""
    goals: dict[str, str] = field(default_factory=dict)
    """Whether each of these metrics is best at its "min" or "max". The first judges a sweep."""
    source: str | None = None
    """The id of the job whose environment and workspace it uses."""
    workspace: str = "live"
    """Whether it shares that workspace, or has a "copy" of it, or an "upload" in its place."""
    snapshot: str | None = None
    """Names that environment, once it has been captured."""
    started_by: tuple[str, ...] = ()
    """The jobs from inside which it was started, the outermost first."""
    notices: tuple[str, ...] = ()
    """What it asks for that this machine will not do."""
    saved_template: bool = False
    """Whether `image` named a template of the owner's when the job was created."""
    fresh: bool = False
    """Whether its next start may be from its image, if its disk is gone."""
    rerun_of: str | None = None
    """The id of the job whose record it was made from."""
    image_id: str | None = None
    """The very image that it must run in, whatever `image` has come to name."""
    snapshot_of: str | None = None
    """The id of the job whose snapshot it takes over, in place of a new one of its source."""
    commit: str | None = None
    """Of the repository that its files came from."""
    dirty: bool = False
    parameters: dict[str, str] = field(default_factory=dict)
    template: Template | None = None
    max_parallel: int | None = None
    after: tuple[Dependency, ...] = ()
    gpu_fraction: float = 1
    """Its share, of the smallest card that it could be given."""
    same_gpu_as: str | None = None
    """The id of the job whose grant of cards it runs within."""
    spread: str | None = None
    """What its sweep's parts on several machines have in common."""
    copy: Copy | None = None
    moving: bool = False
    """Whether it was queued when a move stopped it, and so is to be queued where it goes."""
    slurm_options: dict[str, str] = field(default_factory=dict)
    """Its own account, qos and reservation, by those names."""

    @cached_property
    def awaits_others(self) -> bool:
        return not all(each.is_met for each in self.after)

    @cached_property
    def total(self) -> Needs:
        """What all its shards hold together."""
        each, count = self.needs, self.shards
        amounts = {name: getattr(each, name) * count for name in ("gpu_count", "cpus", "memory")}
        return replace(each, **amounts) if count > 1 else each

    @cached_property
    def credentials(self) -> dict[str, str]:
        """The variables that look like credentials. They are treated as secrets are."""
        return credentials_in(self.env)

    @property
    def public_env(self) -> dict[str, str]:
        return {name: value for name, value in self.env.items() if name not in self.credentials}

    @property
    def gpus(self) -> float:
        """How many cards it counts for, with shares as fractions."""
        return self.total.gpu_count * self.gpu_fraction

    @property
    def shares_workspace(self) -> bool:
        return self.source is not None and self.workspace == "live"

    def shard_name(self, shard: int) -> str:
        return f"{self.shard_prefix}{shard}"


@dataclass(frozen=True)
class Ending:
    """The condition of an attempt that has been told to end."""

    reason: Reason
    at: float
    cause: str | None = None
    """A sentence for the job's owner."""
    forced: bool = False
    """Whether it is to be killed without its grace."""


@dataclass(frozen=True)
class Attempt:
    """One run of a job. It holds its GPUs from being stored until `ended_at`."""

    number: int
    gpus: tuple[str, ...]
    created_at: float
    gpu_type: str | None = None
    started_at: float | None = None
    ending: Ending | None = None
    ended_at: float | None = None
    exit_code: int | None = None
    released: bool = False
    """Whether its disk is set aside, and its container removed or parked."""
    image_id: str | None = None
    gpu_names: tuple[str, ...] = ()
    driver: str | None = None
    peak_memory: int | None = None
    gpu_fraction: float = 1
    """Its share, of the cards that it has."""
    slurm: SlurmJob | None = None


@dataclass(frozen=True)
class Job:
    id: str
    owner: str
    name: str
    workspace_id: str
    spec: Spec
    container_ids: tuple[str, ...]
    created_at: float
    queued_at: float
    request_key: str | None = None
    sweep: str | None = None
    """The name of the one that it is a run of."""
    desired_state: DesiredState = DesiredState.RUN
    status: Status = Status.QUEUED
    reason: Reason | None = None
    message: str | None = None
    exit_code: int | None = None
    ended_at: float | None = None
    retries_used: int = 0
    evicted: bool = False
    overtaken: int = 0
    remark: str | None = None
    """What an admin last did to it, and why."""
    not_before: float | None = None
    """A retry waits until then."""
    last_gpus: tuple[str, ...] | None = None
    """Those that an interactive job last ran on. On any others, its disk has to be copied."""
    cannot_move: str | None = None
    """Why it waits for those very GPUs."""
    has_run: bool = False
    """Whether an attempt that has ended had begun its command."""
    uses_checkpoints: bool = False
    """Whether a file has been seen in its checkpoint folder. The training API makes one at once."""
    former_name: str | None = None
    """The name that it began to run under, if a newer job has taken that since."""
    attempt: Attempt | None = None
    """The latest one. Every earlier attempt is released."""

    @property
    def attempt_number(self) -> int:
        return self.attempt.number if self.attempt else 0

    @property
    def can_resume(self) -> bool:
        return self.uses_checkpoints or self.spec.resume_args is not None

    @property
    def is_preemptible(self) -> bool:
        return self.can_resume if self.spec.preemptible is None else self.spec.preemptible

    @property
    def grant(self) -> tuple[object, ...]:
        """Jobs that are equal in this run on the same cards, which are held until the last ends."""
        needs = self.spec.needs
        return self.spec.same_gpu_as or self.id, needs.gpu_count, needs.gpu_type, needs.gpu_memory

    @property
    def open_attempt(self) -> Attempt | None:
        return self.attempt if self.attempt and self.attempt.ended_at is None else None

    @property
    def ending(self) -> Ending | None:
        """Set from when the open attempt is told to end until it has."""
        return self.open_attempt.ending if self.open_attempt else None

    def gpus_of(self, shard: int) -> tuple[str, ...]:
        count = self.spec.needs.gpu_count
        return self.attempt.gpus[shard * count : (shard + 1) * count] if self.attempt else ()

    @property
    def needs_snapshot(self) -> bool:
        """Whether it runs `from` another job, whose environment has yet to be captured."""
        spec = self.spec
        return spec.source is not None and spec.snapshot is None and self.status not in ENDED

    @property
    def needs_build(self) -> bool:
        return self.spec.awaits_build and self.status not in ENDED

    @property
    def released(self) -> bool:
        return self.attempt is None or self.attempt.released

    @property
    def live(self) -> bool:
        """Whether the reconciler still has anything to do for it."""
        return (
            self.status not in ENDED
            or self.desired_state is DesiredState.DELETE
            or not self.released
        )


@dataclass(frozen=True)
class Event:
    at: float
    attempt: int
    status: Status
    reason: Reason | None
    message: str | None


@dataclass(frozen=True)
class SweepCounts:
    name: str
    owner: str
    created_at: float
    counts: dict[str, int]
    """Of its runs, by status."""

    @property
    def is_live(self) -> bool:
        return not ENDED.issuperset(map(Status, self.counts))


@dataclass(frozen=True)
class Upload:
    """A workspace that no job has claimed."""

    id: str
    owner: str
    created_at: float
    complete: bool


@dataclass(frozen=True)
class Run:
    """An attempt that ran, as it is charged."""

    job_id: str
    attempt: int
    owner: str
    name: str
    gpu_type: str | None
    gpu_count: float
    started_at: float
    ended_at: float | None
    exit_code: int | None
    same_gpu_as: str | None = None
    slurm: SlurmJob | None = None
    charged_from: float = 0
    """Until then its cards were charged to another run on the same grant."""


def charged_once(runs: Iterable[Run]) -> list[Run]:
    charged, covered_until = [], dict[str, float]()
    for run in sorted(runs, key=lambda run: run.started_at):
        until = covered_until.get(grant := run.same_gpu_as or run.job_id, 0)
        charged.append(replace(run, charged_from=max(until, run.started_at)))
        covered_until[grant] = max(until, run.ended_at or math.inf)
    return charged


def new_id() -> str:
    return secrets.token_hex(6)
