"""Keeping the jobs that wait for others in step with them."""

import time

from cosmic.protocol.errors import Conflict
from cosmicd.model.job import DesiredState, Job
from cosmicd.model.spec import ABSENT
from cosmicd.model.transitions import dependencies
from cosmicd.store.store import Store


def settle(store: Store) -> None:
    """Update every waiting job from the outcomes of the jobs that it depends on.

    This does not await, so no job can start between a change and its consequences.
    """
    while waiting := [
        job
        for job in store.live.values()
        if job.dependencies and job.desired_state is DesiredState.RUN and not job.open_attempt
    ]:
        outcomes = store.outcomes(
            {dependency.job_id for job in waiting for dependency in dependencies.watched(job)}
        )
        updated = (dependencies.settled(job, outcomes, time.time()) for job in waiting)
        changed = [new for new, job in zip(updated, waiting, strict=True) if new is not job]
        store.save(*changed)
        # A job that has failed just now may itself be needed by another.
        if all(job.desired_state is DesiredState.RUN for job in changed):
            return


def readers_by_input(store: Store) -> dict[str, Job]:
    """Map the id of each job that is in use as an input to a running job that reads it."""
    running = (job for job in store.live.values() if job.dependencies and job.open_attempt)
    return {
        dependency.job_id: job
        for job in running
        for dependency in job.dependencies
        if dependency.is_input
    }


def check_is_not_being_read(store: Store, *jobs: Job) -> None:
    """Raise Conflict if any of the jobs is an input of a running job, or of a sleeping service."""
    readers = [
        job
        for job in store.live.values()
        if (job.open_attempt and not job.ending)
        or (job.has_served and job.desired_state is DesiredState.RUN)
    ]
    names = {job.id: job.name for job in jobs}
    for reader in readers:
        for needed in reader.dependencies:
            if needed.is_input and needed.job_id in names:
                raise Conflict(
                    f"{names[needed.job_id]} is an input of {reader.name}, which is "
                    f"{reader.status.lower()}. Let that end, or run "
                    f"`cosmicac jobs stop {reader.name}` first."
                )


def prepare_restart(store: Store, job: Job) -> Job:
    """Prepare a job for a restart: ignore its dependencies' failures so far.

    Raise Conflict if a job that it needs has been deleted, or was not imported with it.
    """
    outcomes = store.outcomes({needed.job_id for needed in dependencies.watched(job)})
    for needed in dependencies.watched(job):
        if dependencies.is_gone(needed, outcomes.get(needed.job_id)):
            flag = "--input" if needed.is_input else "--after"
            is_absent = needed.job_id.startswith(ABSENT)
            fate = "is not here. Import that too" if is_absent else "has been deleted"
            raise Conflict(
                f"{job.name} needs {needed.name}, which {fate}. "
                f"`cosmicac jobs rerun {job.name} {flag} JOB` runs it with another."
            )
    return dependencies.ignoring_past_failures(job, outcomes)
