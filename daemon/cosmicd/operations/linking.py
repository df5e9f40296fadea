"""Storing an imported job with its record: its outcome, its sweep and the jobs that it needs.

Jobs can be imported in any order. Each one is linked to the related jobs that are here already.
"""

import time
from dataclasses import replace

from cosmic.protocol.states import JobType
from cosmicd.model.exported import ExportedSweep, JobRecord
from cosmicd.model.job import Job
from cosmicd.model.spec import ABSENT, Dependency, Template, data_id
from cosmicd.model.transitions import lifecycle
from cosmicd.scheduler import naming
from cosmicd.store.store import Store


def add_imported(store: Store, job: Job, record: JobRecord | None, joins_sweep: bool) -> Job:
    """Store an imported job, under another name if its own is taken."""
    if record and job.spec.type is JobType.BATCH:
        job = replace(job, status=record.status, reason=record.reason, exit_code=record.exit_code)
    job, dependents = linked(store, job, record, joins_sweep)
    job = lifecycle.imported(under_own_name(job, job.name), time.time())
    store.add(job, changed=dependents)
    return job


def linked(
    store: Store, job: Job, record: JobRecord | None, joins_sweep: bool
) -> tuple[Job, list[Job]]:
    """Return an arriving job with its links and a free name, and the jobs here that need it."""
    dependents = []
    if record:
        dependencies = _dependencies(store, job.owner, record)
        job = replace(job, git_commit=record.git_commit, git_dirty=record.git_dirty)
        job = replace(job, dependencies=dependencies)
    if record and job.spec.type is JobType.BATCH:
        spec = replace(job.spec, parameters=record.parameters)
        job = replace(job, spec=spec, exported_id=record.id)
        if record.sweep and joins_sweep:
            job = _in_sweep(store, job, record.sweep)
        dependents = _linked_dependents(store, job, ABSENT + record.id)
    return replace(job, name=naming.free_name(store, job.owner, job.name)), dependents


def under_own_name(job: Job, name: str) -> Job:
    """Return a job under a new name. A version of a service becomes a service of that name."""
    if name != job.name:
        job = naming.renamed(job, name)
    if service := job.spec.service:
        job = replace(job, spec=replace(job.spec, service=replace(service, name=name)))
    return job


def _linked(dependency: Dependency, needed: Job) -> Dependency:
    storage_id = data_id(needed.id, needed.workspace_id, needed.spec.shares_workspace)
    return replace(dependency, job_id=needed.id, data_id=storage_id)


def _dependencies(store: Store, owner: str, record: JobRecord) -> tuple[Dependency, ...]:
    """Return the record's dependencies, each linked to the owner's job if that is here."""
    here = store.by_exported_id(owner, record.dependencies) if record.dependencies else {}
    by_job_id = {}
    for exported_id, exported in record.dependencies.items():
        # The id is not used as it stands, since it could be that of another user's job.
        absent_id = ABSENT + exported_id
        dependency = Dependency(
            absent_id, exported.name, absent_id, exported.is_input, exported.is_met
        )
        if needed := here.get(exported_id):
            dependency = _linked(dependency, needed)
        by_job_id[dependency.job_id] = dependency
    return tuple(by_job_id.values())


def _linked_dependents(store: Store, needed: Job, absent_id: str) -> list[Job]:
    """Return the jobs that were imported before one that they need, now linked to it."""
    linked = []
    for job in store.dependents_of(needed.owner, absent_id):
        dependencies = tuple(
            _linked(dependency, needed) if dependency.job_id == absent_id else dependency
            for dependency in job.dependencies
        )
        linked.append(replace(job, dependencies=dependencies))
    return linked


def _in_sweep(store: Store, job: Job, sweep: ExportedSweep) -> Job:
    """Put a run with the other runs of its sweep, or else in a new sweep under a free name."""
    suffix = job.name.removeprefix(sweep.name)
    for name in store.sweep_names_with_id(job.owner, sweep.id):
        if not store.named(job.owner, name + suffix):
            break
    else:
        name = naming.free_name(store, job.owner, sweep.name, for_sweep=True)
    template = Template(sweep.command, sweep.env)
    spec = replace(job.spec, template=template, max_parallel=sweep.max_parallel)
    return replace(job, name=name + suffix, sweep=name, sweep_id=sweep.id, spec=spec)
