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
from cosmic.client.transport.reconnect import Outage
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
_STALL_TIMEOUT_S = 5.0


def _in_order(parts: list[list[Job]]) -> list[Job]:
    """Join the parts of a sweep into one list of runs, ordered by run number."""
    if len(parts) > 1:
        parts = sorted(parts, key=lambda runs: int(runs[0].name.rpartition(".")[2].split("-")[0]))
    return [job for runs in parts for job in runs]


class JobControl(Machines):
    """The part of the client that is needed to choose a machine, or to move a job to one."""

    def daemon(self) -> dict[str, Any]:
        return dict(self._get("daemon"))

    def gpus(self) -> list[Gpu]:
        return list(self._get("gpus"))

    def pools(self) -> list[dict[str, Any]]:
        return list(self._get("pools"))

    def images(self) -> list[dict[str, Any]]:
        return list(self._get("images"))

    def this_job(self) -> Job | None:
        """Return the job that this code runs in, if that job's daemon is the one in use."""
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
        """List jobs, oldest first.

        Only the latest 50 finished batch jobs are included, unless `everything` is set. The filters
        search all jobs. `name` is a part of the name, or a pattern with * and ?.
        """
        statuses = [
            word.upper() for word in ([status] if isinstance(status, str) else status or ())
        ]
        if unknown := [word for word in statuses if word not in list(Status)]:
            known = ", ".join(Status).lower()
            raise Invalid(f"status: there is no {unknown[0][:40].lower()!r}. Give one of: {known}.")
        filters = {"status": statuses or None, "name": name}
        filters["sweep"] = sweep and self.current_name(sweep)
        flags = {"all": everything or None, "everyone": everyone or None, "in_sweeps": in_sweeps}
        return [self.job_from(fields) for fields in self._get("jobs", **filters, **flags)]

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
        """List the sweeps, each with its runs counted by status."""
        return list(self._get("sweeps", all=everything or None, everyone=everyone or None))

    def jobs_of(self, job: JobReference) -> list[Job]:
        """Return all the runs of the sweep of that name, or a list of just that job."""
        return _in_order(
            [machine.runs_here(job_there) for machine, job_there in self.locate_all(job)]
        )

    @reads_job
    def get_job(self, job: JobReference) -> Job:
        """Return the job in full, with its `history` and `shells`."""
        return self.job_from(self._get("jobs", reference(job)))

    def _id(self, job: JobReference) -> str:
        return (job if isinstance(job, Job) else self.get_job(job)).id

    def submission(
        self, config: Mapping[str, Any], rerun_of: JobReference | None = None, failed: bool = False
    ) -> Submission:
        """Return the `Submission` that `plan`, `create` and `rerun` use.

        With `rerun_of`, `config` holds the changes to the config of that job or sweep.
        """
        if rerun_of is None:
            return Submission(self._transport, config)
        runs = self.jobs_of(rerun_of)
        is_sweep = stands_for_sweep(rerun_of, runs)
        if failed and not (runs := [run for run in runs if run.status == Status.FAILED]):
            raise Conflict(f"Nothing of {reference(rerun_of)} has failed, so nothing is run again.")
        first = self.get_job(next((run for run in runs if run.started_at), runs[0]))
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
        for machine, name_there in self.locate_all(name, changing=True):
            path = route("sweeps", name_there, "start", fresh=fresh or None)
            started += map(machine.job_from, machine.transport.call("POST", path, resources))
        return started

    def stop(
        self, job: JobReference, wait: bool = True, reason: str | None = None, force: bool = False
    ) -> Job:
        """Stop a job. Given a sweep's name, stop all its runs and return the first.

        `reason` is for an admin who stops another user's job. With `force`, the job is killed at
        once.
        """
        query = {"reason": reason, "force": force or None}
        places = self.locate_all(job, changing=True)
        runs = _in_order(
            [
                machine._ask_job_or_sweep(job_there, "POST", "stop", **query)
                for machine, job_there in places
            ]
        )
        if wait:
            runs = [
                self.follow(run, lambda latest: latest.status != Status.STOPPING) for run in runs
            ]
        return runs[0]

    @changes_job
    def set_priority(self, job: JobReference, priority: int, reason: str | None = None) -> Job:
        path = route("jobs", reference(job), "priority", priority=priority, reason=reason)
        return self.job_from(self._transport.call("POST", path))

    def delete(self, job: JobReference, wait: bool = True, force: bool = False) -> None:
        """Stop a job, or all the runs of a sweep, and remove it with all its files."""
        deleting = []
        for machine, job_there in self.locate_for_delete(job):
            runs = [job_there] if isinstance(job_there, Job) else machine.runs_here(job_there)
            with suppress(NotFound):
                target = job_there if stands_for_sweep(job_there, runs) else runs[0]
                deleting += machine._ask_job_or_sweep(target, "DELETE", force=force or None)
        for run in deleting if wait else ():
            with suppress(NotFound):
                self.follow(run, lambda latest: False)

    @reads_job
    def changes(self, job: JobReference, timeout: float | None = None) -> Iterator[Job]:
        """Yield the job as given, and again after each change or after a while without one.

        An ended job can be started again, so only `timeout` or its deletion ends this.
        """
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        latest = job if isinstance(job, Job) else self.get_job(job)
        yield latest
        outage = Outage()
        while (left_s := deadline - time.monotonic()) > 0:
            wait_s = min(left_s, 1 if latest.stalled else 20)
            try:
                latest = self.job_from(
                    self._get("jobs", latest.id, "next", revision=latest.revision, timeout=wait_s)
                )
            except Disconnected as error:
                outage.pause(error)
            else:
                outage.end()
                yield latest

    @reads_job
    def follow(
        self, job: JobReference, until: Callable[[Job], bool], on_change: OnChange | None = None
    ) -> Job:
        """Wait until `until` is true of the job, and return the job.

        Raises `Unavailable` if the job stays stalled, as it does while the engine is down.
        """
        stalled_since = time.monotonic()
        for latest in self.changes(job):
            if on_change:
                on_change(latest)
            if until(latest):
                break
            if not latest.stalled:
                stalled_since = float("inf")
            elif (
                stalled_since := min(stalled_since, time.monotonic())
            ) < time.monotonic() - _STALL_TIMEOUT_S:
                raise Unavailable(
                    f"{latest.stalled}\nThe request for {latest.name} stands until then."
                )
        return latest

    def wait(self, job: JobReference, timeout: float | None = None) -> Job:
        """Wait until the job has ended, through any preemption, and return it.

        Given a sweep, wait for all its runs, and return the first that did not succeed, or else the
        first. Raises `TimedOut` after `timeout` seconds.
        """
        ended = self.wait_for_all(job, timeout)
        return next((run for run in ended if run.status != Status.SUCCEEDED), ended[0])

    def wait_for_all(self, job: JobReference, timeout: float | None = None) -> list[Job]:
        """Wait until a job, or every run of a sweep, has ended, and return them all."""
        began = time.monotonic()
        return _in_order(
            [
                machine._wait_here(job_there, began, timeout)
                for machine, job_there in self.locate_all(job)
            ]
        )

    def _wait_here(self, job: JobReference, began: float, timeout: float | None) -> list[Job]:
        jobs = self.runs_here(job)
        is_sweep = stands_for_sweep(job, jobs)
        while waiting := [run for run in jobs if not run.ended]:
            left_s = None if timeout is None else timeout - (time.monotonic() - began)
            latest = waiting[-1]
            try:
                for latest in self.changes(waiting[-1], left_s):
                    if latest.ended:
                        break
                else:
                    state = f"is still {latest.status.lower()} after {timeout:g} s"
                    raise TimedOut(f"{latest.name} {state}. It goes on.")
            except NotFound:
                if not is_sweep:
                    raise
            if is_sweep and latest.sweep:
                # A newer sweep may have taken the name meanwhile.
                _, at_sign, owner = str(job).partition("@")
                job = f"{latest.sweep}{at_sign}{owner}"
            jobs = self.runs_here(job) if is_sweep else [latest]
        return jobs

    def wait_until_captured(self, job: Job, on_change: OnChange | None = None) -> Job:
        """Wait until a new job has its snapshot, so changes in its `from` job cannot reach it."""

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
