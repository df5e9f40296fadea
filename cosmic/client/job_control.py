"""The client's methods that find, start, stop, delete and wait for jobs."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from cosmic.client.job import Job, JobReference, reference, stands_for_sweep
from cosmic.client.routing import Machines, changes_job, reads_job
from cosmic.client.submission import Submission
from cosmic.client.transport.daemon import route
from cosmic.protocol.errors import (
    Conflict,
    Disconnected,
    Invalid,
    NotFound,
    TimedOut,
    Unavailable,
)
from cosmic.protocol.states import Reason, Status

if TYPE_CHECKING:
    from cosmic.protocol.records import Gpu, Sweep

OnChange = Callable[[Job], None]
_STALL_PATIENCE_S = 5.0
_OUTAGE_PATIENCE_S = 600.0


def _in_order(parts: list[list[Job]]) -> list[Job]:
    """The runs of a sweep's parts, by their numbers."""
    if len(parts) > 1:
        parts = sorted(parts, key=lambda runs: int(runs[0].name.rpartition(".")[2].split("-")[0]))
    return [job for runs in parts for job in runs]


class JobControl(Machines):
    """All that choosing a machine, and moving a job to one, need of a client."""

    def daemon(self) -> dict[str, Any]:
        return dict(self._get("daemon"))

    def gpus(self) -> list[Gpu]:
        return list(self._get("gpus"))

    def pools(self) -> list[dict[str, Any]]:
        return list(self._get("pools"))

    def images(self) -> list[dict[str, Any]]:
        return list(self._get("images"))

    def this_job(self) -> Job | None:
        """The job that this code runs in, if that job's daemon is the one in use."""
        key = self._transport.job_key
        return self.get_job(key.partition("-")[0]) if key else None

    def list_jobs(
        self,
        everything: bool = False,
        everyone: bool = False,
        *,
        status: str | Sequence[str] | None = None,
        name: str | None = None,
        sweep: str | None = None,
        in_sweeps: bool = True,
    ) -> list[Job]:
        """Oldest first, with the latest 50 finished batch jobs unless `everything` is set.

        The filters search all jobs. `name` is a part of the name, or a pattern with * and ?.
        """
        statuses = [
            each.upper() for each in ([status] if isinstance(status, str) else status or ())
        ]
        if unknown := [word for word in statuses if word not in list(Status)]:
            known = ", ".join(Status).lower()
            raise Invalid(f"status: there is no {unknown[0][:40].lower()!r}. Give one of: {known}.")
        filters = {"status": statuses or None, "name": name}
        filters["sweep"] = sweep and self.current_name(sweep)
        flags = {"all": everything or None, "everyone": everyone or None, "in_sweeps": in_sweeps}
        return [self.job_from(each) for each in self._get("jobs", **filters, **flags)]

    def matching_jobs(
        self,
        patterns: str | Sequence[str] = (),
        status: str | Sequence[str] | None = None,
        older_than: str | float | None = None,
    ) -> list[Job]:
        """Return the jobs that `jobs delete` would take with these patterns and filters."""
        from cosmic.client.selection import selected

        patterns = [patterns] if isinstance(patterns, str) else patterns
        return selected(self.list_jobs(everything=True, status=status), patterns, older_than)

    def sweeps(self, everything: bool = False, everyone: bool = False) -> list[Sweep]:
        """Each with its runs counted by status."""
        return list(self._get("sweeps", all=everything or None, everyone=everyone or None))

    def jobs_of(self, job: JobReference) -> list[Job]:
        """That job alone, or all the runs of the sweep of that name."""
        return _in_order([at.runs_here(own) for at, own in self.places_of(job)])

    @reads_job
    def get_job(self, job: JobReference) -> Job:
        """The job with its `history` and `shells`."""
        return self.job_from(self._get("jobs", reference(job)))

    def _id(self, job: JobReference) -> str:
        return (job if isinstance(job, Job) else self.get_job(job)).id

    def submission(
        self, config: Mapping[str, Any], rerun_of: JobReference | None = None, failed: bool = False
    ) -> Submission:
        """What `plan`, `create` and `rerun` are made of."""
        if rerun_of is None:
            return Submission(self._transport, config)
        runs = self.jobs_of(rerun_of)
        is_sweep = stands_for_sweep(rerun_of, runs)
        if failed and not (runs := [each for each in runs if each.status == Status.FAILED]):
            raise Conflict(f"Nothing of {reference(rerun_of)} has failed, so nothing is run again.")
        first = self.get_job(next((each for each in runs if each.started_at), runs[0]))
        return Submission.again(self._transport, first, config, runs if is_sweep else ())

    @changes_job
    def start(self, job: JobReference, *, fresh: bool = False, **resources: object) -> Job:
        """Queue a job again, with a new `gpu`, `cpus` or `memory` if given.

        With `fresh`, a job whose disk is gone starts from its image.
        """
        path = route("jobs", reference(job), "start", fresh=fresh or None)
        return self.job_from(self._transport.call("POST", path, resources))

    def start_sweep(self, name: str, *, fresh: bool = False, **resources: object) -> list[Job]:
        """Queue again the runs that were stopped or have failed, and return those."""
        started: list[Job] = []
        for at, own in self.places_of(name, changing=True):
            path = route("sweeps", own, "start", fresh=fresh or None)
            started += map(at.job_from, at.transport.call("POST", path, resources))
        return started

    def stop(
        self, job: JobReference, wait: bool = True, reason: str | None = None, force: bool = False
    ) -> Job:
        """`reason` is for an admin who stops another's job. With `force` it is killed at once.

        A sweep's name stops all its runs, and the first is returned.
        """
        query = {"reason": reason, "force": force or None}
        places = self.places_of(job, changing=True)
        asked = _in_order(
            [at._ask_job_or_sweep(own, "POST", "stop", **query) for at, own in places]
        )
        if wait:
            asked = [self.follow(e, lambda now: now.status != Status.STOPPING) for e in asked]
        return asked[0]

    @changes_job
    def set_priority(self, job: JobReference, priority: int, reason: str | None = None) -> Job:
        path = route("jobs", reference(job), "priority", priority=priority, reason=reason)
        return self.job_from(self._transport.call("POST", path))

    def delete(self, job: JobReference, wait: bool = True, force: bool = False) -> None:
        """Stop a job, or all the runs of a sweep, and remove it with all its files."""
        asked = []
        for at, own in self.places_to_delete(job):
            found = [own] if isinstance(own, Job) else at.runs_here(own)
            with suppress(NotFound):
                which = own if stands_for_sweep(own, found) else found[0]
                asked += at._ask_job_or_sweep(which, "DELETE", force=force or None)
        for each in asked if wait else ():
            with suppress(NotFound):
                self.follow(each, lambda now: False)

    @reads_job
    def changes(self, job: JobReference, timeout: float | None = None) -> Iterator[Job]:
        """The job as given, and again after each change, or after a while without one.

        An ended job can be started again, so only `timeout` or its deletion ends this.
        """
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        now = job if isinstance(job, Job) else self.get_job(job)
        yield now
        heard_at = time.monotonic()
        while (left_s := deadline - time.monotonic()) > 0:
            wait_s = min(left_s, 1 if now.stalled else 20)
            try:
                now = self.job_from(
                    self._get("jobs", now.id, "next", revision=now.revision, timeout=wait_s)
                )
            except Disconnected:
                if time.monotonic() - heard_at > _OUTAGE_PATIENCE_S:
                    raise
                time.sleep(1)
                continue
            yield now
            heard_at = time.monotonic()

    @reads_job
    def follow(
        self, job: JobReference, until: Callable[[Job], bool], on_change: OnChange | None = None
    ) -> Job:
        """Wait for a condition, but not for an engine that stays down."""
        moving_at = time.monotonic()
        for now in self.changes(job):
            if on_change:
                on_change(now)
            if until(now):
                break
            if not now.stalled:
                moving_at = float("inf")
            elif (
                moving_at := min(moving_at, time.monotonic())
            ) < time.monotonic() - _STALL_PATIENCE_S:
                raise Unavailable(f"{now.stalled}\nThe request for {now.name} stands until then.")
        return now

    def wait(self, job: JobReference, timeout: float | None = None) -> Job:
        """The job once it has ended, through any preemption. Raises `TimedOut`.

        Of a sweep's runs, once all have ended: the first that did not succeed, or else the first.
        """
        ended = self.wait_for_all(job, timeout)
        return next((each for each in ended if each.status != Status.SUCCEEDED), ended[0])

    def wait_for_all(self, job: JobReference, timeout: float | None = None) -> list[Job]:
        """Every run of a sweep, or that job alone, once all have ended."""
        began = time.monotonic()
        return _in_order([at._wait_here(own, began, timeout) for at, own in self.places_of(job)])

    def _wait_here(self, job: JobReference, began: float, timeout: float | None) -> list[Job]:
        jobs = self.runs_here(job)
        is_sweep = stands_for_sweep(job, jobs)
        while waiting := [each for each in jobs if not each.ended]:
            left_s = None if timeout is None else timeout - (time.monotonic() - began)
            now = waiting[-1]
            try:
                for now in self.changes(waiting[-1], left_s):
                    if now.ended:
                        break
                else:
                    state = f"is still {now.status.lower()} after {timeout:g} s"
                    raise TimedOut(f"{now.name} {state}. It goes on.")
            except NotFound:
                if not is_sweep:
                    raise
            if is_sweep and now.sweep:
                # A newer sweep may have taken the name meanwhile.
                _, at, owner = str(job).partition("@")
                job = f"{now.sweep}{at}{owner}"
            jobs = self.runs_here(job) if is_sweep else [now]
        return jobs

    def wait_until_captured(self, job: Job, on_change: OnChange | None = None) -> Job:
        """Wait until no change in a new job's `from` job can reach it any more."""

        def is_captured(now: Job) -> bool:
            return now.reason != Reason.SNAPSHOT or now.ended

        for login in job.get("logins", ())[1:] if job.source else ():
            self.follow(self.on(login).runs_here(str(job.sweep))[0], is_captured, on_change)
        return Job(job | self.follow(job, is_captured, on_change)) if job.source else job

    @reads_job
    def wait_until_placed(self, job: JobReference, on_change: OnChange | None = None) -> Job:
        """Wait until the job runs, has ended, or has its place in the queue."""

        def placed(now: Job) -> bool:
            if now.status == Status.QUEUED:
                is_placed = now.submitted or now.position is not None
                return now.reason == Reason.DEPENDENCY or (
                    is_placed and now.reason != Reason.SAVING
                )
            return now.status not in (Status.STARTING, Status.STOPPING)

        return self.follow(job, placed, on_change)
