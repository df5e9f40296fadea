"""The client's methods that create, find, start, stop, delete and wait for jobs."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from cosmic.client.job import Job, JobReference, reference, stands_for_sweep
from cosmic.client.transport.daemon import Transport, route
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
    from cosmic.client.files.progress import OnProgress
    from cosmic.client.files.uploads import Uploaded
    from cosmic.client.submission import Submission
    from cosmic.protocol.records import Sweep

OnChange = Callable[[Job], None]
_STALL_TIMEOUT_S = 5.0


class JobControl:
    """The base of the client, with its methods for the life of a job."""

    def __init__(
        self, transport: Transport, login: str | None = None, is_one_of_several: bool = False
    ) -> None:
        """Talk to the daemon of `transport`, which is saved under the name `login`, if any.

        If that login `is_one_of_several`, each job that is returned records it.
        """
        self._transport = transport
        self.login = login
        self.is_one_of_several = is_one_of_several

    @property
    def transport(self) -> Transport:
        return self._transport

    def job_from(self, fields: Mapping[str, Any]) -> Job:
        """Make a `Job` from the daemon's JSON."""
        return Job(fields, login=self.login) if self.is_one_of_several else Job(fields)

    def with_login(self, job: JobReference) -> str:
        """Return the job's name or id, as LOGIN/JOB if there are several logins."""
        return f"{self.login}/{reference(job)}" if self.is_one_of_several else reference(job)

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
        """List jobs, oldest first. `Router.list_jobs` describes the arguments."""
        words = [status] if isinstance(status, str) else status or ()
        statuses = [word.upper() for word in words]
        if unknown := [word for word in statuses if word not in list(Status)]:
            known = ", ".join(Status).lower()
            raise Invalid(f"status: there is no {unknown[0][:40].lower()!r}. Give one of: {known}.")
        filters = {"status": statuses or None, "name": name, "sweep": sweep}
        flags = {"all": everything or None, "everyone": everyone or None, "in_sweeps": in_sweeps}
        return [self.job_from(fields) for fields in self._transport.get("jobs", **filters, **flags)]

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
        return list(
            self._transport.get("sweeps", all=everything or None, everyone=everyone or None)
        )

    def jobs_of(self, job: JobReference) -> list[Job]:
        """Return all the runs of the sweep of that name, or a list of just that job."""
        return self._call_job_or_sweep(job, "GET")

    def find_jobs(self, job: JobReference) -> list[Job]:
        """Return what `jobs_of` does, or an empty list if the daemon has no such job."""
        with suppress(NotFound):
            return self.jobs_of(job)
        return []

    def _call_job_or_sweep(
        self, job: JobReference, method: str, *verb: str, **query: object
    ) -> list[Job]:
        """Send a request about a job, or else about the sweep of that name. Return the jobs."""
        path = route("jobs", reference(job), *verb, **query)
        with suppress(Invalid):
            return [self.job_from(self._transport.call(method, path))]
        with suppress(NotFound):
            runs = self._transport.call(method, route("sweeps", reference(job), *verb, **query))
            return [self.job_from(run) for run in runs]
        # The first refusal may be out of date: a sweep that was being deleted is gone by latest.
        return [self.job_from(self._transport.call(method, path))]

    def get_job(self, job: JobReference) -> Job:
        """Return the job in full, with its `history` and `shells`."""
        return self.job_from(self._transport.get("jobs", reference(job)))

    def _id(self, job: JobReference) -> str:
        return (job if isinstance(job, Job) else self.get_job(job)).id

    def submission(
        self, config: Mapping[str, Any], rerun_of: JobReference | None = None, failed: bool = False
    ) -> Submission:
        """Return a config as a `Submission` to this daemon.

        With `rerun_of`, `config` holds the changes to the config of that job or sweep.
        """
        from cosmic.client.submission import Submission

        if rerun_of is None:
            return Submission(self._transport, config)
        runs = self.jobs_of(rerun_of)
        is_sweep = stands_for_sweep(rerun_of, runs)
        if failed and not (runs := [run for run in runs if run.status == Status.FAILED]):
            raise Conflict(f"Nothing of {reference(rerun_of)} has failed, so nothing is run again.")
        first = self.get_job(next((run for run in runs if run.started_at), runs[0]))
        return Submission.for_rerun(self._transport, first, config, runs if is_sweep else ())

    def create_job(
        self,
        submission: Submission,
        upload: str | os.PathLike[str] | None = None,
        progress: OnProgress | None = None,
        on_upload: Callable[[Uploaded], None] | None = None,
    ) -> Job:
        """Upload a submission's files, and create its job. For a sweep, return the first run."""
        create = submission.prepare(submission.uploader(upload), progress, on_upload)
        return self.job_from(create())

    def start(self, /, job: JobReference, *, fresh: bool = False, **resources: object) -> Job:
        """Queue a job again, with a new `gpu`, `cpus`, `memory` or `time_limit` if given.

        With `fresh`, a job whose disk is gone starts from its image.
        """
        path = route("jobs", reference(job), "start", fresh=fresh or None)
        return self.job_from(self._transport.call("POST", path, resources))

    def start_sweep(
        self, name: JobReference, *, fresh: bool = False, **resources: object
    ) -> list[Job]:
        """Queue again the runs that were stopped or have failed, and return those."""
        path = route("sweeps", reference(name), "start", fresh=fresh or None)
        return [self.job_from(run) for run in self._transport.call("POST", path, resources)]

    def request_stop(
        self, job: JobReference, reason: str | None = None, force: bool = False
    ) -> list[Job]:
        """Begin to stop a job, or all the runs of a sweep, and return them."""
        return self._call_job_or_sweep(job, "POST", "stop", reason=reason, force=force or None)

    def set_priority(self, job: JobReference, priority: int, reason: str | None = None) -> Job:
        path = route("jobs", reference(job), "priority", priority=priority, reason=reason)
        return self.job_from(self._transport.call("POST", path))

    def request_delete(self, job: JobReference, force: bool = False) -> list[Job]:
        """Begin to delete a job, or all the runs of a sweep. Return those that were still there."""
        runs = [job] if isinstance(job, Job) else self.jobs_of(job)
        target = job if stands_for_sweep(job, runs) else runs[0]
        with suppress(NotFound):
            return self._call_job_or_sweep(target, "DELETE", force=force or None)
        return []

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
                    self._transport.get(
                        "jobs", latest.id, "next", revision=latest.revision, timeout=wait_s
                    )
                )
            except Disconnected as error:
                outage.pause(error)
            else:
                outage.end()
                yield latest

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
                stalled_since = math.inf
                continue
            stalled_since = min(stalled_since, time.monotonic())
            if time.monotonic() - stalled_since > _STALL_TIMEOUT_S:
                raise Unavailable(
                    f"{latest.stalled}\nThe request for {latest.name} stands until then."
                )
        return latest

    def wait_for_all(
        self, job: JobReference, timeout: float | None = None, began: float | None = None
    ) -> list[Job]:
        """Wait until a job, or every run of a sweep, has ended, and return them all.

        `timeout` counts from `began`, a `time.monotonic()`, or else from this call.
        """
        began = began or time.monotonic()
        jobs = self.jobs_of(job)
        is_sweep = stands_for_sweep(job, jobs)
        while waiting := [run for run in jobs if not run.ended]:
            left_s = None if timeout is None else timeout - (time.monotonic() - began)
            latest = waiting[-1]
            try:
                for latest in self.changes(waiting[-1], left_s):
                    if latest.ended:
                        break
                else:
                    state = f"is still {latest.status.lower()} after {round(timeout or 0, 1):g} s"
                    raise TimedOut(f"{latest.name} {state}. It goes on.")
            except NotFound:
                if not is_sweep:
                    raise
            if is_sweep and latest.sweep:
                # A newer sweep may have taken the name meanwhile.
                _, at_sign, owner = str(job).partition("@")
                job = f"{latest.sweep}{at_sign}{owner}"
            jobs = self.jobs_of(job) if is_sweep else [latest]
        return jobs

    def wait_until_captured(self, job: Job, on_change: OnChange | None = None) -> Job:
        """Wait until a new job has its snapshot, so changes in its `from` job cannot reach it."""

        def is_captured(latest: Job) -> bool:
            return latest.reason != Reason.SNAPSHOT or latest.ended

        return Job(job | self.follow(job, is_captured, on_change)) if job.source else job

    def wait_until_placed(self, job: JobReference, on_change: OnChange | None = None) -> Job:
        """Wait until the job runs, has ended, or has its place in the queue."""

        def has_place(latest: Job) -> bool:
            if latest.status == Status.QUEUED:
                is_placed = latest.submitted or latest.position is not None
                return latest.reason == Reason.DEPENDENCY or (
                    is_placed and latest.reason != Reason.SAVING
                )
            return latest.status not in (Status.STARTING, Status.STOPPING)

        return self.follow(job, has_place, on_change)
