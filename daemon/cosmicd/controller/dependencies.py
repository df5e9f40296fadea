"""Keeping the jobs that wait for others in step with them."""

import time

from cosmic.protocol.errors import Conflict
from cosmicd.model import dependencies
from cosmicd.model.job import DesiredState, Job
from cosmicd.store.store import Store


def settle(store: Store) -> None:
    """It does not await, so nothing can start between a change and what follows from it."""
    while waiting := [
        job
        for job in store.live.values()
        if job.spec.after and job.desired_state is DesiredState.RUN and not job.open_attempt
    ]:
        outcomes = store.outcomes({e.job_id for job in waiting for e in dependencies.watched(job)})
        later = (dependencies.settled(job, outcomes, time.time()) for job in waiting)
        changed = [now for now, job in zip(later, waiting, strict=True) if now is not job]
        store.save(*changed)
        # A job that has failed just now may itself be needed by another.
        if all(job.desired_state is DesiredState.RUN for job in changed):
            return


def being_read(store: Store) -> dict[str, Job]:
    """By the id of each job that is an input of an open attempt, that attempt's job."""
    running = (job for job in store.live.values() if job.spec.after and job.open_attempt)
    return {each.job_id: job for job in running for each in job.spec.after if each.is_input}


def check_is_not_being_read(store: Store, *jobs: Job) -> None:
    readers = [job for job in store.live.values() if job.open_attempt and not job.ending]
    names = {job.id: job.name for job in jobs}
    for reader in readers:
        for each in reader.spec.after:
            if each.is_input and each.job_id in names:
                raise Conflict(
                    f"{names[each.job_id]} is an input of {reader.name}, which is running. Let "
                    f"that end, or run `cosmicac jobs stop {reader.name}` first."
                )


def ready_to_start_again(store: Store, job: Job) -> Job:
    outcomes = store.outcomes({each.job_id for each in dependencies.watched(job)})
    for each in dependencies.watched(job):
        if dependencies.is_gone(each, outcomes.get(each.job_id)):
            flag = "--input" if each.is_input else "--after"
            raise Conflict(
                f"{job.name} needs {each.name}, which has been deleted. "
                f"`cosmicac jobs rerun {job.name} {flag} JOB` runs it with another."
            )
    return dependencies.excused(job, outcomes)
