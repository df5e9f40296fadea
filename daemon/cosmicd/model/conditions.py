"""The transient state of an unfinished job. None of it is stored: a new daemon finds it again."""

from dataclasses import dataclass

from cosmic.protocol.states import Reason
from cosmicd.model.job import Attempt


@dataclass(frozen=True)
class Waiting:
    """The reason why the last placement left a job in the queue, and its position there."""

    position: int
    reason: Reason
    message: str
    after: Attempt | None
    """The job's latest attempt at that placement. Once it changes, this record is out of date."""


@dataclass(frozen=True)
class Transfer:
    done_bytes: int
    total_bytes: int


@dataclass(frozen=True)
class Working:
    """A slow step that is under way, such as a pull or a snapshot."""

    message: str
    transfer: Transfer | None = None


@dataclass(frozen=True)
class Stalled:
    """A step that has failed, and will be tried again."""

    cause: str
    retry_at: float
    """The time of the next try, by the monotonic clock."""
    pause_s: float


@dataclass(frozen=True)
class Conditions:
    waiting: Waiting | None
    working: Working | None
    stalled_by: str | None
    """The error that holds the job up: that of its own step, or else the back end's."""
