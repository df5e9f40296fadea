"""`jobs list`."""

import sys
import time
from collections.abc import Callable
from typing import Annotated

import typer

from cosmic.cli import output, words
from cosmic.cli.options import AsJson
from cosmic.client.client import Client
from cosmic.client.job import Job


def _table(jobs: list[Job]) -> str:
    rows = [
        [
            job.id,
            container["id"],
            words.gpu(job),
            words.status(job),
            words.age(job.created_at),
            job.name,
        ]
        for job in jobs
        for container in job.containers
    ]
    return output.table(["JOB ID", "CONTAINER ID", "GPU", "STATUS", "AGE", "NAME"], rows)


def list_jobs(
    everything: Annotated[
        bool, typer.Option("--all", "-a", help="All finished batch jobs, not the latest 50.")
    ] = False,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep the list current.")] = False,
    as_json: AsJson = False,
) -> None:
    """List your jobs."""
    client = Client()
    show = output.print_json if as_json else lambda jobs: print(_table(jobs))
    if watch:
        _watch(lambda: client.list_jobs(everything), show, redraw=not as_json)
    show(jobs := client.list_jobs(everything))
    if not jobs and not as_json:
        output.say("No jobs yet. `cosmicac jobs init`, then `cosmicac jobs create`, starts one.")
    if stalled := next((job.stalled for job in jobs if job.stalled), None):
        output.say(f"These states may be out of date. {stalled}")


def _watch(fetch: Callable[[], list[Job]], show: Callable[[list[Job]], None], redraw: bool) -> None:
    redraw, shown = redraw and output.is_terminal(sys.stdout), None
    while True:
        jobs = fetch()
        if redraw:
            print("\x1b[H\x1b[J", end="")
        if redraw or jobs != shown:
            show(shown := jobs)
            sys.stdout.flush()
        time.sleep(1)
