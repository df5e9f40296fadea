"""What the daemon knows of one service while it runs. None of it needs to outlast the daemon."""

import asyncio
import math
import time
from dataclasses import dataclass, field

from cosmic.protocol.states import Reason, Status
from cosmicd.controller.reconciler import Reconciler
from cosmicd.model.job import Job
from cosmicd.model.observation import Target
from cosmicd.model.service import Endpoint
from cosmicd.model.transitions import lifecycle, service_lifecycle
from cosmicd.services.traffic import Traffic
from cosmicd.store.store import Store
from cosmicd.streams.http_proxy import Upstream

_MOST_STRETCH = 4


@dataclass
class LiveService:
    """A service's endpoint, the version that gets its requests, and their traffic."""

    endpoint: Endpoint
    job_id: str
    store: Store
    reconciler: Reconciler
    traffic: Traffic = field(default_factory=Traffic)
    upstreams: dict[Target, Upstream] = field(default_factory=dict)
    """The server of each running attempt, of any version."""
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    """Set, and replaced, whenever a waiting request should look again."""
    draining_since: float | None = None
    """The time at which the current version stopped taking requests, for an update."""
    has_starting_update: bool = False
    blocked_by: Reason | None = None
    """Why the current version cannot start soon, if it is queued and cannot."""
    stretch: int = 1
    """The factor on its idle timeout, which grows while it keeps being woken soon after a sleep."""
    _slept_at: float = -math.inf

    @property
    def job(self) -> Job | None:
        return self.store.get(self.job_id)

    def ready_upstream(self) -> Upstream | None:
        """Return the server that takes requests now, if there is one."""
        job = self.store.live.get(self.job_id)
        if job and job.status is Status.RUNNING and not (job.reason or self.draining_since):
            return self.upstreams.get(Target(job.id, job.attempt_number))
        return None

    def announce_change(self) -> None:
        self.changed.set()
        self.changed = asyncio.Event()

    def end_requests(self) -> None:
        """End the requests under way, which have lost their right to go on."""
        for upstream in self.upstreams.values():
            upstream.cut_off()
        self.announce_change()

    def save(self, *jobs: Job) -> None:
        self.store.save(*jobs)
        for job in jobs:
            self.reconciler.wake(job.id)

    def wake(self, job: Job) -> None:
        """Queue the sleeping version. Waking can evict a job, so a short sleep is not repeated."""
        was_brief = time.monotonic() - self._slept_at < (job.spec.idle_timeout_s or 0)
        self.stretch = min(2 * self.stretch, _MOST_STRETCH) if was_brief else 1
        self.traffic.wakes += 1
        self.save(lifecycle.request_run(job, time.time()))

    def is_idle(self, job: Job) -> bool:
        """Return whether the current version has had no request or start for its idle timeout."""
        timeout_s = job.spec.idle_timeout_s
        if not (timeout_s and job.has_served) or job.id != self.job_id:
            return False
        return min(self.traffic.idle_s(), time.time() - job.queued_at) >= self.stretch * timeout_s

    def put_to_sleep(self, job: Job, why: Reason) -> None:
        self._slept_at = time.monotonic()
        self.save(service_lifecycle.put_to_sleep(job, why, time.time()))

    def note_unreachable(self, target: Target) -> None:
        """Hold further requests until this attempt's server answers again."""
        job = self.store.live.get(target.job_id)
        if job and (job.status, job.attempt_number) == (Status.RUNNING, target.attempt):
            self.save(lifecycle.unready(job))
