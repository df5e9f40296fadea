"""Resolving the names and ids that users type to jobs."""

import re

from cosmic.protocol.errors import Invalid, NotFound
from cosmicd.model.job import Job
from cosmicd.scheduler.sources import may_act_on
from cosmicd.store.store import Store

SHORTEST_ID_PREFIX = 6
"""A shorter one is too likely to be a mistyped name, or the name of a deleted job."""


def _owner_and_name(owner: str, reference: str, any_owner: bool) -> tuple[str, str]:
    name, _, user = reference.partition("@")
    return (user or owner, name) if any_owner else (owner, reference)


def sweep_runs(
    store: Store,
    owner: str,
    reference: str,
    any_owner: bool = False,
    calling_job: Job | None = None,
) -> list[Job]:
    """Return the runs of the sweep that `reference` names, or [] if there is no such sweep."""
    runs = store.in_sweep(*_owner_and_name(owner, reference, any_owner))
    return [job for job in runs if may_act_on(job, calling_job)]


def find_job(
    store: Store,
    owner: str,
    reference: str,
    any_owner: bool = False,
    calling_job: Job | None = None,
) -> Job:
    """Find a job by its name, its id, the start of its id, or Slurm's id for it.

    With `any_owner`, another user's is found too, by its whole id or as NAME@USER.
    Code in the job `calling_job` finds only that job, and those that it has started.
    """
    job = store.named(*_owner_and_name(owner, reference, any_owner))
    if job and may_act_on(job, calling_job):
        return job
    if runs := sweep_runs(store, owner, reference, any_owner, calling_job):
        raise Invalid(
            f"{reference} is a sweep, and this takes one job, such as {runs[0].name}. "
            f"`cosmicac jobs list --sweep {reference}` shows them."
        )
    job = store.get(reference)
    if job and (any_owner or job.owner == owner) and may_act_on(job, calling_job):
        return job
    in_slurm = store.with_slurm_id(owner, reference) if reference.isdecimal() else []
    matches = list(in_slurm)
    if len(reference) >= SHORTEST_ID_PREFIX:
        matches += store.with_id_prefix(owner, reference)
    matches = list({job.id: job for job in matches if may_act_on(job, calling_job)}.values())
    if len(matches) > 1:
        choices = ", ".join(f"{job.id} ({job.name})" for job in matches)
        if in_slurm:
            raise Invalid(
                f"{reference} is the Slurm id of {in_slurm[0].name}, and fits another job too. "
                f"Name one of: {choices}."
            )
        raise Invalid(f"More than one job's id starts with {reference}: {choices}. Give more.")
    if not matches:
        hint = "`cosmicac jobs list` shows yours."
        if re.fullmatch(f"[0-9a-f]{{3,{SHORTEST_ID_PREFIX - 1}}}", reference):
            hint += f" The start of an id needs {SHORTEST_ID_PREFIX} characters."
        raise NotFound(f"No job has the name or id {reference[:80]!r}. {hint}")
    return matches[0]
