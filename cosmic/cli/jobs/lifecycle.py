"""`jobs create`, `start` and `stop`."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cosmic.cli.data.sync import tell_upload
from cosmic.cli.login_flag import connect, destination
from cosmic.cli.options import AsJson, Cpus, Gpu, GpuMemory, JobArguments, Memory, Why, given
from cosmic.cli.ui import live, output, words
from cosmic.client.client import Client
from cosmic.client.job import Job, stands_for_sweep
from cosmic.client.project.config_file import DEFAULT_FILE, mounts_workspace, read_config
from cosmic.client.project.local_fields import asks_for_upload
from cosmic.protocol.errors import CosmicError, Forbidden, Invalid
from cosmic.protocol.states import JobType, Reason, Status

if TYPE_CHECKING:
    from cosmic.client.files.uploads import Uploaded

NoWait = Annotated[bool, typer.Option("--no-wait", help="Return as soon as it is recorded.")]
Force = Annotated[bool, typer.Option("--force", help="Kill it now, whatever its grace.")]
NoUpload = Annotated[bool, typer.Option("--no-upload", help="Start with an empty /workspace.")]


def create(
    file: Annotated[
        Path, typer.Option("--file", "-f", metavar="FILE", help="The config.")
    ] = DEFAULT_FILE,
    no_wait: NoWait = False,
    upload: Annotated[
        bool, typer.Option("--upload", help="Start with this folder as /workspace.")
    ] = False,
    no_upload: NoUpload = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print what the back end would be asked.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Create a job from job.config.json. Returns once it runs or has to queue."""
    if upload and no_upload:
        raise typer.BadParameter("give --upload or --no-upload, and not both.")
    client, config = connect(to_chosen=False), read_config(file) | destination()
    if upload:
        config["upload"] = True
    try:
        if dry_run:
            print_plan(client.plan(config), as_json)
            return
        batch = str(config.get("type")).strip().upper() == JobType.BATCH
        job = create_from(client, config, by_default=batch, no_upload=no_upload, wait=not no_wait)
    except (Invalid, Forbidden) as error:
        raise type(error)(f"{file}: {error}") from error
    if job.sweep:
        report_sweep(client, job, as_json)
        if job.reason == Reason.SNAPSHOT:
            raise CosmicError(f"{job.name} failed. {job.message}")
    else:
        _report_start(client, job, no_wait, as_json)


def report_sweep(client: Client, first: Job, as_json: bool) -> None:
    name = str(first.sweep)
    parts = first.sweep_parts()
    if as_json:
        output.print_json([job for part in parts for job in client.jobs_of(part)])
    else:
        print(name)
    sweeps = (e for part in parts for e in client.locate(part)[0].sweeps() if e["name"] == name)
    count = sum(n for each in sweeps for n in each["counts"].values())
    typed = parts[0] if len(parts) == 1 and first.login != client.login else name
    output.say(f"{name} has {words.counted(count, 'run')}. See: cosmicac jobs compare {typed}")


def print_plan(plan: dict[str, Any], as_json: bool) -> None:
    if "script" in plan and not as_json:
        print(plan["script"], end="")
        return
    output.print_json(plan)


def create_from(
    client: Client,
    config: dict[str, Any],
    by_default: bool,
    no_upload: bool,
    attached: bool = False,
    wait: bool = True,
) -> Job:
    """`by_default` is whether this folder is sent where the config says nothing of it."""
    has_workspace = config.get("from") or mounts_workspace(config)
    if no_upload:
        config = config | {"upload": False} if asks_for_upload(config) else config
    elif asks_for_upload(config) and mounts_workspace(config):
        raise Invalid("A mount at /workspace would hide the upload. Leave one of them out.")
    implied = by_default and not (no_upload or has_workspace) and config.get("upload") is not False
    sent: list[Uploaded] = []
    with live.progress_bar() as progress:
        folder = Path() if implied else None
        job = client.create(config, folder, progress, attached, sent.append, wait=False)
    for each in sent:
        tell_upload(each)
    if job.shares_workspace and "workspace" not in config:
        output.say(
            "cosmicac: /workspace is live, and shared with the job that this runs from. "
            "`--workspace copy` gives it its own, and `--workspace upload` sends this folder."
        )
    name = job.sweep or job.name
    if (wanted := config.get("name")) is not None and str(wanted).strip() != name:
        output.say(f"You have a job named {wanted}, so this one is {name}.")
    tell_renaming(job)
    tell_notices(job)
    return once_captured(client, job) if wait else job


def tell_renaming(job: Job) -> None:
    if renamed := job.get("renamed"):
        output.say(f"The earlier {job.sweep or job.name} is now {', '.join(renamed[:5])}.")


def once_captured(client: Client, job: Job) -> Job:
    """Wait for a new job's snapshot, showing its progress. Ctrl-C stops the job."""
    try:
        with live.activity() as activity:
            captured = client.wait_until_captured(job, lambda now: show_progress(activity, now))
    except KeyboardInterrupt:
        for part in job.sweep_parts() if job.sweep else [job.with_login(job.id)]:
            client.stop(part, wait=False)
        output.say(f"{job.sweep or job.name} is stopped.")
        raise
    tell_notices(captured, job)
    return captured


def tell_notices(job: Job, told: Job | None = None) -> None:
    for notice in job.notices:
        if not (told and notice in told.notices):
            output.say(f"warning: {notice}")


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
        _report_start(client, started[0], no_wait, as_json)
        return
    if as_json:
        output.print_json(started)
    waiting = (job.message for job in started if job.reason == Reason.DEPENDENCY)
    output.say(f"Queued {words.counted(len(started), 'job')} again. {next(waiting, '')}".strip())


@contextmanager
def if_interrupted(notice: str) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        output.say(notice)
        raise


def _report_start(client: Client, job: Job, no_wait: bool, as_json: bool) -> None:
    if not no_wait:
        name = job.with_login(job.name)
        going_on = f"{job.name} goes on starting. `cosmicac jobs stop {name}` stops it."
        with if_interrupted(going_on), live.activity() as activity:
            told, job = job, client.wait_until_placed(job, lambda now: show_progress(activity, now))
        tell_notices(job, told)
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
    preparing = job.reason in (Reason.SAVING, Reason.SNAPSHOT, Reason.IMAGE_BUILD)
    under_way = job.status == Status.STARTING or (preparing and not job.ended)
    return job.message if under_way else None


def show_progress(activity: live.Activity, job: Job) -> None:
    if transfer := job.transfer:
        activity.show(progress_of(job), transfer["done_bytes"], transfer["total_bytes"])
    else:
        activity.show(progress_of(job))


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
