"""When the client tries again after losing the daemon, and when it gives up.

A single request uses `retrying`, so that a daemon that is down is reported at once. Whatever
follows a job for a long time uses an `Outage`, so that it outlasts a restart or an upgrade.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import TypeVar

from cosmic.protocol.errors import CosmicError, Disconnected, Unreachable

T = TypeVar("T")

REQUEST_TRIES = 5
OUTAGE_LIMIT_S = 600.0
UNTIL_INTERRUPTED = math.inf
"""The limit for a view that a person has open, such as a shell. They decide when to give up."""
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.03, 1.0


class Outage:
    """A series of failed tries, with pauses between them that double up to a second.

    It is timed from the first failure, since a healthy stream can be silent for days.
    """

    def __init__(self, limit_s: float = OUTAGE_LIMIT_S) -> None:
        self._limit_s = limit_s
        self._began: float | None = None
        self._pause_s = _FIRST_PAUSE_S

    @property
    def duration_s(self) -> float:
        return 0.0 if self._began is None else time.monotonic() - self._began

    def pause(self, error: CosmicError, sleep: Callable[[float], None] | None = None) -> None:
        """Wait before the next try, or raise `error` if the outage has lasted past its limit."""
        if self._began is None:
            self._began = time.monotonic()
        if self.duration_s > self._limit_s:
            raise error
        (sleep or time.sleep)(self._pause_s)
        self._pause_s = min(2 * self._pause_s, _LONGEST_PAUSE_S)

    def end(self) -> None:
        """Record that the daemon has answered, so that the next failure begins a new outage."""
        self._began, self._pause_s = None, _FIRST_PAUSE_S


def retrying(request: Callable[[], T]) -> T:
    """Call `request`, and repeat it a few times if the connection is lost."""
    outage = Outage()
    for _ in range(REQUEST_TRIES - 1):
        try:
            return request()
        except Unreachable:
            raise
        except Disconnected as error:
            outage.pause(error)
    return request()
