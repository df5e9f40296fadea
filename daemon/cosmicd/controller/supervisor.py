"""The daemon's background loops. One that fails reports it, backs off and goes on."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from cosmicd.failures import describe_error, report

_FIRST_PAUSE_S = 0.25
_PERSISTENT_FAILURE_COUNT = 3
_RECOVERED_AFTER_S = 10.0
_FORGOTTEN_AFTER_S = 300.0


@dataclass
class _Failure:
    cause: str
    count: int = 1
    retried_at: float | None = None
    at: float = field(default_factory=time.monotonic)


class Supervisor:
    """Runs background loops, and tracks which of them keep failing."""

    def __init__(self) -> None:
        self._failures: dict[str, _Failure] = {}

    async def repeat(
        self,
        name: str,
        action: Callable[[], Awaitable[object]],
        every_s: float,
        longest_pause_s: float = 30,
    ) -> None:
        """Call `action` for ever, with `every_s` between calls and a longer pause after a failure.

        A single call may itself run for as long as all is well.
        """
        while True:
            if failure := self._failures.get(name):
                failure.retried_at = time.monotonic()
            try:
                await action()
            except Exception as error:
                count = self.record_failure(name, error)
                pause_s = min(_FIRST_PAUSE_S * 2 ** min(count, 20), longest_pause_s)
                await asyncio.sleep(max(every_s, pause_s))
            else:
                self.record_success(name)
                await asyncio.sleep(every_s)

    def record_failure(self, name: str, error: Exception) -> int:
        """Record a failure, and return how many times in a row `name` has now failed.

        A repeat of the same message is not logged again.
        """
        # Old failures are dropped, since a chore for a deleted job never reports a success.
        self._failures = {
            name: self._failures[name] for name in self._failures if self._current(name)
        }
        before = self._current(name)
        if before is None or before.cause != describe_error(error):
            report(name, error)
        self._failures[name] = _Failure(describe_error(error), before.count + 1 if before else 1)
        return self._failures[name].count

    def record_success(self, name: str) -> None:
        self._failures.pop(name, None)

    def _current(self, name: str) -> _Failure | None:
        """Return the last failure of `name`, unless it is old or a retry has since run a while."""
        failure = self._failures.get(name)
        if failure and time.monotonic() - failure.at > _FORGOTTEN_AFTER_S:
            return None
        if failure and failure.retried_at:
            return None if time.monotonic() - failure.retried_at > _RECOVERED_AFTER_S else failure
        return failure

    def failing(self) -> dict[str, str]:
        """Return the latest error of each loop that keeps failing, by the loop's name."""
        current = {name: self._current(name) for name in self._failures}
        return {
            name: failure.cause
            for name, failure in current.items()
            if failure and failure.count >= _PERSISTENT_FAILURE_COUNT
        }
