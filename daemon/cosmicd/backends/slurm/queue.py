"""What squeue says of our jobs: one query for all of them, less often while nothing changes."""

import asyncio
import math
import os
import time
from dataclasses import dataclass

from cosmic.protocol.errors import Unavailable
from cosmicd.backends.slurm import commands
from cosmicd.model.observation import SlurmJob

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 1.0, 60.0
_FIELDS = (
    "JobID",
    "State",
    "PreemptTime",
    "Comment",
    "NodeList",
    "Partition",
    "Account",
    "QOS",
    "Reason",
)
_UNSET = ("", "(null)", "n/a")


@dataclass(frozen=True)
class Entry:
    """One row of squeue."""

    id: str
    state: str
    preempted: bool
    mark: str
    """The job's comment, which names the attempt if the job is ours."""
    reason: str
    job: SlurmJob


class Queue:
    """The latest answer from squeue, and when to ask again."""

    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {}
        """The user's jobs, by Slurm's id."""
        self.asked_at = -math.inf
        """When the query that gave `entries` began, by the monotonic clock."""
        self.problem: str | None = None
        self._pause_s = _FIRST_PAUSE_S
        self._tried_at = -math.inf
        self._asking = asyncio.Lock()

    def poll_soon(self) -> None:
        """Go back to the shortest pause between queries, unless Slurm is not answering."""
        if not self.problem:
            self._pause_s = _FIRST_PAUSE_S

    def is_due(self) -> bool:
        return not self._asking.locked() and time.monotonic() >= self._tried_at + self._pause_s

    async def refresh(self) -> None:
        """Make `entries` no older than this call, or else set `problem`."""
        wanted_at = time.monotonic()
        async with self._asking:
            if self.asked_at > wanted_at or (self.problem and self._tried_at > wanted_at):
                return
            began = time.monotonic()
            try:
                # --all takes in hidden partitions.
                argv = ("squeue", f"--user={os.getuid()}", "--states=all", "--all")
                rows = await commands.table(*argv, fields=_FIELDS)
            except Unavailable as error:
                self.problem = str(error)
            else:
                self.entries = {
                    job: Entry(
                        job,
                        state,
                        preempted[:1].isdigit(),
                        mark,
                        reason,
                        SlurmJob(job, *(None if value in _UNSET else value for value in place)),
                    )
                    for job, state, preempted, mark, *place, reason in rows
                }
                self.asked_at, self.problem = began, None
            self._tried_at = time.monotonic()
            self._pause_s = min(1.5 * self._pause_s, _LONGEST_PAUSE_S)
