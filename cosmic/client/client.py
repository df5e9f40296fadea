"""The SDK. The command line is built on it."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from cosmic.client.job import Job, JobReference, reference
from cosmic.client.transport import Transport, route
from cosmic.errors import Conflict, CosmicError, NotFound, Unavailable
from cosmic.states import Reason, Status

if TYPE_CHECKING:
    from pathlib import Path
    from subprocess import CompletedProcess

    from cosmic.client.channel import Channel
    from cosmic.client.files import OnProgress
    from cosmic.client.forward import Forward

OnChange = Callable[[Job], None]
_STALL_PATIENCE_S = 5.0


class CosmicClient:
    """Talks to the private daemon, which it starts if need be. Safe to share between threads.

    A job is given as a `Job`, a name, an id or a unique prefix of an id. Every failure is a
    `CosmicError`.
    """

    def __init__(self, *, start_daemon: bool = True) -> None:
        self._transport = Transport(start_daemon)

    def _get(self, *parts: object, **query: object) -> Any:
        return self._transport.call("GET", route(*parts, **query))

    def daemon(self) -> dict[str, Any]:
        return dict(self._get("daemon"))

    def gpus(self) -> list[dict[str, Any]]:
        return list(self._get("gpus"))

    def images(self) -> list[dict[str, Any]]:
        return list(self._get("images"))

    def doctor(self) -> list[dict[str, Any]]:
        return list(self._get("checks"))

    def config_schema(self) -> dict[str, Any]:
        return dict(self._get("schema"))

    def plan(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """Check a config, and return what the back end would be asked. Nothing is created."""
        return dict(self._transport.call("POST", route("plans"), config))

    def create(self, config: Mapping[str, Any]) -> Job:
        """Create a job from the fields of job.config.json. It returns without waiting."""
        return Job(self._transport.call("POST", route("jobs"), config))

    def list_jobs(self, everything: bool = False) -> list[Job]:
        """Oldest first, with the latest 50 finished batch jobs unless `everything` is set."""
        return [Job(each) for each in self._get("jobs", all=everything or None)]

    def get_job(self, job: JobReference) -> Job:
        """The job with its `history` and `shells`."""
        return Job(self._get("jobs", reference(job)))

    def start(self, job: JobReference, **resources: object) -> Job:
        """Queue a job again, with a new `gpu`, `cpus` or `memory` if given."""
        return Job(self._transport.call("POST", route("jobs", reference(job), "start"), resources))

    def stop(self, job: JobReference, wait: bool = True) -> Job:
        asked = Job(self._transport.call("POST", route("jobs", reference(job), "stop")))
        return self.follow(asked, lambda now: now.status != Status.STOPPING) if wait else asked

    def delete(self, job: JobReference, wait: bool = True) -> None:
        """Stop a job, and remove it with all its files."""
        job = job if isinstance(job, Job) else self.get_job(job)
        with suppress(NotFound):
            asked = Job(self._transport.call("DELETE", route("jobs", job.id)))
            if wait:
                self.follow(asked, lambda now: False)

    def kill_shell(self, job: JobReference, number: int) -> None:
        self._transport.call("DELETE", route("jobs", reference(job), "shells", number))

    def changes(self, job: JobReference) -> Iterator[Job]:
        """The job now, and again after each change, or after a while without one."""
        now = job if isinstance(job, Job) else self.get_job(job)
        while True:
            yield now
            if now.stalled:
                time.sleep(0.5)
            now = Job(
                self._get("jobs", now.id, "next", revision="" if now.stalled else now.revision)
            )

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

    def wait_until_placed(self, job: JobReference, on_change: OnChange | None = None) -> Job:
        """Wait until the job runs, has ended, or has its place in the queue."""

        def placed(now: Job) -> bool:
            if now.status == Status.QUEUED:
                return now.position is not None and now.reason != Reason.SAVING
            return now.status not in (Status.STARTING, Status.STOPPING)

        return self.follow(job, placed, on_change)

    def exec(
        self, job: JobReference, command: str | Sequence[str], stdin: bytes = b""
    ) -> CompletedProcess[bytes]:
        """Run a command in a running job, and collect its output. A string is run by `sh -c`."""
        from subprocess import CompletedProcess
        from tempfile import TemporaryFile

        from cosmic.client.relay import Relay

        argv = ["/bin/sh", "-c", command] if isinstance(command, str) else list(command)
        with TemporaryFile() as given, TemporaryFile() as out, TemporaryFile() as err:
            given.write(stdin)
            given.seek(0)
            with Relay(given.fileno(), out.fileno(), err.fileno()) as relay:
                ended = relay.run(self.open_channel(job, "exec", {"command": argv}))
            out.seek(0)
            err.seek(0)
            return CompletedProcess(argv, ended.code, out.read(), err.read())

    def upload(
        self,
        job: JobReference,
        source: str | os.PathLike[str],
        destination: str = ".",
        progress: OnProgress | None = None,
    ) -> None:
        """Copy a file or folder into a running job, as `cp -r` would."""
        from cosmic.client import files

        files.upload(self._transport, reference(job), os.fspath(source), destination, progress)

    def download(
        self,
        job: JobReference,
        source: str,
        destination: str | os.PathLike[str] = ".",
        progress: OnProgress | None = None,
    ) -> Path:
        """Copy a file or folder out of a job, running or not. Returns where it now is."""
        from cosmic.client import files

        return files.download(
            self._transport, reference(job), source, os.fspath(destination), progress
        )

    def forward(
        self,
        job: JobReference,
        port: int,
        local_port: int = 0,
        host: str = "127.0.0.1",
        on_error: Callable[[CosmicError], None] | None = None,
    ) -> Forward:
        """Listen here for connections to a port in the job. The result has `port` and `close`."""
        from cosmic.client.forward import Forward

        found = self.get_job(job)
        if found.ended:
            raise Conflict(f"{found.name} is not running. Run `cosmicac jobs start {found.name}`.")
        return Forward(
            lambda: self.open_channel(found, "port", {"port": port}), host, local_port, on_error
        )

    def open_channel(self, job: JobReference, stream: str, request: Mapping[str, Any]) -> Channel:
        """One of a job's websocket streams, as docs/api.md describes them."""
        from cosmic.client.channel import Channel

        return Channel(self._transport, route("jobs", reference(job), stream), request)
