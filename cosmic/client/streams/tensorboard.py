"""TensorBoard: in the job while that runs, and then in a small job with a copy of its events."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from cosmic.client.client import Client
from cosmic.client.job import Job, JobReference
from cosmic.client.streams.editors import EditorServer
from cosmic.protocol.errors import Conflict, CosmicError, Invalid
from cosmic.protocol.states import JobType, Reason, Status
from cosmic.rules.editors import EDITORS

# If this program is killed, the viewer still ends, and is deleted like any batch job.
_VIEWER: dict[str, object] = {
    "type": JobType.BATCH,
    "command": "while :; do sleep 600; done",
    "preemptible": False,
    "idle_timeout": "1h",
    "grace": "1s",
    "env": {"COSMIC_EVENTS": "workspace:/workspace/workspace,output:/workspace/output"},
}


class TensorBoardServer(EditorServer):
    """TensorBoard for one job. If that job is not running, a small `viewer` job serves it."""

    _meanwhile = "is away until it runs again, or has ended"

    def __init__(self, client: Client, job: JobReference, say: Callable[[str], None]) -> None:
        self.viewer: Job | None = None
        self._say = say
        try:
            super().__init__(client, job, EDITORS["tensorboard"])
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if viewer := self.viewer:
            self.viewer = None
            with suppress(CosmicError):
                self._client.request_delete(viewer, force=True)

    def _find_or_start(self) -> None:
        if self.viewer or self.job.status == Status.RUNNING:
            super()._find_or_start()
        else:
            self._serve_a_copy(self.job)

    def _serve_a_copy(self, job: Job) -> None:
        """Start a viewer job with a copy of the job's event files."""
        environments: list[dict[str, object]] = [
            {"from": job.id, "workspace": "upload"},
            {"requirements": ["tensorboard"]},
        ]
        # The environment of an interactive job is its whole disk, which is slow to copy.
        if job.type != JobType.BATCH:
            environments.reverse()
        with tempfile.TemporaryDirectory(prefix="cosmicac-") as folder:
            if not self._client.download_events(job, Path(folder)):
                raise Conflict(f"{job.name} is not running, and has written no TensorBoard files.")
            self._say(f"{job.name} is not running, so a small job serves a copy of its events.")
            failures = []
            for environment in environments:
                try:
                    self._start_viewer(
                        {"name": f"{job.name[:45]}-tensorboard", **environment}, folder
                    )
                    return
                except (Conflict, Invalid) as error:
                    self.close()
                    failures += [error] if "requirements" in environment else []
        raise Conflict(
            f"TensorBoard is not in the environment of {job.name}, and could not be installed. "
            f"{failures[0]}\n`cosmicac jobs results {job.name}` fetches the files instead."
        )

    def _start_viewer(self, config: dict[str, object], folder: str) -> None:
        def has_settled(viewer: Job) -> bool:
            return viewer.ended or viewer.status == Status.RUNNING or viewer.reason == Reason.QUOTA

        self.viewer = self._client.create_job(self._client.submission(_VIEWER | config), folder)
        self.job = self._client.follow(self.viewer, has_settled)
        if self.job.status != Status.RUNNING:
            raise Conflict(str(self.job.message))
        super()._find_or_start()

    def _is_over(self, job: Job) -> bool:
        return job.ended

    def restarts(self, say: Callable[[str], None]) -> Iterator[bool]:
        yield from super().restarts(say)
        if not self.viewer:
            self._say = say
            self._serve_a_copy(self.job)
            yield from super().restarts(say)
        say("TensorBoard has ended, with the job that served it.")
