"""Jobs that wait for other jobs: `--after` and `--input`. All of it is pure."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from cosmic.protocol.states import Reason, Status
from cosmicd.model.job import Job
from cosmicd.model.spec import Dependency
from cosmicd.model.transitions import lifecycle

_MAX_NAMES_SHOWN = 3


@dataclass(frozen=True)
class Outcome:
    """The part of a job's state that the jobs which depend on it need to know."""

    status: Status
    ended_at: float | None
    is_being_deleted: bool


def _with_dependencies(job: Job, after: tuple[Dependency, ...]) -> Job:
    return job if after == job.dependencies else replace(job, dependencies=after)


def watched(job: Job) -> list[Dependency]:
    """Return the dependencies of a job that must still be checked.

    A success is final for `--after`. An input must still exist at each attempt.
    """
    return [needed for needed in job.dependencies if needed.is_input or not needed.is_met]


def is_gone(needed: Dependency, outcome: Outcome | None) -> bool:
    """Return whether a needed job has been deleted, or is being deleted while still needed."""
    if outcome is None:
        return True
    return outcome.is_being_deleted and (needed.is_input or outcome.status is not Status.SUCCEEDED)


def settled(job: Job, outcomes: Mapping[str, Outcome], now: float) -> Job:
    """Update a queued job's dependencies from their outcomes, or fail it if one cannot be met.

    Return the same object if nothing has changed.
    """
    after = []
    for needed in job.dependencies:
        if needed.is_input or not needed.is_met:
            outcome = outcomes.get(needed.job_id)
            if why := _why_unmeetable(job, needed, outcome):
                return lifecycle.never_started(job, Reason.DEPENDENCY, why, now)
            if needed.is_met != (outcome is not None and outcome.status is Status.SUCCEEDED):
                needed = replace(needed, is_met=not needed.is_met)
        after.append(needed)
    return _with_dependencies(job, tuple(after))


def _why_unmeetable(job: Job, needed: Dependency, outcome: Outcome | None) -> str | None:
    """Return a message that says why a dependency can never be met, or None if it still can."""
    if outcome is None or is_gone(needed, outcome):
        return f"It needs {needed.name}, which has been deleted."
    if outcome.status in (Status.FAILED, Status.STOPPED) and outcome.ended_at != needed.excused_end:
        fate = "has failed" if outcome.status is Status.FAILED else "was stopped"
        both = f"{needed.sweep or needed.name} {job.sweep or job.name}"
        return (
            f"It needs {needed.name}, which {fate}. `cosmicac jobs start {both}` tries both again."
        )
    return None


def ignoring_past_failures(job: Job, outcomes: Mapping[str, Outcome]) -> Job:
    """Make a restarted job ignore its dependencies' past failures.

    It then waits for the failed jobs to be started again too, instead of failing at once.
    """
    ends = {job_id: outcome.ended_at for job_id, outcome in outcomes.items()}
    return _with_dependencies(
        job,
        tuple(replace(needed, excused_end=ends.get(needed.job_id)) for needed in job.dependencies),
    )


def waiting_message(job: Job) -> str:
    unmet = [needed for needed in job.dependencies if not needed.is_met]
    names = ", ".join(needed.name for needed in unmet[:_MAX_NAMES_SHOWN])
    more = f" and {len(unmet) - _MAX_NAMES_SHOWN:,} more" if len(unmet) > _MAX_NAMES_SHOWN else ""
    had_ended = next((needed.name for needed in unmet if needed.excused_end), None)
    advice = f" If {had_ended} is not queued or running, start it too." if had_ended else ""
    return f"Waiting for {names}{more} to succeed.{advice}"
