"""Jobs that wait for other jobs: `--after` and `--input`. All of it is pure."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from cosmic.protocol.states import Reason, Status
from cosmicd.model import lifecycle
from cosmicd.model.job import Dependency, Job

_NAMED = 3


@dataclass(frozen=True)
class Outcome:
    """As much of a job as those that wait for it need to know."""

    status: Status
    ended_at: float | None
    is_being_deleted: bool


def _with(job: Job, after: tuple[Dependency, ...]) -> Job:
    return job if after == job.spec.after else replace(job, spec=replace(job.spec, after=after))


def watched(job: Job) -> list[Dependency]:
    """A success is final for `--after`. An input must still be there at each attempt."""
    return [each for each in job.spec.after if each.is_input or not each.is_met]


def is_gone(needed: Dependency, outcome: Outcome | None) -> bool:
    if outcome is None:
        return True
    return outcome.is_being_deleted and (needed.is_input or outcome.status is not Status.SUCCEEDED)


def settled(job: Job, outcomes: Mapping[str, Outcome], now: float) -> Job:
    """A queued job, given what has become of those that it needs. The same job if nothing has."""
    after = []
    for needed in job.spec.after:
        if needed.is_input or not needed.is_met:
            outcome = outcomes.get(needed.job_id)
            if why := _hopeless(job, needed, outcome):
                return lifecycle.never_started(job, Reason.DEPENDENCY, why, now)
            if needed.is_met != (outcome is not None and outcome.status is Status.SUCCEEDED):
                needed = replace(needed, is_met=not needed.is_met)
        after.append(needed)
    return _with(job, tuple(after))


def _hopeless(job: Job, needed: Dependency, outcome: Outcome | None) -> str | None:
    if outcome is None or is_gone(needed, outcome):
        return f"It needs {needed.name}, which has been deleted."
    if outcome.status in (Status.FAILED, Status.STOPPED) and outcome.ended_at != needed.excused_end:
        fate = "has failed" if outcome.status is Status.FAILED else "was stopped"
        both = f"{needed.sweep or needed.name} {job.sweep or job.name}"
        return (
            f"It needs {needed.name}, which {fate}. `cosmicac jobs start {both}` tries both again."
        )
    return None


def excused(job: Job, outcomes: Mapping[str, Outcome]) -> Job:
    """A job that is started again waits for those that have failed to be started too."""
    ends = {job_id: outcome.ended_at for job_id, outcome in outcomes.items()}
    return _with(job, tuple(replace(e, excused_end=ends.get(e.job_id)) for e in job.spec.after))


def waiting_message(job: Job) -> str:
    unmet = [each for each in job.spec.after if not each.is_met]
    names = ", ".join(each.name for each in unmet[:_NAMED])
    more = f" and {len(unmet) - _NAMED:,} more" if len(unmet) > _NAMED else ""
    had_ended = next((each.name for each in unmet if each.excused_end), None)
    advice = f" If {had_ended} is not queued or running, start it too." if had_ended else ""
    return f"Waiting for {names}{more} to succeed.{advice}"
