"""An editor in a job, reached through a port of this computer."""

from __future__ import annotations

import secrets
import time
from collections.abc import Callable, Iterator

from cosmic.client.client import Client
from cosmic.client.job import Job, JobReference
from cosmic.client.streams.forward import Forward
from cosmic.client.transport.channel import Channel
from cosmic.client.transport.daemon import retrying
from cosmic.protocol.errors import Conflict, CosmicError, Disconnected, Unavailable
from cosmic.protocol.states import Status
from cosmic.rules.editors import Editor, failure, port_and_secret, start_command


class EditorServer:
    """An editor that is running in a job. It outlives this object, and the daemon."""

    _meanwhile = "returns when it does"

    def __init__(self, client: Client, job: JobReference, editor: Editor) -> None:
        self._client = client
        self._editor = editor
        self._secret = secrets.token_hex(24)
        self.job = client.get_job(job)
        self._find_or_start()

    def _find_or_start(self) -> None:
        editor, name = self._editor, self.job.name
        argv = start_command(editor, self.job.attempt)
        ended = retrying(lambda: self._client.exec(self.job, argv, self._secret.encode()))
        if found := port_and_secret(ended.stdout):
            self._port, self._secret = found
            return
        if (now := self._client.get_job(self.job)).status != "RUNNING":
            raise Conflict(f"{name} is {now.status.lower()}, so {editor.title} could not start.")
        raise failure(editor, name, ended.returncode, ended.stderr.decode(errors="replace"))

    def url(self, local_port: int) -> str:
        return f"http://127.0.0.1:{local_port}{self._editor.path.format(secret=self._secret)}"

    @property
    def password(self) -> str | None:
        """None if the URL is enough."""
        return None if "{secret}" in self._editor.path else self._secret

    def forward(
        self, local_port: int | None = None, on_error: Callable[[CosmicError], None] | None = None
    ) -> Forward:
        """With no port given, it takes the editor's own if that is free here."""

        def dial() -> Channel:
            # After a restart the server may have another port.
            return self._client.open_channel(self.job, "port", {"port": self._port})

        if local_port is not None:
            return Forward(dial, "127.0.0.1", local_port, on_error)
        try:
            return Forward(dial, "127.0.0.1", self._port, on_error)
        except CosmicError:
            return Forward(dial, "127.0.0.1", 0, on_error)

    def restarts(self, say: Callable[[str], None]) -> Iterator[bool]:
        """Start the editor whenever the job runs anew, and yield whether its secret changed.

        It raises once the job is deleted, or the editor fails to start in a job that runs.
        """
        served, title = self.job.attempt, self._editor.title
        while True:
            try:
                for now in self._client.changes(self.job.with_login(self.job.id)):
                    before, self.job = self.job, now
                    if self._is_over(now):
                        return
                    if now.status == Status.RUNNING and now.attempt != served:
                        secret = self._secret
                        if self._start_again():
                            served = now.attempt
                            say(f"{title} is back.")
                            yield secret != self._secret
                    elif before.status == Status.RUNNING != now.status:
                        say(f"{now.name} is {now.status.lower()}. {title} {self._meanwhile}.")
            except (Disconnected, Unavailable):
                time.sleep(1)

    def _is_over(self, now: Job) -> bool:
        """An editor waits for a job that has ended to be started again."""
        return False

    def close(self) -> None:
        """The editor stays."""

    def _start_again(self) -> bool:
        try:
            self._find_or_start()
        except Conflict:
            now = self._client.get_job(self.job)
            if (now.status, now.attempt) == (Status.RUNNING, self.job.attempt):
                raise
            return False
        return True
