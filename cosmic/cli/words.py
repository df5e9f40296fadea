"""Jobs in words."""

from datetime import datetime, timezone

from cosmic.cli import output
from cosmic.client.job import Job
from cosmic.states import Reason, Status
from cosmic.units import format_duration

_MEANINGS = {
    Status.RUNNING: "good",
    Status.SUCCEEDED: "good",
    Status.FAILED: "bad",
    Status.STOPPED: "quiet",
}


def status(job: Job) -> str:
    text = "Deleting" if job.deleting else job.status.capitalize()
    if job.position:
        text += f" #{job.position}"
    if job.reason == Reason.EXIT_CODE and job.ended:
        text += f" (exit {job.exit_code})"
    elif job.reason not in (None, Reason.USER):
        text += f" ({job.reason})"
    return output.paint(text, _MEANINGS.get(Status(job.status), "busy"))


def gpu(job: Job) -> str:
    if not job.gpu:
        return "-"
    kind = job.gpu["held"] or job.gpu["type"] or "any"
    return str(kind) if job.gpu["count"] == 1 else f"{kind}:{job.gpu['count']}"


def age(timestamp: str) -> str:
    passed = datetime.now(timezone.utc) - datetime.fromisoformat(timestamp)
    return format_duration(passed.total_seconds())


def local_time(timestamp: str) -> str:
    return datetime.fromisoformat(timestamp).astimezone().strftime("%Y-%m-%d %H:%M:%S")
