"""`jobs wait`."""

import time
from collections import Counter
from typing import Annotated

import typer

from cosmic.cli.login_flag import connect
from cosmic.cli.options import (
    TOOL_FAILED,
    AsJson,
    JobArguments,
    RemoteExit,
)
from cosmic.cli.ui import output, words
from cosmic.client.job import Job, stands_for_sweep
from cosmic.protocol.states import Status
from cosmic.rules.units import parse_duration


def exit_code_of(job: Job) -> int:
    return TOOL_FAILED if job.exit_code is None else job.exit_code


def wait(
    jobs: JobArguments,
    timeout: Annotated[
        str | None, typer.Option(metavar="TIME", help="Give up after this long, like 10m.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Wait until jobs or sweeps have ended, through any preemption, and exit with their status.

    Of several jobs or runs, that is the status of the first one that did not succeed.
    """
    try:
        timeout_s = parse_duration(timeout) if timeout else None
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--timeout") from error
    router, began = connect(), time.monotonic()
    # All are found first, so that a typo shows at once, and no newer job can take a name meanwhile.
    targets = [(reference, router.jobs_of(reference)) for reference in dict.fromkeys(jobs)]
    ended: list[Job] = []
    for reference, runs in targets:
        is_sweep = stands_for_sweep(reference, runs)
        left_s = None if timeout_s is None else max(0.0, timeout_s - (time.monotonic() - began))
        runs = router.wait_for_all(
            reference if is_sweep else runs[0], left_s if ended else timeout_s
        )
        if is_sweep:
            output.say(f"{reference}: {words.counts(Counter(run.status for run in runs))}.")
        if (first := _first_to_report(runs)).message:
            output.say(f"{first.name}: {first.message}")
        ended += runs
    if as_json:
        output.print_json(ended if is_sweep or len(jobs) > 1 else ended[0])
    raise RemoteExit(exit_code_of(_first_to_report(ended)))


def _first_to_report(jobs: list[Job]) -> Job:
    """Return the first job that did not succeed, or the first job if all did."""
    return next((job for job in jobs if job.status != Status.SUCCEEDED), jobs[0])
