"""Telling the user how a job's start is going."""

from collections.abc import Iterator
from contextlib import contextmanager

from cosmic.cli.ui import live, output
from cosmic.client.job import Job
from cosmic.client.router import Router
from cosmic.protocol.errors import CosmicError
from cosmic.protocol.states import JobType, Reason, Status


@contextmanager
def if_interrupted(notice: str) -> Iterator[None]:
    """Print `notice` if Ctrl-C interrupts the block."""
    try:
        yield
    except KeyboardInterrupt:
        output.say(notice)
        raise


def tell_notices(job: Job, earlier: Job | None = None) -> None:
    """Print a job's warnings, except any already shown for an `earlier` state of it."""
    for notice in job.notices:
        if not (earlier and notice in earlier.notices):
            output.say(f"warning: {notice}")


def report_start(router: Router, job: Job, no_wait: bool, as_json: bool) -> None:
    """Wait until a job runs or has to queue, unless `no_wait`. Print its id and its status."""
    if not no_wait:
        name = job.with_login(job.name)
        interrupt_notice = f"{job.name} goes on starting. `cosmicac jobs stop {name}` stops it."
        with if_interrupted(interrupt_notice), live.activity() as activity:
            earlier, job = (
                job,
                router.wait_until_placed(job, lambda current: show_progress(activity, current)),
            )
        tell_notices(job, earlier)
    if as_json:
        output.print_json(job)
    else:
        print(job.id, flush=True)
    if job.status == Status.FAILED:
        raise CosmicError(f"{job.name} failed. {job.message}")
    place = f", at position {job.position}" if job.position else ""
    output.say(f"{job.name} is {job.status.lower()}{place}. {job.message or ''}".strip())
    if job.status == Status.RUNNING:
        shell = (
            f"Open a shell: cosmicac jobs shell {job.with_login(job.id)} {job.containers[0]['id']}"
        )
        logs = f"Follow it: cosmicac jobs logs -f {job.with_login(job.name)}"
        output.say(logs if job.type == JobType.BATCH else shell)


def progress_of(job: Job) -> str | None:
    """Return the job's message while it is starting or being prepared, or else None."""
    preparing = job.reason in (Reason.SAVING, Reason.SNAPSHOT, Reason.IMAGE_BUILD)
    under_way = job.status == Status.STARTING or (preparing and not job.ended)
    return job.message if under_way else None


def show_progress(activity: live.Activity, job: Job) -> None:
    if transfer := job.transfer:
        activity.show(progress_of(job), transfer["done_bytes"], transfer["total_bytes"])
    else:
        activity.show(progress_of(job))
