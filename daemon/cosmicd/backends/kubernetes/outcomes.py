"""What the daemon keeps of each pod, in files of its own: its log, and how it ended."""

import json
import os
from dataclasses import asdict
from pathlib import Path

from cosmic.protocol.states import Reason
from cosmicd.model.observation import HighWater, Observation, Phase, Target


class Outcomes:
    """The logs and final observations of pods, in the daemon's state folder."""

    def __init__(self, state: Path) -> None:
        self.state = state

    def job(self, job_id: str) -> Path:
        return self.state / "jobs" / job_id

    def log(self, target: Target) -> Path:
        """Return the path of a pod's log.

        The file is created with the pod, so it also tells a lost pod from one not yet created.
        """
        return self.job(target.job_id) / f"{target.attempt}.{target.shard}.log"

    def results_mark(self, job_id: str) -> Path:
        """Return the path of the file that marks the job's results as gathered.

        It exists once the job's volume has the folder that other jobs mount as an input.
        """
        return self.job(job_id) / "results-gathered"

    def note_created(self, target: Target) -> None:
        """Record that the pod has been created, by creating its log."""
        self.job(target.job_id).mkdir(parents=True, exist_ok=True)
        self.log(target).touch()

    def _file(self, target: Target) -> Path:
        return self.log(target).with_suffix(".ended")

    def get(self, target: Target) -> Observation | None:
        try:
            stored = json.loads(self._file(target).read_bytes())
        except FileNotFoundError:
            return None
        reason = stored["reason"] and Reason(stored["reason"])
        stored["high_water"] = stored.get("high_water") and HighWater(**stored["high_water"])
        return Observation(**{**stored, "phase": Phase.ENDED, "reason": reason})

    def all_of(self, job_id: str) -> list[Observation]:
        """Return the outcome of the first shard of each ended attempt, earliest first."""
        attempts = sorted(
            int(file.name.partition(".")[0]) for file in self.job(job_id).glob("*.0.ended")
        )
        return list(filter(None, (self.get(Target(job_id, attempt)) for attempt in attempts)))

    def put(self, target: Target, seen: Observation) -> None:
        self.note_created(target)
        with (partial := self._file(target).with_suffix(".new")).open("w") as file:
            json.dump({**asdict(seen), "phase": None, "command_exit": None}, file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(self._file(target))
