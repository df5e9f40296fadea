"""Jobs in words. Fields are read as items, which in a long list is much quicker than attributes."""

import time
from collections import Counter
from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache
from typing import TYPE_CHECKING

from cosmic.cli.ui import output
from cosmic.client.job import Job
from cosmic.protocol.states import Reason, Status
from cosmic.rules.units import format_duration, format_size

if TYPE_CHECKING:
    from cosmic.protocol.records import Gpu

_MEANINGS = {
    Status.RUNNING: "good",
    Status.SUCCEEDED: "good",
    Status.FAILED: "bad",
    Status.STOPPED: "quiet",
}
_duration = lru_cache(format_duration)

_MOST_HOLDERS = 5


def status(job: Job) -> str:
    text, reason = "Deleting" if job["deleting"] else job["status"].capitalize(), job["reason"]
    if job["position"]:
        text += f" #{job['position']}"
    if reason == Reason.EXIT_CODE and job["status"] == Status.RUNNING:
        return output.paint(f"{text} (command failed)", "bad")
    if reason == Reason.EXIT_CODE and job.ended:
        text += f" (exit {job.exit_code})"
    elif reason not in (None, Reason.USER):
        text += f" ({reason})"
    return output.paint(text, _MEANINGS.get(job["status"], "busy"))


def gpu(job: Job) -> str:
    if not (asked := job["gpu"]):
        return "-"
    kind = asked["held"] or asked["type"] or "any"
    cards = str(kind) if asked["count"] == 1 else f"{kind}:{asked['count']}"
    return cards + (" (same)" if asked["same_as"] else share(asked["memory"]))


def share(size: int | None) -> str:
    return f" ({format_size(size)})" if size else ""


def holders(gpu: "Gpu") -> str | None:
    """Who has how much of a card, and what is left of one that is shared."""
    found = gpu["holders"]
    each = (e["held_by"] + (" (same)" if e["same_gpu"] else share(e["memory"])) for e in found)
    names = [name if n == 1 else f"{n} x {name}" for name, n in Counter(each).items()]
    more = f" and {len(names) - _MOST_HOLDERS} more" if len(names) > _MOST_HOLDERS else ""
    named = ", ".join(filter(None, [gpu["outsider"], *names[:_MOST_HOLDERS]])) + more
    is_shared = any(each["memory"] for each in found) and gpu["share_left"] is not None
    left = f"; {format_size(gpu['share_left'] or 0)} left" if is_shared else ""
    return named + left if found else gpu["held_by"]


def age(timestamp: str) -> str:
    return _duration(round(time.time() - datetime.fromisoformat(timestamp).timestamp()))


def local_time(timestamp: str) -> str:
    return datetime.fromisoformat(timestamp).astimezone().strftime("%Y-%m-%d %H:%M:%S")


def time_taken(started_at: str | None, ended_at: str | None) -> str:
    if not (started_at and ended_at):
        return age(started_at) if started_at else "-"
    began, ended = map(datetime.fromisoformat, (started_at, ended_at))
    return format_duration((ended - began).total_seconds())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def counts(by_status: Mapping[str, int]) -> str:
    return ", ".join(f"{by_status[each]:,} {each.lower()}" for each in Status if each in by_status)
