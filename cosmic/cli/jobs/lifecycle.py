"""`jobs start` and `jobs stop`."""

from collections import Counter
from typing import Annotated

import typer

from cosmic.cli.jobs.progress import if_interrupted, report_start, tell_notices
from cosmic.cli.login_flag import connect
from cosmic.cli.options import (
    AsJson,
    Cpus,
    Gpu,
    GpuMemory,
    JobArguments,
    Memory,
    NoWait,
    Why,
    given,
)
from cosmic.cli.ui import output, words
from cosmic.client.client import Client
from cosmic.client.job import Job, stands_for_sweep
from cosmic.protocol.states import Reason, Status

Force = Annotated[bool, typer.Option("--force", help="Kill it now, whatever its grace.")]


def start(
    jobs: JobArguments,
    gpu: Gpu = None,
    gpu_memory: GpuMemory = None,
    cpus: Cpus = None,
    memory: Memory = None,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="If its disk or image is gone, start without it.")
    ] = False,
    no_wait: NoWait = False,
    as_json: AsJson = False,
) -> None:
    """Start a stopped job again, on whichever GPUs are free, or resized.

    Of a sweep, it starts the runs that were stopped or have failed.
    """
    client, resources = connect(), given(gpu=gpu, gpu_memory=gpu_memory, cpus=cpus, memory=memory)
    found = [(each, client.jobs_of(each)) for each in in_full(client, jobs)]
    started: list[Job] = []
    for typed, runs in found:
        if stands_for_sweep(typed, runs):
            started += client.start_sweep(typed, fresh=fresh, **resources)
        else:
            started.append(client.start(runs[0], fresh=fresh, **resources))
    for notice in dict.fromkeys(notice for job in started for notice in job.notices):
        output.say(f"warning: {notice}")
    if len(found) == 1 and not stands_for_sweep(*found[0]):
        report_start(client, started[0], no_wait, as_json)
        return
    if as_json:
        output.print_json(started)
    waiting = (job.message for job in started if job.reason == Reason.DEPENDENCY)
    output.say(f"Queued {words.counted(len(started), 'job')} again. {next(waiting, '')}".strip())


def in_full(client: Client, references: list[str]) -> list[str]:
    return [each for typed in references for each in client.in_full(typed, changing=True)]


def find_all(client: Client, references: list[str]) -> dict[str, list[Job]]:
    """By a job's id or a sweep's name. The newest are first, since they may need the older."""
    found = [(each, client.jobs_of(each)) for each in references]
    found.sort(key=lambda each: each[1][0].created_at, reverse=True)
    return {
        each if stands_for_sweep(each, jobs) else jobs[0].with_login(jobs[0].id): jobs
        for each, jobs in found
    }


def title_of(key: str, jobs: list[Job]) -> str:
    if stands_for_sweep(key, jobs):
        return f"the sweep {key} ({words.counted(len(jobs), 'run')})"
    return jobs[0].with_login(jobs[0].name)


def stop(
    jobs: JobArguments,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Accepted, though stop never asks.")
    ] = False,
    reason: Why = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Stop jobs or sweeps. Their GPUs are freed, and their disks are kept."""
    client = connect()
    found = find_all(client, jobs := in_full(client, jobs))
    # All are asked before any is waited for, so that their graces run side by side.
    for key in found:
        client.stop(key, wait=False, reason=reason, force=force)
    ended: dict[str, Job] = {}
    for key, before in found.items():
        with if_interrupted("Stopping goes on."):
            runs = [
                client.follow(each, lambda now: now.status != Status.STOPPING)
                for each in client.jobs_of(key)
            ]
        ended |= {each.id: each for each in runs}
        if stands_for_sweep(key, runs):
            output.say(f"{key}: {words.counts(Counter(each.status for each in runs))}.")
        else:
            verb = "has" if runs[0].status in (Status.SUCCEEDED, Status.FAILED) else "is"
            output.say(f"{title_of(key, runs)} {verb} {runs[0].status.lower()}.")
            tell_notices(runs[0], before[0])
    if as_json:
        output.print_json([ended[each] for each in _ids_as_typed(client, jobs)])


def _ids_as_typed(client: Client, references: list[str]) -> list[str]:
    return list(dict.fromkeys(job.id for each in references for job in client.jobs_of(each)))
