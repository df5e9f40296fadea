"""The client, with one method for each request to the daemon. The CLI is built on it."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any, cast

from cosmic.client.job import Job, JobReference, reference
from cosmic.client.job_control import JobControl
from cosmic.client.machines.dispatch import Dispatch
from cosmic.client.routing import changes_job, reads_job
from cosmic.client.team import Team
from cosmic.client.transport.daemon import lost, route
from cosmic.client.volumes import Volumes
from cosmic.protocol.errors import (
    Conflict,
    CosmicError,
    Invalid,
    NotFound,
    from_wire,
)
from cosmic.protocol.states import Status

if TYPE_CHECKING:
    from pathlib import Path
    from subprocess import CompletedProcess

    from cosmic.client.files.copying import OnProgress
    from cosmic.client.files.uploads import Uploaded
    from cosmic.client.streams.forward import Forward
    from cosmic.client.transport.channel import Channel
    from cosmic.protocol.records import Curve, Stats, Summary, Synced
    from cosmic.rules.comparison import Comparison

Goals = str | Sequence[str] | Mapping[str, str]


class Client(JobControl, Team, Volumes):
    """A client of the daemon, which is safe to share between threads.

    It talks to `url`, or COSMIC_URL, or the saved login, or else the private daemon, which it
    starts if need be.

    A job is given as a `Job`, a name, an id or its first 6 characters or more, or as LOGIN/JOB.
    Every failure is a `CosmicError`.
    """

    @changes_job
    def save_template(
        self,
        job: JobReference,
        name: str,
        on_progress: Callable[[str], None] | None = None,
        progress: OnProgress | None = None,
    ) -> dict[str, Any]:
        """Save what is installed in a job as a template, which a config's `image` can name.

        It replaces your template of that name. `on_progress` gets each progress message. While
        bytes are being copied, `progress` is called instead, if it is given.
        """
        with self._transport.open(
            "POST", route("jobs", reference(job), "template", name=name)
        ) as reply:
            for event in map(json.loads, reply):
                if "error" in event:
                    raise from_wire(event["error"])
                if "saved" in event:
                    return dict(event["saved"])
                if progress and (transfer := event.get("transfer")):
                    progress(transfer["done_bytes"], transfer["total_bytes"])
                elif on_progress:
                    on_progress(event["progress"])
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
        """Make a job from what `export_job` wrote. A name that is in use gets a suffix."""
        from pathlib import Path

        from cosmic.client.files import exports

        return self.job_from(
            exports.import_job(self._transport, Path(file).expanduser(), name, mounts, progress)
        )

    def move(
        self, job: JobReference, to: str, mounts: bool = True, progress: OnProgress | None = None
    ) -> Job:
        """Move a stopped or queued job to another login, and return the job on that login."""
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
        outcomes, references = [], [jobs] if isinstance(jobs, str | Job) else jobs
        with suppress(FileExistsError, FileNotFoundError):
            os.mkdir(os.path.expanduser(folder))
        for job in [*map(self.get_job, references)] or self.list_jobs(everything=True):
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
        """Run the daemon's health checks, and return their results."""
        return list(self._get("checks"))

    def report(self) -> dict[str, Any]:
        """Return the daemon's details for a bug report, without secrets. Only admins may ask."""
        return dict(self._get("report"))

    def config_schema(self) -> dict[str, Any]:
        return dict(self._get("schema"))

    def plan(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """Check a config, and return what the back end would be asked. Nothing is created."""
        return Dispatch(self, config, lambda submission: submission.uploader(None)).plan()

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
        dispatch = Dispatch(self, config, lambda submission: submission.uploader(upload))
        job = dispatch.create(progress, on_upload, attached=attached or None)
        return self.wait_until_captured(job) if wait else job

    def rerun(self, job: JobReference, failed: bool = False, **changes: Any) -> Job:
        """Create a batch job with the config, the files and the exact image of an earlier job.

        `changes` are fields of job.config.json. `env`, `mounts` and `secrets` add to those of the
        earlier job, and `upload=True` sends the current folder in place of its files.

        A sweep's name makes a new sweep, and its first run is returned. With `failed`, only the
        runs that failed are repeated.
        """
        if isinstance(changes.get("gpu"), int):
            changes["gpu"] = {"count": int(changes["gpu"])}
        machine, job = (self.on(on) if (on := changes.pop("on", None)) else self).locate(job, True)
        submission = machine.submission(changes, job, failed)
        return machine.wait_until_captured(
            machine.job_from(submission.prepare(submission.uploader(None))())
        )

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
        """Sync a folder now and after each change in it, and yield each result.

        `force` applies only to the first sync. `on_pause` is called with the reason when a later
        sync has to wait, for example because the job is stopped.
        """
        from cosmic.client.files.sync import watch_and_sync

        def wait_out(obstacle: CosmicError) -> None:
            if on_pause:
                on_pause(obstacle)
            next(latest for latest in self.changes(job_id) if latest.status == Status.RUNNING)

        job_id = self._id(job)
        return watch_and_sync(self._transport, job_id, folder, force, progress, wait_out)

    def compare(
        self,
        jobs: JobReference | Sequence[JobReference],
        sort: str | None = None,
        descending: bool = False,
        best: bool = False,
        goal: Goals = (),
    ) -> list[Summary]:
        """Return each job's parameters, status, time and metrics.

        `sort` orders the jobs by last values. With `best`, they are ordered by the best value of
        `sort`, or else of the goal, with the winner first.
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
        references = [jobs] if isinstance(jobs, str | Job) else jobs
        jobs_by_id = {
            job.id: job for job_or_sweep in references for job in self.jobs_of(job_or_sweep)
        }
        with ThreadPoolExecutor(8) as pool:
            return Comparison(list(pool.map(self._summary, jobs_by_id.values())), goals)

    @reads_job
    def _summary(self, job: Job) -> Any:
        return self._get("jobs", job.id, "summary") | ({"login": job.login} if job.login else {})

    @changes_job
    def kill_shell(self, job: JobReference, number: int) -> None:
        self._transport.call("DELETE", route("jobs", reference(job), "shells", number))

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
        """Yield the job's log, as chunks of bytes.

        `on_skip` is called with the number of bytes that were lost to the log's size limit. Without
        `build`, the output of building the job's environment is left out. With `timestamps`, each
        line starts with its time, and each attempt with a heading.
        """
        from cosmic.client.streams import log_stamps, logs

        def marks_from(offset: int) -> Any:
            return self._get("jobs", job_id, "logs", "times", container=container, offset=offset)

        def starts() -> dict[int, float]:
            with suppress(NotFound):
                start_times = {
                    attempt["number"]: attempt["started_at"]
                    for attempt in self.get_job(job_id).attempts
                }
                return {
                    n: datetime.fromisoformat(at).timestamp() for n, at in start_times.items() if at
                }
            return {}

        job_id = self._id(job)
        chunks = logs.read_logs(self._transport, job_id, container, follow, tail, on_skip, build)
        if timestamps:
            return log_stamps.stamped(chunks, marks_from, starts)
        return (data for _, data in chunks)

    @reads_job
    def metrics(self, job: JobReference) -> list[dict[str, Any]]:
        """Return every record that the job logged, oldest first, then its TensorBoard scalars."""
        return list(self.iter_metrics(job))

    @reads_job
    def iter_metrics(self, job: JobReference) -> Iterator[dict[str, Any]]:
        from cosmic.client.files.results import read_metrics

        return read_metrics(self._transport, self._id(job))

    @reads_job
    def curves(self, job: JobReference) -> list[Curve]:
        """Return each metric's last, lowest and highest value, and up to 1,000 points of it."""
        return list(self._get("jobs", reference(job), "curves", all=True))

    @reads_job
    def stats(self, job: JobReference) -> Stats:
        """Return the job's use of CPU, memory, disk and GPU over its life, and its peak memory."""
        stats: Stats = self._get("jobs", reference(job), "stats")
        return stats

    @reads_job
    def download_results(
        self,
        job: JobReference,
        folder: str | os.PathLike[str],
        progress: OnProgress | None = None,
        checkpoints: bool = False,
        force: bool = False,
    ) -> dict[str, Path]:
        """Download the job's results into a folder, and return each file's path by its name.

        Without `force`, only files that were fetched from this job before are replaced.
        """
        from pathlib import Path

        from cosmic.client.files.results import download_results
        from cosmic.client.files.results_folder import ResultsFolder

        resolved_job = job if isinstance(job, Job) else self.get_job(job)
        path = route("jobs", resolved_job.id, "results", checkpoints=checkpoints or None)
        destination = ResultsFolder(Path(folder), resolved_job, force)
        return download_results(self._transport, path, destination, progress)

    @reads_job
    def download_events(self, job: JobReference, folder: str | Path) -> dict[str, Path]:
        """Download the job's TensorBoard files, and return each file's path by its name."""
        from cosmic.client.files.results import download

        return download(self._transport, route("jobs", reference(job), "tensorboard"), folder, None)

    @changes_job
    def exec(
        self, job: JobReference, command: str | Sequence[str], stdin: bytes | str = b""
    ) -> CompletedProcess[bytes]:
        """Run a command in a running job, and collect its output. A string is run by `sh -c`."""
        from subprocess import CompletedProcess
        from tempfile import TemporaryFile

        from cosmic.client.streams.relay import Relay

        argv = ["/bin/sh", "-c", command] if isinstance(command, str) else list(command)
        with TemporaryFile() as input_file, TemporaryFile() as out, TemporaryFile() as err:
            input_file.write(stdin.encode() if isinstance(stdin, str) else stdin)
            input_file.seek(0)
            with Relay(input_file.fileno(), out.fileno(), err.fileno()) as relay:
                outcome = relay.run(self.open_channel(job, "exec", {"command": argv}))
            out.seek(0)
            err.seek(0)
            return CompletedProcess(argv, outcome.code, out.read(), err.read())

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
        """Forward a local port to a port in the job. The result has `port` and `close`."""
        from cosmic.client.streams.forward import Forward

        target = self.get_job(job)
        if target.ended:
            raise Conflict(
                f"{target.name} is not running. Run `cosmicac jobs start {target.name}`."
            )
        return Forward(
            lambda: self.open_channel(target, "port", {"port": port}),
            host,
            local_port,
            on_error,
        )

    @changes_job
    def open_channel(self, job: JobReference, stream: str, request: Mapping[str, Any]) -> Channel:
        """Open one of a job's websocket streams. docs/reference/api.md describes them."""
        from cosmic.client.transport.channel import BeatingChannel, Channel

        kind = BeatingChannel if stream == "attach" and not request else Channel
        return kind(self._transport, route("jobs", reference(job), stream), request)
