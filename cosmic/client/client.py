"""What the daemon can be asked, a method each. The command line is built on it."""

from __future__ import annotations

import json
import math
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any, cast

from cosmic.client.job import Job, JobReference, reference, stands_for_sweep
from cosmic.client.machines.dispatch import Dispatch
from cosmic.client.routing import Machines, changes_job, reads_job
from cosmic.client.submission import Submission
from cosmic.client.team import Team
from cosmic.client.transport.daemon import lost, route
from cosmic.client.volumes import Volumes
from cosmic.protocol.errors import (
    Conflict,
    CosmicError,
    Disconnected,
    Invalid,
    NotFound,
    TimedOut,
    Unavailable,
    from_wire,
)
from cosmic.protocol.states import Reason, Status

if TYPE_CHECKING:
    from pathlib import Path
    from subprocess import CompletedProcess

    from cosmic.client.files.copying import OnProgress
    from cosmic.client.files.uploads import Uploaded
    from cosmic.client.streams.forward import Forward
    from cosmic.client.transport.channel import Channel
    from cosmic.protocol.records import Curve, Gpu, Stats, Summary, Sweep, Synced
    from cosmic.rules.comparison import Comparison

Goals = str | Sequence[str] | Mapping[str, str]
OnChange = Callable[[Job], None]
_STALL_PATIENCE_S = 5.0
_OUTAGE_PATIENCE_S = 600.0


def _in_order(parts: list[list[Job]]) -> list[Job]:
    """The runs of a sweep's parts, by their numbers."""
    if len(parts) > 1:
        parts = sorted(parts, key=lambda runs: int(runs[0].name.rpartition(".")[2].split("-")[0]))
    return [job for runs in parts for job in runs]


class Client(Machines, Team, Volumes):
    """Talks to `url`, or COSMIC_URL, or the saved login, or else the private daemon, which it
    starts if need be. Safe to share between threads.

    A job is given as a `Job`, a name, an id or its first 6 characters or more, or as LOGIN/JOB.
    Every failure is a `CosmicError`.
    """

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

    @changes_job
    def save_template(
        self,
        job: JobReference,
        name: str,
        on_progress: Callable[[str], None] | None = None,
        progress: OnProgress | None = None,
    ) -> dict[str, Any]:
        """Keep what is installed in a job, for `image`. It replaces your template of that name.

        While bytes are being copied, `progress` hears of them in place of `on_progress`.
        """
        with self._transport.open(
            "POST", route("jobs", reference(job), "template", name=name)
        ) as r:
            for news in map(json.loads, r):
                if "error" in news:
                    raise from_wire(news["error"])
                if "saved" in news:
                    return dict(news["saved"])
                if progress and (transfer := news.get("transfer")):
                    progress(transfer["done_bytes"], transfer["total_bytes"])
                elif on_progress:
                    on_progress(news["progress"])
        raise lost("closed")

    @reads_job
    def export_job(
        self, job: JobReference, file: str | os.PathLike[str], progress: OnProgress | None = None
    ) -> Path:
        """Write a stopped job to one file: config, disk, files and log, and no secret's value."""
        from pathlib import Path

        from cosmic.client.files import exports

        exports.export_job(
            self._transport, reference(job), path := Path(file).expanduser(), progress
        )
        return path

    def import_job(
        self,
        file: str | os.PathLike[str],
        name: str | None = None,
        mounts: bool = True,
        progress: OnProgress | None = None,
    ) -> Job:
        """Make a stopped job from what `export_job` wrote. A name that is in use gets a suffix."""
        from pathlib import Path

        from cosmic.client.files import exports

        return self.job_from(
            exports.import_job(self._transport, Path(file).expanduser(), name, mounts, progress)
        )

    def move(
        self, job: JobReference, to: str, mounts: bool = True, progress: OnProgress | None = None
    ) -> Job:
        """Take a stopped or queued job to another login, and return it as it is there."""
        from cosmic.client.machines import migration

        return migration.move(self, job, to, mounts, progress)

    def backup(
        self,
        folder: str | os.PathLike[str],
        jobs: JobReference | Sequence[JobReference] = (),
        progress: OnProgress | None = None,
    ) -> list[dict[str, Any]]:
        """Export these jobs, or all of yours, each to NAME-ID.tar in the folder.

        Returns `id`, `name`, `file` and `error` for each. One that fails does not stop the rest.
        """
        outcomes, named = [], [jobs] if isinstance(jobs, str | Job) else jobs
        with suppress(FileExistsError, FileNotFoundError):
            os.mkdir(os.path.expanduser(folder))
        for job in [*map(self.get_job, named)] or self.list_jobs(everything=True):
            outcome = {"id": job.id, "name": job.name, "file": None, "error": None}
            try:
                file = os.path.join(folder, f"{job.name}-{job.id}.tar")
                outcome["file"] = str(self.export_job(job, file, progress))
            except CosmicError as error:
                outcome["error"] = str(error)
            outcomes.append(outcome)
        return outcomes

    def delete_template(self, name: str) -> None:
        self._transport.call("DELETE", route("templates", name))

    def doctor(self) -> list[dict[str, Any]]:
        return list(self._get("checks"))

    def report(self) -> dict[str, Any]:
        """What a bug report needs to know of the daemon, with no secret in it. For admins."""
        return dict(self._get("report"))

    def config_schema(self) -> dict[str, Any]:
        return dict(self._get("schema"))

    def plan(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """Check a config, and return what the back end would be asked. Nothing is created."""
        return Dispatch(self, config, lambda each: each.uploader(None)).plan()

    def create(
        self,
        config: Mapping[str, Any],
        upload: str | os.PathLike[str] | None = None,
        progress: OnProgress | None = None,
        attached: bool = False,
        on_upload: Callable[[Uploaded], None] | None = None,
        wait: bool = True,
    ) -> Job:
        """Create a job from the fields of job.config.json. With `from`, wait for its snapshot.

        The folder `upload` becomes its /workspace, less what git ignores and .cosmicignore names.
        That is the current folder if the config asks for an upload. For a config with `sweep`, it
        returns the first run, whose `sweep` is the name that stands for them all.
        """
        dispatch = Dispatch(self, config, lambda each: each.uploader(upload))
        job = dispatch.create(progress, on_upload, attached=attached or None)
        return self.wait_until_captured(job) if wait else job

    def wait_until_captured(self, job: Job, on_change: OnChange | None = None) -> Job:
        """Wait until no change in a new job's `from` job can reach it any more."""

        def is_captured(now: Job) -> bool:
            return now.reason != Reason.SNAPSHOT or now.ended

        for login in job.get("logins", ())[1:] if job.source else ():
            self.follow(self.on(login).runs_here(str(job.sweep))[0], is_captured, on_change)
        return Job(job | self.follow(job, is_captured, on_change)) if job.source else job

    def rerun(self, job: JobReference, failed: bool = False, **changes: Any) -> Job:
        """A new batch job with the first one's config, files and very image.

        `changes` are fields of job.config.json. `env`, `mounts` and `secrets` add to the first's,
        and `upload=True` sends the current folder in place of its files. A sweep's name makes a
        new sweep, of its `failed` runs alone if you like, and the first of those is returned.
        """
        if isinstance(changes.get("gpu"), int):
            changes["gpu"] = {"count": int(changes["gpu"])}
        at, job = (self.on(on) if (on := changes.pop("on", None)) else self).locate(job, True)
        again = at.submission(changes, job, failed)
        return at.wait_until_captured(at.job_from(again.prepare(again.uploader(None))()))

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

    def sync(
        self,
        job: JobReference,
        folder: str | os.PathLike[str] = ".",
        force: bool = False,
        progress: OnProgress | None = None,
    ) -> Synced:
        """Send what changed in a folder to a job's /workspace. What the job made is left alone.

        A file that changed on both sides is in `conflicts`, and is replaced only with `force`.
        """
        return next(self.sync_watch(job, folder, force, progress))

    @changes_job
    def sync_watch(
        self,
        job: JobReference,
        folder: str | os.PathLike[str] = ".",
        force: bool = False,
        progress: OnProgress | None = None,
        on_pause: Callable[[CosmicError], None] | None = None,
    ) -> Iterator[Synced]:
        """As `sync`, now and after each change in the folder. `force` is for the first alone.

        `on_pause` hears why a later one has to wait, as for a job that is stopped.
        """
        from cosmic.client.files.sync import keep_in_step

        def wait_out(obstacle: CosmicError) -> None:
            if on_pause:
                on_pause(obstacle)
            next(now for now in self.changes(job_id) if now.status == Status.RUNNING)

        job_id = self._id(job)
        return keep_in_step(self._transport, job_id, folder, force, progress, wait_out)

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

    def compare(
        self,
        jobs: JobReference | Sequence[JobReference],
        sort: str | None = None,
        descending: bool = False,
        best: bool = False,
        goal: Goals = (),
    ) -> list[Summary]:
        """Each job's parameters, status, time and metrics. `sort` is by last values.

        With `best`, it is by best values, of `sort` or else of the goal, with the winner first.
        """
        comparison = self._comparison(jobs, goal)
        sort = sort or (comparison.required_goal() if best else None)
        rows = comparison.in_order(sort, descending, best) if sort else comparison.rows
        return cast("list[Summary]", rows)

    def best_run(self, jobs: JobReference | Sequence[JobReference], goal: Goals = ()) -> Job:
        """Return the run with the best value of the goal, among those that have succeeded."""
        metric = (comparison := self._comparison(jobs, goal)).required_goal()
        if (winner := comparison.winner()) is None:
            raise Conflict(
                f"There is no winner: no run that has succeeded has logged {metric}. "
                "`cosmicac jobs compare` shows what they have, and --goal names another metric."
            )
        return self.on(winner.get("login")).get_job(winner["id"])

    def _comparison(self, jobs: JobReference | Sequence[JobReference], goal: Goals) -> Comparison:
        from concurrent.futures import ThreadPoolExecutor

        from cosmic.rules.comparison import Comparison
        from cosmic.rules.goals import parse_goals

        try:
            goals = parse_goals(goal)
        except ValueError as error:
            raise Invalid(f"goal: {error}") from error
        named = [jobs] if isinstance(jobs, str | Job) else jobs
        found = {job.id: job for each in named for job in self.jobs_of(each)}
        with ThreadPoolExecutor(8) as pool:
            return Comparison(list(pool.map(self._summary, found.values())), goals)

    @reads_job
    def _summary(self, job: Job) -> Any:
        return self._get("jobs", job.id, "summary") | ({"login": job.login} if job.login else {})

    @reads_job
    def get_job(self, job: JobReference) -> Job:
        """The job with its `history` and `shells`."""
        return self.job_from(self._get("jobs", reference(job)))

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

    @changes_job
    def kill_shell(self, job: JobReference, number: int) -> None:
        self._transport.call("DELETE", route("jobs", reference(job), "shells", number))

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

    @reads_job
    def logs(
        self,
        job: JobReference,
        follow: bool = False,
        tail: int | None = None,
        container: str | None = None,
        on_skip: Callable[[int], None] | None = None,
        build: bool = True,
        timestamps: bool = False,
    ) -> Iterator[bytes]:
        """The log's bytes. `on_skip` hears how many were past the size limit.

        Without `build`, the output of building its environment is left out. With `timestamps`,
        each line is led by its time, and each attempt by a line of its own.
        """
        from cosmic.client.streams import log_stamps, logs

        def marks_from(offset: int) -> Any:
            return self._get("jobs", job_id, "logs", "times", container=container, offset=offset)

        def starts() -> dict[int, float]:
            with suppress(NotFound):
                began = {
                    each["number"]: each["started_at"] for each in self.get_job(job_id).attempts
                }
                return {n: datetime.fromisoformat(at).timestamp() for n, at in began.items() if at}
            return {}

        job_id = self._id(job)
        chunks = logs.read_logs(self._transport, job_id, container, follow, tail, on_skip, build)
        if timestamps:
            return log_stamps.stamped(chunks, marks_from, starts)
        return (data for _, data in chunks)

    def _id(self, job: JobReference) -> str:
        return (job if isinstance(job, Job) else self.get_job(job)).id

    @reads_job
    def metrics(self, job: JobReference) -> list[dict[str, Any]]:
        """Every record that the job has logged, oldest first, and then its TensorBoard scalars."""
        return list(self.iter_metrics(job))

    @reads_job
    def iter_metrics(self, job: JobReference) -> Iterator[dict[str, Any]]:
        from cosmic.client.files.results import read_metrics

        return read_metrics(self._transport, self._id(job))

    @reads_job
    def curves(self, job: JobReference) -> list[Curve]:
        """Each metric's last, lowest and highest value, and up to 1,000 points of it."""
        return list(self._get("jobs", reference(job), "curves", all=True))

    @reads_job
    def stats(self, job: JobReference) -> Stats:
        """The job's use of CPU, memory, disk and GPU over its life, with `peak_memory`."""
        found: Stats = self._get("jobs", reference(job), "stats")
        return found

    @reads_job
    def download_results(
        self,
        job: JobReference,
        folder: str | os.PathLike[str],
        progress: OnProgress | None = None,
        checkpoints: bool = False,
        force: bool = False,
    ) -> dict[str, Path]:
        """Without `force`, it replaces only files that it has fetched from this job before."""
        from pathlib import Path

        from cosmic.client.files.results import download_results
        from cosmic.client.files.results_folder import ResultsFolder

        found = job if isinstance(job, Job) else self.get_job(job)
        path = route("jobs", found.id, "results", checkpoints=checkpoints or None)
        destination = ResultsFolder(Path(folder), found, force)
        return download_results(self._transport, path, destination, progress)

    @reads_job
    def download_events(self, job: JobReference, folder: str | Path) -> dict[str, Path]:
        """The TensorBoard files that the job has written."""
        from cosmic.client.files.results import download

        return download(self._transport, route("jobs", reference(job), "tensorboard"), folder, None)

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

    @changes_job
    def exec(
        self, job: JobReference, command: str | Sequence[str], stdin: bytes | str = b""
    ) -> CompletedProcess[bytes]:
        """Run a command in a running job, and collect its output. A string is run by `sh -c`."""
        from subprocess import CompletedProcess
        from tempfile import TemporaryFile

        from cosmic.client.streams.relay import Relay

        argv = ["/bin/sh", "-c", command] if isinstance(command, str) else list(command)
        with TemporaryFile() as given, TemporaryFile() as out, TemporaryFile() as err:
            given.write(stdin.encode() if isinstance(stdin, str) else stdin)
            given.seek(0)
            with Relay(given.fileno(), out.fileno(), err.fileno()) as relay:
                ended = relay.run(self.open_channel(job, "exec", {"command": argv}))
            out.seek(0)
            err.seek(0)
            return CompletedProcess(argv, ended.code, out.read(), err.read())

    @changes_job
    def upload(
        self,
        job: JobReference,
        source: str | os.PathLike[str],
        destination: str = ".",
        progress: OnProgress | None = None,
    ) -> None:
        """Copy a file or folder into a running job, as `cp -r` would."""
        from cosmic.client.files import copying

        copying.upload(self._transport, reference(job), os.fspath(source), destination, progress)

    @reads_job
    def download(
        self,
        job: JobReference,
        source: str,
        destination: str | os.PathLike[str] = ".",
        progress: OnProgress | None = None,
    ) -> Path:
        """Copy a file or folder out of a job, running or not. Returns where it now is."""
        from cosmic.client.files import copying

        return copying.download(
            self._transport, reference(job), source, os.fspath(destination), progress
        )

    @reads_job
    def forward(
        self,
        job: JobReference,
        port: int,
        local_port: int = 0,
        host: str = "127.0.0.1",
        on_error: Callable[[CosmicError], None] | None = None,
    ) -> Forward:
        """Listen here for connections to a port in the job. The result has `port` and `close`."""
        from cosmic.client.streams.forward import Forward

        found = self.get_job(job)
        if found.ended:
            raise Conflict(f"{found.name} is not running. Run `cosmicac jobs start {found.name}`.")
        return Forward(
            lambda: self.open_channel(found, "port", {"port": port}), host, local_port, on_error
        )

    @changes_job
    def open_channel(self, job: JobReference, stream: str, request: Mapping[str, Any]) -> Channel:
        """One of a job's websocket streams, as docs/reference/api.md describes them."""
        from cosmic.client.transport.channel import BeatingChannel, Channel

        kind = BeatingChannel if stream == "attach" and not request else Channel
        return kind(self._transport, route("jobs", reference(job), stream), request)
