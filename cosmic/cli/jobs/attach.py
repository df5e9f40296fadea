"""Keeping `cosmicac run` attached to its job, from the queue until the last attempt ends."""

import json
import signal
from contextlib import suppress
from typing import NoReturn

from cosmic.cli.access.shell import attend
from cosmic.cli.jobs.logs import write_out
from cosmic.cli.jobs.progress import progress_of, show_progress, tell_notices
from cosmic.cli.jobs.wait import exit_code_of
from cosmic.cli.options import RemoteExit
from cosmic.cli.ui import live, output, terminal
from cosmic.cli.ui.terminal import STDERR, STDOUT
from cosmic.client.client import Client
from cosmic.client.job import Job
from cosmic.client.streams.relay import Relay
from cosmic.protocol.errors import Conflict, Disconnected, NotFound, Unavailable
from cosmic.protocol.states import Reason, Status
from cosmic.rules import bashisms

_END_REASON_TIMEOUT_S = 5
_SIGNAL_EXIT_CODES = {128 + number for number in signal.Signals if number != signal.SIGINT}


def attach_to_run(client: Client, job: Job, tty: bool, as_json: bool) -> NoReturn:
    """Stay attached to a job until it ends, and exit with its status."""
    try:
        with terminal.handling(signal.SIGTERM, terminal.exit_for(signal.SIGTERM)):
            sharded = len(job.containers) > 1
            job = _follow_shards(client, job) if sharded else _attach_to_attempts(client, job, tty)
    except (KeyboardInterrupt, BrokenPipeError, RemoteExit) as ending:
        # A closed terminal or a detach leaves the job running. Ctrl-C, SIGTERM or a broken pipe
        # stops it.
        if not isinstance(ending, RemoteExit) or ending.code == 128 + signal.SIGTERM:
            client.request_stop(job)
        raise
    except (Disconnected, Unavailable) as error:
        follow = f"cosmicac jobs logs -f {job.with_login(job.name)}"
        raise Disconnected(f"{error} The job goes on: `{follow}` follows it.") from error
    if as_json:
        # The JSON goes to stderr, because stdout carries the command's output.
        output.say(json.dumps(job))
    if job.message and (
        job.reason != Reason.EXIT_CODE or sharded or job.exit_code in _SIGNAL_EXIT_CODES
    ):
        output.say(f"cosmicac: {job.name}: {job.message}")
    elif advice := bashisms.advice(job.command, job.exit_code):
        output.say(f"cosmicac: {advice}")
    raise RemoteExit(exit_code_of(job))


def _follow_shards(client: Client, job: Job) -> Job:
    _next_attempt_or_end(client, job, 0)
    write_out(client.logs(job, follow=True, build=False))
    return client.wait_for_all(job)[0]


def _attach_to_attempts(client: Client, job: Job, tty: bool) -> Job:
    last_attempt = 0
    while not (job := _next_attempt_or_end(client, job, last_attempt)).ended:
        last_attempt = job.attempt
        # The job's state says how an attempt ended, so a failure to attach to it can be ignored.
        with suppress(Conflict, NotFound):
            if not tty:
                _relay_pipes(client, job)
            elif not attend(
                client,
                job.with_login(job.name),
                lambda terminal_fields: client.open_channel(job, "attach", terminal_fields),
            ):
                raise RemoteExit(0)
    return job


def _next_attempt_or_end(client: Client, job: Job, last_attempt: int) -> Job:
    """Show progress until an attempt after `last_attempt` runs or the job ends. Return the job."""
    last_reported = None
    with live.activity() as activity:
        for current in client.changes(job):
            if current.ended or (
                current.status == Status.RUNNING and current.attempt > last_attempt
            ):
                break
            queued = current.status == Status.QUEUED and not progress_of(current)
            news = current.stalled or (current.message if queued else None)
            if news and (current.stalled, current.reason) != last_reported:
                activity.show(None)
                output.say(f"cosmicac: {current.name}: {news}")
                last_reported = current.stalled, current.reason
            show_progress(activity, current)
    tell_notices(current, job)
    return current


def _relay_pipes(client: Client, job: Job) -> None:
    with (
        Relay(terminal.readable_stdin(), STDOUT, STDERR) as relay,
        terminal.passing_interrupts(relay),
    ):
        try:
            relay.run(client.open_channel(job, "attach", {}))
        except Unavailable:
            # Output has been missed, unless the cause is that the attempt was cut short.
            updates = client.changes(job.id, _END_REASON_TIMEOUT_S)
            if not any(update.reason and update.exit_code is None for update in updates):
                raise
