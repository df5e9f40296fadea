"""An editor in a job, reached through a port of this computer."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterator

from cosmic.client.client import Client
from cosmic.client.job import Job, JobReference
from cosmic.client.streams.forward import Forward
from cosmic.client.transport.channel import Channel
from cosmic.client.transport.reconnect import UNTIL_INTERRUPTED, Outage, retrying
from cosmic.protocol.errors import Conflict, CosmicError, Disconnected, Unavailable
from cosmic.protocol.states import Status
from cosmic.rules.editors import Editor, failure, port_and_secret, start_command


class EditorServer:
    """An editor that is running in a job. It outlives this object, and the daemon."""

    _meanwhile = "returns when it does"
    """The end of the message that says what the editor does while the job is not running."""

    def __init__(self, client: Client, job: JobReference, editor: Editor) -> None:
        self._client = client
        self._editor = editor
        self._secret = secrets.token_hex(24)
        self.job = client.get_job(job)
        self._find_or_start()

    def _find_or_start(self) -> None:
        editor, name = self._editor, self.job.name
        argv = start_command(editor, self.job.attempt)
        result = retrying(lambda: self._client.exec(self.job, argv, self._secret.encode()))
        if server := port_and_secret(result.stdout):
            self._port, self._secret = server
            return
        if (latest := self._client.get_job(self.job)).status != "RUNNING":
            raise Conflict(f"{name} is {latest.status.lower()}, so {editor.title} could not start.")
        raise failure(editor, name, result.returncode, result.stderr.decode(errors="replace"))

    def url(self, local_port: int) -> str:
        return f"http://127.0.0.1:{local_port}{self._editor.path.format(secret=self._secret)}"

    @property
    def password(self) -> str | None:
        """The password to type into the editor, or None if the URL is enough."""
        return None if "{secret}" in self._editor.path else self._secret

    def forward(
        self, local_port: int | None = None, on_error: Callable[[CosmicError], None] | None = None
    ) -> Forward:
        """Forward a local port to the editor: by default the editor's own port, if it is free."""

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
        served_attempt, title = self.job.attempt, self._editor.title
        outage = Outage(UNTIL_INTERRUPTED)
        while True:
            try:
                for latest in self._client.changes(self.job.id):
                    before, self.job = self.job, latest
                    if self._is_over(latest):
                        return
                    if latest.status == Status.RUNNING and latest.attempt != served_attempt:
                        secret = self._secret
                        if self._start_again():
                            served_attempt = latest.attempt
                            say(f"{title} is back.")
                            yield secret != self._secret
                    elif before.status == Status.RUNNING != latest.status:
                        say(f"{latest.name} is {latest.status.lower()}. {title} {self._meanwhile}.")
            except (Disconnected, Unavailable) as error:
                outage.pause(error)

    def _is_over(self, job: Job) -> bool:
        """Return whether to stop following the job. An editor waits for it to be started again."""
        return False

    def close(self) -> None:
        """Do nothing, since the editor keeps running. A subclass may have more to clean up."""

    def _start_again(self) -> bool:
        """Start the editor again. Return False if the job has stopped or restarted meanwhile."""
        try:
            self._find_or_start()
        except Conflict:
            latest = self._client.get_job(self.job)
            if (latest.status, latest.attempt) == (Status.RUNNING, self.job.attempt):
                raise
            return False
        return True
