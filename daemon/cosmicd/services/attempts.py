"""Looking after one running attempt of a service: its health, its idleness and its retirement."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass

from cosmic.protocol.errors import CosmicError
from cosmic.protocol.states import Reason, Status
from cosmic.rules.units import format_duration
from cosmicd import aio
from cosmicd.backends.interface.access import Access
from cosmicd.model.job import Job
from cosmicd.model.service import Service
from cosmicd.model.transitions import lifecycle, service_lifecycle
from cosmicd.scheduler import service_versions
from cosmicd.services.state import LiveService
from cosmicd.streams.http_proxy import Upstream
from cosmicd.streams.shells import Shells

LONGEST_DRAIN_S = 600
_PROBE_TIMEOUT_S = 30
_CHECK_EVERY_S, _SLOW_CHECK_EVERY_S, _SLOW_CHECK_S = 20, 300, 0.1
"""A slow check is made less often. On Slurm each takes one of a job's limited steps."""
_TICK_S = 0.25


@dataclass
class AttemptWatch:
    service: LiveService
    upstream: Upstream
    settings: Service
    access: Access
    shells: Shells
    _last_status: int | None = None

    def _job(self) -> Job | None:
        """Return the job, for as long as this attempt runs."""
        target = self.upstream.target
        job = self.service.store.live.get(target.job_id)
        is_running = job and (job.status, job.attempt_number) == (Status.RUNNING, target.attempt)
        return job if is_running else None

    async def run(self) -> None:
        """Return once the attempt has stopped running."""
        target, changes = self.upstream.target, self.service.store.changes
        await aio.first(self._watch(), changes.until(target.job_id, lambda: not self._job()))

    async def _watch(self) -> None:
        current_at = time.monotonic()
        check_at = current_at + _CHECK_EVERY_S
        traffic = self.service.traffic
        while job := self._job():
            now, is_busy = time.monotonic(), traffic.under_way[job.id] > 0
            if job.is_current_version or job.is_update:
                current_at = now
            elif not is_busy or now - current_at > LONGEST_DRAIN_S:
                self.service.save(service_lifecycle.retired(job, time.time()))
                return
            if job.reason is Reason.UNREADY and (job.is_current_version or job.is_update):
                await self._await_ready()
                check_at = time.monotonic() + _CHECK_EVERY_S
            elif self.service.is_idle(job):
                await self._sleep_unless_shell_is_used(job)
            # A busy server may have no thread free for a check, and shows its health by its work.
            elif now > max(check_at, traffic.finished_at + _CHECK_EVERY_S):
                if not await self._is_healthy() and traffic.finished_at < now:
                    self.service.note_unreachable(self.upstream.target)
                is_slow = time.monotonic() - now > _SLOW_CHECK_S
                check_at = now + (_SLOW_CHECK_EVERY_S if is_slow else _CHECK_EVERY_S)
            await asyncio.sleep(_TICK_S)

    async def _is_healthy(self) -> bool:
        """Return whether the server is ready. With no health path, only 502 to 504 mean no."""
        self._last_status = None
        with suppress(CosmicError):
            asking = self.upstream.status_of(self.settings.health or "/")
            self._last_status = status = await aio.within(_PROBE_TIMEOUT_S, "The server", asking)
            if status and (status < 400 if self.settings.health else status not in (502, 503, 504)):
                return await self.access.has_port(self.upstream.target, self.settings.port)
        return False

    async def _await_ready(self) -> None:
        """Mark the job ready once its server answers, or end the attempt at its start timeout."""
        with suppress(CosmicError):
            await aio.within(self.settings.start_timeout_s, "The server", self._until_healthy())
            if job := self._job():
                self._mark_ready(job)
            return
        # A server with one thread answers no check while it works on a long request.
        if (job := self._job()) and not self.service.traffic.under_way[job.id]:
            cause = (
                f"It was not ready within {format_duration(self.settings.start_timeout_s)}. "
                f"{job.message} Check --port and --health, or give a longer --start-timeout."
            )
            self.service.save(lifecycle.begin_ending(job, Reason.UNREADY, cause, time.time()))

    async def _until_healthy(self) -> None:
        began = asked_at = time.monotonic()
        while not await self._is_healthy():
            if job := self._job():
                self._show_status(job)
            # On a cluster each look takes a job step or an exec, so slow looks are made less often.
            now = time.monotonic()
            await asyncio.sleep(min(2, max(0.03, now - asked_at, (now - began) / 50)))
            asked_at = time.monotonic()

    def _show_status(self, job: Job) -> None:
        if (explained := lifecycle.unready(job, self._last_status)) != job:
            self.service.save(explained)

    def _mark_ready(self, job: Job) -> None:
        job, service = service_lifecycle.ready(job), self.service
        if job.is_update and (current := service.job):
            service.job_id, service.draining_since = job.id, None
            service.save(*service_versions.taken_over(service.store, current, job))
            if current.spec.service and current.spec.service.public and not self.settings.public:
                service.end_requests()
        else:
            service.save(job)
        service.traffic.active_at = time.monotonic()

    async def _sleep_unless_shell_is_used(self, job: Job) -> None:
        traffic = self.service.traffic
        with suppress(CosmicError, OSError):
            typed_ago_s = time.time() - await self.shells.active_at(job)
            traffic.active_at = max(traffic.active_at, time.monotonic() - max(0, typed_ago_s))
        if (latest := self._job()) and self.service.is_idle(latest):
            self.service.put_to_sleep(latest, Reason.IDLE)
