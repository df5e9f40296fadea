"""What the daemon can be asked, a method each. The command line is built on it."""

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
    """Talks to `url`, or COSMIC_URL, or the saved login, or else the private daemon, which it
    starts if need be. Safe to share between threads.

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
