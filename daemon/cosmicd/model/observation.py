"""What a back end sees of one container."""

from dataclasses import dataclass, field
from enum import Enum, auto

from cosmic.protocol.states import Reason


@dataclass(frozen=True)
class Target:
    """One container of one attempt."""

    job_id: str
    attempt: int
    shard: int = 0


class Phase(Enum):
    UNSTARTED = auto()
    PENDING = auto()
    """A cluster has accepted the container, but does not run it yet."""
    RUNNING = auto()
    ENDED = auto()


@dataclass(frozen=True)
class CommandExit:
    """The latest exit of the command of a job that stays up after its command ends."""

    code: int
    retries_used: int


@dataclass(frozen=True)
class HighWater:
    """The most memory that the kernel has ever charged to a container, page cache included."""

    bytes: int
    cache: int
    """The container's page cache at the time when the peak was read."""


@dataclass(frozen=True)
class SlurmJob:
    """An attempt, in Slurm's own terms. What Slurm has yet to say is None."""

    id: str
    node: str | None = None
    """The node that it runs on. Several are written in Slurm's notation, like gpu[01-02]."""
    partition: str | None = None
    account: str | None = None
    qos: str | None = None


@dataclass(frozen=True)
class Observation:
    """The state of one container, as its back end reports it."""

    phase: Phase
    exit_code: int | None = None
    """The command's exit code, or None if the container ended without recording one."""
    signalled: bool = False
    """Whether the container was told to end before the command had ended."""
    out_of_memory: bool = False
    has_checkpoint: bool = False
    uses_checkpoints: bool = False
    """Whether its checkpoint folder has any file, such as the training API's lock."""
    reason: Reason | None = None
    """The reason why a cluster keeps it waiting or ends it. None while it is only starting."""
    message: str | None = None
    started_at: float | None = field(default=None, compare=False)
    ended_at: float | None = field(default=None, compare=False)
    gpu_type: str | None = field(default=None, compare=False)
    """The type of GPU that a cluster gave it."""
    image_id: str | None = field(default=None, compare=False)
    """The id of the image that a cluster's node found under the job's image name."""
    high_water: HighWater | None = field(default=None, compare=False)
    """The container's peak memory, read as its launcher ended."""
    slurm: SlurmJob | None = field(default=None, compare=False)
    notice: str | None = field(default=None, compare=False)
    """A warning about any part of its disk that will not be kept, or was not."""
    command_exit: CommandExit | None = None
    calls_daemon: bool = field(default=False, compare=False)
    """Whether `cosmicac` has been run in the container, on a cluster."""
    give_up: bool = False
    """Whether it must be ended, for `reason`, as the cluster would keep it pending for ever."""
    retry_after_s: float = 0
    """The time that a job which gives up waits before it is submitted again."""
