"""The text of a notification: the event, with a failure's log or a sweep's counts and winner."""

import asyncio
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from cosmic.protocol.errors import CosmicError
from cosmic.protocol.states import NotifyEvent, Status
from cosmic.rules.comparison import Comparison
from cosmic.rules.log_metrics import without_escapes
from cosmic.rules.secret_variables import credentials_in, without_credentials
from cosmicd.logs.job_logs import Logs
from cosmicd.model.job import Job
from cosmicd.model.notifications import WARNINGS, outcome_text
from cosmicd.store.store import Store
from cosmicd.telemetry.summaries import Summaries

_LOG_LINES, _LINE_LENGTH, _LOG_BYTES = 10, 200, 64 << 10
_KINDS = {
    NotifyEvent.SUCCEEDED: "success",
    NotifyEvent.FAILED: "failure",
    **dict.fromkeys(WARNINGS, "warning"),
}
_MENTION = re.compile(r"<(?=[!@#])|@(?=everyone|here|channel|all\b)")


@dataclass(frozen=True)
class Texts:
    store: Store
    logs: Logs
    summaries: Summaries
    shared_env: Mapping[str, str]
    """daemon.toml's `env`, which every job has and may print."""

    async def message_for(self, content: Mapping[str, Any]) -> dict[str, str]:
        """Return the `title`, `body` and `kind` of a stored message."""
        owner, event, lines = content["job"]["owner"], content["event"], [content["text"]]
        job = self.store.get(content["job"]["id"])
        subject = content["job"]["name"]
        if job and job.sweep and (content["sweep_id"] or event == NotifyEvent.STARTED):
            subject = job.sweep
        if job and job.sweep and content["sweep_id"]:
            runs = self.store.in_sweep(owner, job.sweep)
            lines += [_counts(runs), *await self._winner(runs)]
            job = next((run for run in runs if run.status is Status.FAILED), None)
            lines += [outcome_text(job)] if job else []
        secrets = self._secrets_of(owner, job)
        lines = [without_credentials(line, secrets) for line in lines]
        if job and event == NotifyEvent.FAILED and (tail := await self._log_tail(job, secrets)):
            lines += ["", "Its log ends:", *tail]
        return {
            "title": f"{subject}: {event.replace('_', ' ')}",
            # A zero-width space keeps a job's output from calling everyone in a chat room.
            "body": _MENTION.sub("\\g<0>\u200b", "\n".join(lines)),
            "kind": _KINDS.get(event, "info"),
        }

    async def _winner(self, runs: list[Job]) -> list[str]:
        with suppress(CosmicError):
            table = Comparison([(await self.summaries.of(run)).model_dump() for run in runs])
            if winner := table.winner():
                values = "".join(
                    f", {name}={value}" for name, value in winner["parameters"].items()
                )
                best = winner["metrics"][table.goal]["best"]
                return [
                    f"The best is {winner['name']}, with {table.goal} {best:.6g}{values[:500]}."
                ]
        return []

    def _secrets_of(self, owner: str, job: Job | None) -> list[str]:
        stored = self.store.accounts.secrets_of(owner).values()
        variables = credentials_in(self.shared_env) | (job.spec.credentials if job else {})
        return [*(secret.value for secret in stored), *variables.values()]

    async def _log_tail(self, job: Job, secrets: Iterable[str]) -> list[str]:
        """Return the log's last lines as a terminal would show them, less any secret."""
        log = await self.logs.of(job)
        start = max(log.start, log.end - _LOG_BYTES)
        data = without_escapes(await asyncio.to_thread(log.read, start, _LOG_BYTES))
        # The first line may begin in the middle of a secret. Lines are cut only after the search.
        lines = data.decode(errors="replace").rstrip().split("\n")[bool(start) :][-_LOG_LINES:]
        shown = (line.rstrip("\r").rpartition("\r")[2] for line in lines)
        printable = (re.sub(r"[\0-\x08\x0b-\x1f\x7f-\x9f]", "", line) for line in shown)
        return [without_credentials(line, secrets)[:_LINE_LENGTH] for line in printable if line]


def _counts(runs: list[Job]) -> str:
    counts = Counter(run.status.lower() for run in runs)
    return ", ".join(f"{count:,} {status}" for status, count in counts.most_common()) + "."
