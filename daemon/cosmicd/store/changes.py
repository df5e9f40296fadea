"""The one feed of changes to jobs. Every reader that must not poll waits here."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from weakref import WeakValueDictionary

from cosmicd.model.job import Job


@dataclass(frozen=True)
class Change:
    """A write to the store. `before` is None for a new job, and `after` for a deleted one."""

    before: Job | None
    after: Job | None


class ChangeFeed:
    def __init__(self) -> None:
        self.revision = 0
        """The number of changes so far, by which a cache can tell whether there has been one."""
        self._subscriptions: list[asyncio.Queue[Change]] = []
        self._waiters: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()

    def publish(self, job_id: str, change: Change) -> None:
        self.revision += 1
        for subscription in self._subscriptions:
            subscription.put_nowait(change)
        self.notify(job_id)

    def notify(self, job_id: str) -> None:
        """Wake those who wait on a job, after a change to it that is not stored."""
        if event := self._waiters.pop(job_id, None):
            event.set()

    def notify_all(self) -> None:
        for job_id in list(self._waiters):
            self.notify(job_id)

    def subscribe(self) -> asyncio.Queue[Change]:
        """Return a queue that gets every later change, in order. The caller must read it."""
        self._subscriptions.append(asyncio.Queue())
        return self._subscriptions[-1]

    async def until(self, job_id: str, condition: Callable[[], object]) -> None:
        """Wait until `condition` holds. It is tested again after each change to the job."""
        while not condition():
            await self._waiters.setdefault(job_id, asyncio.Event()).wait()
