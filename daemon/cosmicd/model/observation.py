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
    """A cluster has it, and it does not run yet."""
    RUNNING = auto()
    ENDED = auto()


@dataclass(frozen=True)
class CommandExit:
    """The latest end of the command of a job that stays up."""

    code: int
    retries_used: int


@dataclass(frozen=True)
class HighWater:
    """The most memory that the kernel has ever charged to a container, page cache included."""

    bytes: int
    cache: int
    """The page cache that it had when this was read."""


@dataclass(frozen=True)
class SlurmJob:
    """An attempt, in Slurm's own terms. What Slurm has yet to say is None."""

    id: str
    node: str | None = None
    """Several are written as Slurm does, like gpu[01-02]."""
    partition: str | None = None
    account: str | None = None
    qos: str | None = None


@dataclass(frozen=True)
class Observation:
    phase: Phase
    exit_code: int | None = None
    """The command's own, and None if the container ended without recording one."""
    signalled: bool = False
    """Whether the container was told to end before the command had ended."""
    out_of_memory: bool = False
    has_checkpoint: bool = False
    uses_checkpoints: bool = False
    """Whether its checkpoint folder has any file, such as the training API's lock."""
    reason: Reason | None = None
    """Why a cluster keeps it waiting, or is ending it, or has. None while it is only starting."""
    message: str | None = None
    started_at: float | None = field(default=None, compare=False)
    ended_at: float | None = field(default=None, compare=False)
    gpu_type: str | None = field(default=None, compare=False)
    """The type that a cluster gave it."""
    image_id: str | None = field(default=None, compare=False)
    """Of the image that a cluster's node found under the job's name for it."""
    high_water: HighWater | None = field(default=None, compare=False)
    """As its launcher ended."""
    slurm: SlurmJob | None = field(default=None, compare=False)
    notice: str | None = field(default=None, compare=False)
    """What of its disk will not be kept, or was not."""
    command_exit: CommandExit | None = None
    calls_daemon: bool = field(default=False, compare=False)
    """`cosmicac` has been run in it, on a cluster."""
    give_up: bool = False
    """It is pending and must be ended, for `reason`: the cluster would keep it so for ever."""
    retry_after_s: float = 0
    """How long a job that gives up stays away before it is submitted again."""
