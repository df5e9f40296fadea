"""`jobs logs`."""

import codecs
import json
import os
import sys
from collections.abc import Iterable, Iterator
from typing import Annotated

import typer

from cosmic.cli.login_flag import connect
from cosmic.cli.options import (
    ContainerArgument,
    JobArgument,
)
from cosmic.cli.ui import output
from cosmic.client.job import Job, stands_for_sweep
from cosmic.rules.units import format_size


def logs(
    job: JobArgument,
    container: ContainerArgument = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on until the job ends.")
    ] = False,
    tail: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Begin N lines from the end.")
    ] = None,
    timestamps: Annotated[
        bool, typer.Option("--timestamps", "-t", help="Put times before lines, and mark attempts.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help='Lines of {"output": TEXT}.')] = False,
) -> None:
    """Print the output of a job's command, over all its attempts.

    For a sweep, it prints the output of every run, with the run's name before each line.
    """

    def skipped(count: int) -> None:
        output.say(f"cosmicac: {format_size(count)} of older output is past the log's size limit.")

    def log_of(run: Job) -> Iterator[bytes]:
        return router.logs(run, follow, tail, container, skipped, timestamps=timestamps)

    router = connect()
    runs = router.jobs_of(job)
    if stands_for_sweep(job, runs):
        from cosmic.client.streams.sweep_logs import lines_of_runs

        for run, line in lines_of_runs(runs, log_of, side_by_side=follow):
            if as_json:
                record = {"job": run.name, "output": line.decode(errors="replace")}
                print(json.dumps(record), flush=True)
            else:
                write_out([b"%s | %s" % (run.name.encode(), line)])
    elif as_json:
        for text in codecs.iterdecode(log_of(runs[0]), "utf-8", "replace"):
            print(json.dumps({"output": text}), flush=True)
    else:
        write_out(log_of(runs[0]))


def write_out(chunks: Iterable[bytes]) -> None:
    """Write bytes to stdout, unbuffered."""
    for chunk in chunks:
        rest = memoryview(chunk)
        while rest:
            rest = rest[os.write(sys.stdout.fileno(), rest) :]
