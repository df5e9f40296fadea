"""The client of all your logins, which the CLI and the SDK use."""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar, cast

from cosmic.client.client import Client
from cosmic.client.job import Job, JobReference, listed
from cosmic.client.job_control import OnChange
from cosmic.client.machines.locator import Locator
from cosmic.protocol.errors import Conflict, Invalid, NotFound
from cosmic.protocol.states import Status

if TYPE_CHECKING:
    from cosmic.client.files.addresses import Kind
    from cosmic.client.files.progress import OnProgress
    from cosmic.client.files.uploads import Uploaded
    from cosmic.protocol.records import BackupOutcome, Summary
    from cosmic.rules.comparison import Comparison
    from cosmic.rules.log_metrics import LogMetrics

P = ParamSpec("P")
T = TypeVar("T")
Goals = str | Sequence[str] | Mapping[str, str]


def _on_current(
    method: Callable[Concatenate[Client, P], T],
) -> Callable[Concatenate[Locator, P], T]:
    """Make a method that calls this one on the client of the current login."""

    @functools.wraps(method)
    def routed(self: Locator, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return method(self.current, *args, **kwargs)

    return routed


def _on_holder(
    method: Callable[Concatenate[Client, P], T], changing: bool = False
) -> Callable[Concatenate[Locator, P], T]:
    """Make a method that calls this one on the client that has the job in its first argument.

    If the method is `changing` the job, the machine is never guessed.
    """

    @functools.wraps(method)
    def routed(self: Locator, /, job: JobReference, *args: Any, **kwargs: Any) -> T:
        client, job_there = self.locate(job, changing)
        return cast("Callable[..., T]", method)(client, job_there, *args, **kwargs)

    return cast("Callable[Concatenate[Locator, P], T]", routed)


def _in_order(parts: list[list[Job]]) -> list[Job]:
    """Join the parts of a sweep into one list of runs, ordered by run number."""
    if len(parts) > 1:
        parts = sorted(parts, key=lambda runs: int(runs[0].name.rpartition(".")[2].split("-")[0]))
    return [job for runs in parts for job in runs]


class Router(Locator):
    """A client that passes each call to the `Client` of the right machine.

    The current one is that of `url`, or COSMIC_URL, or the saved login, or else the private daemon,
    which is started if need be. A job on another is found by its name, or is given as LOGIN/JOB.
    Only the methods that can involve several machines at once are written out here.
    """

    get_job = _on_holder(Client.get_job)
    changes = _on_holder(Client.changes)
    follow = _on_holder(Client.follow)
    wait_until_placed = _on_holder(Client.wait_until_placed)
    wait_until_ready = _on_holder(Client.wait_until_ready)
    logs = _on_holder(Client.logs)
    metrics = _on_holder(Client.metrics)
    iter_metrics = _on_holder(Client.iter_metrics)
    curves = _on_holder(Client.curves)
    stats = _on_holder(Client.stats)
    download = _on_holder(Client.download)
    download_results = _on_holder(Client.download_results)
    download_events = _on_holder(Client.download_events)
    export_job = _on_holder(Client.export_job)
    forward = _on_holder(Client.forward)

    start = _on_holder(Client.start, changing=True)
    service_access = _on_holder(Client.service_access, changing=True)
    set_priority = _on_holder(Client.set_priority, changing=True)
    exec = _on_holder(Client.exec, changing=True)
    open_channel = _on_holder(Client.open_channel, changing=True)
    kill_shell = _on_holder(Client.kill_shell, changing=True)
    upload = _on_holder(Client.upload, changing=True)
    sync = _on_holder(Client.sync, changing=True)
    sync_watch = _on_holder(Client.sync_watch, changing=True)
    save_template = _on_holder(Client.save_template, changing=True)

    this_job = _on_current(Client.this_job)
    matching_jobs = _on_current(Client.matching_jobs)
    sweeps = _on_current(Client.sweeps)
    import_job = _on_current(Client.import_job)
    restore = _on_current(Client.restore)
    delete_template = _on_current(Client.delete_template)
    daemon = _on_current(Client.daemon)
    gpus = _on_current(Client.gpus)
    pools = _on_current(Client.pools)
    images = _on_current(Client.images)
    doctor = _on_current(Client.doctor)
    report = _on_current(Client.report)
    config_schema = _on_current(Client.config_schema)

    me = _on_current(Client.me)
    web_link = _on_current(Client.web_link)
    users = _on_current(Client.users)
    add_user = _on_current(Client.add_user)
    change_user = _on_current(Client.change_user)
    remove_user = _on_current(Client.remove_user)
    add_key = _on_current(Client.add_key)
    revoke_keys = _on_current(Client.revoke_keys)
    drain = _on_current(Client.drain)
    secrets = _on_current(Client.secrets)
    set_secret = _on_current(Client.set_secret)
    delete_secret = _on_current(Client.delete_secret)
    receivers = _on_current(Client.receivers)
    add_receiver = _on_current(Client.add_receiver)
    test_receivers = _on_current(Client.test_receivers)
    remove_receiver = _on_current(Client.remove_receiver)
    usage = _on_current(Client.usage)
    disk = _on_current(Client.disk)
    spare = _on_current(Client.spare)
    prune = _on_current(Client.prune)

    volumes = _on_current(Client.volumes)
    create_volume = _on_current(Client.create_volume)
    share_volume = _on_current(Client.share_volume)
    delete_volume = _on_current(Client.delete_volume)
    volume_files = _on_current(Client.volume_files)
    remove_from_volume = _on_current(Client.remove_from_volume)
    upload_to_volume = _on_current(Client.upload_to_volume)
    download_from_volume = _on_current(Client.download_from_volume)

    def plan(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """Check a config, and return what the back end would be asked. Nothing is created."""
        from cosmic.client.machines.dispatch import Dispatch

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
        from cosmic.client.machines.dispatch import Dispatch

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
        login = changes.pop("on", None)
        client, original = (self.on(login) if login else self).locate(job, changing=True)
        new_job = client.create_job(client.submission(changes, original, failed))
        return client.wait_until_captured(new_job)

    def wait_until_captured(self, job: Job, on_change: OnChange | None = None) -> Job:
        """Wait until a new job has its snapshot, on each machine that has a part of its sweep."""
        if job.source:
            for client in map(self.client_for, job.get("logins", ())[1:]):
                client.wait_until_captured(client.jobs_of(str(job.sweep))[0], on_change)
        return self.client_for(job.login).wait_until_captured(job, on_change)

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
        """List the jobs of the current login, oldest first.

        Only the latest 50 finished batch jobs are included, unless `everything` is set. The filters
        search all jobs. `name` is a part of the name, or a pattern with * and ?.
        """
        sweep = sweep and self.current_name(sweep)
        return self.current.list_jobs(
            everything, everyone, status=status, name=name, sweep=sweep, in_sweeps=in_sweeps
        )

    def jobs_of(self, job: JobReference) -> list[Job]:
        """Return all the runs of the sweep of that name, or a list of just that job."""
        return _in_order([client.jobs_of(part) for client, part in self.locate_all(job)])

    def start_sweep(self, name: str, *, fresh: bool = False, **resources: object) -> list[Job]:
        """Queue again the runs that were stopped or have failed, and return those."""
        started = []
        for client, part in self.locate_all(name, changing=True):
            started += client.start_sweep(part, fresh=fresh, **resources)
        return started

    def stop(
        self, job: JobReference, wait: bool = True, reason: str | None = None, force: bool = False
    ) -> Job:
        """Stop a job. Given a sweep's name, stop all its runs and return the first.

        `reason` is for an admin who stops another user's job. With `force`, the job is killed at
        once.
        """
        places = self.locate_all(job, changing=True)
        runs = _in_order([client.request_stop(part, reason, force) for client, part in places])
        if wait:
            runs = [
                self.follow(run, lambda latest: latest.status != Status.STOPPING) for run in runs
            ]
        return runs[0]

    def delete(self, job: JobReference, wait: bool = True, force: bool = False) -> None:
        """Stop a job, or all the runs of a sweep, and remove it with all its files."""
        deleting = []
        for client, part in self.locate_for_delete(job):
            deleting += client.request_delete(part, force)
        if wait:
            for run in deleting:
                with suppress(NotFound):
                    self.follow(run, lambda latest: False)

    def wait(self, job: JobReference, timeout: float | None = None) -> Job:
        """Wait until the job has ended, through any preemption, and return it.

        Given a sweep, wait for all its runs, and return the first that did not succeed, or else the
        first. Raises `TimedOut` after `timeout` seconds.
        """
        ended = self.wait_for_all(job, timeout)
        return next((run for run in ended if run.status != Status.SUCCEEDED), ended[0])

    def wait_for_all(self, job: JobReference, timeout: float | None = None) -> list[Job]:
        """Wait until a job, or every run of a sweep, has ended, and return them all."""
        began, places = time.monotonic(), self.locate_all(job)
        return _in_order([client.wait_for_all(part, timeout, began) for client, part in places])

    def compare(
        self,
        jobs: JobReference | Sequence[JobReference],
        sort: str | None = None,
        descending: bool = False,
        best: bool = False,
        goal: Goals = (),
        log_metric: LogMetrics = (),
    ) -> list[Summary]:
        """Return each job's parameters, status, time and metrics.

        `sort` orders the jobs by last values. With `best`, they are ordered by the best value of
        `sort`, or else of the goal, with the winner first.
        """
        comparison = self._comparison(jobs, goal, log_metric)
        sort = sort or (comparison.required_goal() if best else None)
        direction = None if best else descending
        rows = comparison.in_order(sort, direction, best) if sort else comparison.rows
        return cast("list[Summary]", rows)

    def best_run(
        self,
        jobs: JobReference | Sequence[JobReference],
        goal: Goals = (),
        log_metric: LogMetrics = (),
    ) -> Job:
        """Return the run with the best value of the goal, among those that have succeeded."""
        comparison = self._comparison(jobs, goal, log_metric)
        metric = comparison.required_goal()
        if (winner := comparison.winner()) is None:
            raise Conflict(
                f"There is no winner: no run that has succeeded has logged {metric}. "
                "`cosmicac jobs compare` shows what they have, and --goal names another metric."
            )
        return self.client_for(winner.get("login")).get_job(winner["id"])

    def _comparison(
        self, jobs: JobReference | Sequence[JobReference], goal: Goals, log_metric: LogMetrics
    ) -> Comparison:
        from concurrent.futures import ThreadPoolExecutor

        from cosmic.rules.comparison import Comparison
        from cosmic.rules.goals import parse_goals

        try:
            goals = parse_goals(goal)
        except ValueError as error:
            raise Invalid(f"goal: {error}") from error
        jobs_by_id = {
            job.id: job for job_or_sweep in listed(jobs) for job in self.jobs_of(job_or_sweep)
        }

        def summary_of(job: Job) -> dict[str, Any]:
            return self.client_for(job.login).summary(job, log_metric)

        with ThreadPoolExecutor(8) as pool:
            return Comparison(list(pool.map(summary_of, jobs_by_id.values())), goals)

    def copy_files(
        self,
        sources: str | Sequence[str],
        destination: str,
        progress: OnProgress | None = None,
        checksum: bool = False,
        prefer: Kind = "job",
    ) -> int:
        """Copy between places written as for `jobs cp`, and return the bytes that were sent.

        With `prefer="volume"`, names are read as `volumes cp` reads them.
        """
        from cosmic.client.files import addresses, copying

        sources = [sources] if isinstance(sources, str) else sources
        places = addresses.places(self, sources, destination, prefer)
        return copying.copy(*places, progress, checksum).bytes

    def move(
        self,
        job: JobReference,
        to: str,
        mounts: bool = True,
        progress: OnProgress | None = None,
        *,
        mount: str | Sequence[str] = (),
        carry_volumes: bool = False,
    ) -> Job:
        """Move a stopped or queued job to another login, and return the job on that login.

        Each `mount`, like "sets:/sets", takes the place of the job's own at that target. With
        `carry_volumes`, the volumes of your own that it mounts are copied too.
        """
        from cosmic.client.machines import migration

        named = [mount] if isinstance(mount, str) else mount
        moved_mounts = migration.MovedMounts(mounts, named, carry_volumes)
        return migration.move(self, job, to, moved_mounts, progress)

    def backup(
        self,
        folder: str | os.PathLike[str],
        jobs: JobReference | Sequence[JobReference] = (),
        progress: OnProgress | None = None,
        *,
        passphrase: str | None = None,
        verify: bool = False,
        keep: int = 3,
    ) -> list[BackupOutcome]:
        """Back up the current machine, or the one that has these jobs. See `Client.backup`."""
        places = [place for job in listed(jobs) for place in self.locate_all(job)]
        client = places[0][0] if places else self.current
        if any(other.login != client.login for other, _ in places):
            raise Invalid("Those jobs are on several machines. Back up each to its own folder.")
        names = [name for _, name in places]
        return client.backup(
            folder, names, progress, passphrase=passphrase, verify=verify, keep=keep
        )
