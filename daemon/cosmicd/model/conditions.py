"""What holds for an unfinished job just now. None of it is stored: a new daemon finds it again."""

from dataclasses import dataclass

from cosmic.protocol.states import Reason
from cosmicd.model.job import Attempt


@dataclass(frozen=True)
class Waiting:
    """The last placement left the job in the queue."""

    position: int
    reason: Reason
    message: str
    after: Attempt | None
    """The job's attempt at that time. Once that has changed, this is out of date."""


@dataclass(frozen=True)
class Transfer:
    done_bytes: int
    total_bytes: int


@dataclass(frozen=True)
class Working:
    """A slow step is under way, such as a pull or a snapshot."""

    message: str
    transfer: Transfer | None = None


@dataclass(frozen=True)
class Stalled:
    """A step for the job has failed, and is to be tried again."""

    cause: str
    retry_at: float
    """By the monotonic clock."""
    pause_s: float


@dataclass(frozen=True)
class Conditions:
    waiting: Waiting | None
    working: Working | None
    stalled_by: str | None
    """The job's own failure, or else the back end's."""
