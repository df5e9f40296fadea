"""Staying with a `run` through its queue, its attempts and its end."""

import json
import signal
from contextlib import suppress
from typing import NoReturn

from cosmic.cli.jobs.logs import write_out
from cosmic.cli.jobs.progress import progress_of, show_progress, tell_notices
from cosmic.cli.jobs.shell import attend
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

_CUT_SHORT_S = 5
_CRASHES = {128 + each for each in signal.Signals if each != signal.SIGINT}


def attend_run(client: Client, job: Job, tty: bool, as_json: bool) -> NoReturn:
    try:
        with terminal.handling(signal.SIGTERM, terminal.exit_for(signal.SIGTERM)):
            sharded = len(job.containers) > 1
            job = _follow_shards(client, job) if sharded else _attend_attempts(client, job, tty)
    except (KeyboardInterrupt, BrokenPipeError, RemoteExit) as ending:
        # A closed terminal or a detach leaves the job running. Being told to end does not.
        if not isinstance(ending, RemoteExit) or ending.code == 128 + signal.SIGTERM:
            client.stop(job, wait=False)
        raise
    except (Disconnected, Unavailable) as error:
        follow = f"cosmicac jobs logs -f {job.with_login(job.name)}"
        raise Disconnected(f"{error} The job goes on: `{follow}` follows it.") from error
    if as_json:
        # stdout is the command's.
        output.say(json.dumps(job))
    if job.message and (job.reason != Reason.EXIT_CODE or sharded or job.exit_code in _CRASHES):
        output.say(f"cosmicac: {job.name}: {job.message}")
    elif advice := bashisms.advice(job.command, job.exit_code):
        output.say(f"cosmicac: {advice}")
    raise RemoteExit(exit_code_of(job))


def _follow_shards(client: Client, job: Job) -> Job:
    _next_attempt_or_end(client, job, 0)
    write_out(client.logs(job, follow=True, build=False))
    return client.wait(job)


def _attend_attempts(client: Client, job: Job, tty: bool) -> Job:
    attended = 0
    while not (job := _next_attempt_or_end(client, job, attended)).ended:
        attended = job.attempt
        # How an attempt ended is for the job's state to say, whatever became of its streams.
        with suppress(Conflict, NotFound):
            if not tty:
                _relay_pipes(client, job)
            elif not attend(
                client,
                job.with_login(job.name),
                lambda ours: client.open_channel(job, "attach", ours),
            ):
                raise RemoteExit(0)
    return job


def _next_attempt_or_end(client: Client, job: Job, attended: int) -> Job:
    told = None
    with live.activity() as activity:
        for now in client.changes(job):
            if now.ended or (now.status == Status.RUNNING and now.attempt > attended):
                break
            queued = now.status == Status.QUEUED and not progress_of(now)
            news = now.stalled or (now.message if queued else None)
            if news and (now.stalled, now.reason) != told:
                activity.show(None)
                output.say(f"cosmicac: {now.name}: {news}")
                told = now.stalled, now.reason
            show_progress(activity, now)
    tell_notices(now, job)
    return now


def _relay_pipes(client: Client, job: Job) -> None:
    with (
        Relay(terminal.readable_stdin(), STDOUT, STDERR) as relay,
        terminal.passing_interrupts(relay),
    ):
        try:
            relay.run(client.open_channel(job, "attach", {}))
        except Unavailable:
            # Output has been missed, unless the cause is that the attempt was cut short.
            later = client.changes(job.id, _CUT_SHORT_S)
            if not any(each.reason and each.exit_code is None for each in later):
                raise
