"""`jobs shell` and `jobs exec`."""

import os
import sys
from collections.abc import Callable
from typing import Annotated, Any, NoReturn

import typer

from cosmic.cli.login_flag import connect
from cosmic.cli.options import ContainerArgument, JobArgument, may_be_script
from cosmic.cli.ui import output, terminal
from cosmic.cli.ui.terminal import STDERR, STDIN, STDOUT
from cosmic.client.client import Client
from cosmic.client.job import JobReference
from cosmic.client.streams.relay import Exit, Relay
from cosmic.client.streams.shell import DETACH_HELP, Detached, ShellView, TerminalRelay
from cosmic.client.transport.channel import Channel
from cosmic.protocol.errors import CosmicError

_FILE_OR_SCRIPT = '[ ! -e "$1" ] || exec "$1"; exec /bin/sh -c "$1"'


def shell(
    job: JobArgument,
    container: ContainerArgument = None,
    new: Annotated[
        bool, typer.Option("--new", help="Open another, even if one is detached.")
    ] = False,
    attach: Annotated[
        int | None, typer.Option(metavar="N", help="Join shell N, as `jobs show` lists it.")
    ] = None,
    kill: Annotated[
        int | None, typer.Option(metavar="N", help="End shell N and what runs in it.")
    ] = None,
) -> None:
    """Open a shell in a job, or return to a detached one. Ctrl-^ then d detaches."""
    if new + (attach is not None) + (kill is not None) > 1:
        raise typer.BadParameter("give only one of --new, --attach and --kill.")
    client, target = connect().locate(job, changing=True)
    if kill is not None:
        client.kill_shell(target, kill)
        output.say(f"Shell {kill} has ended.")
        return
    if not os.isatty(STDIN):
        if attach is not None:
            raise typer.BadParameter("--attach needs a terminal.")
        _relay(client, target, {"container": container}, tty=False)
    request = {"container": container, "number": attach, "new": new}
    if ended := attend(
        client,
        client.with_login(target),
        lambda terminal_fields: client.open_channel(target, "shell", request | terminal_fields),
        container,
    ):
        terminal.exit_as(ended)


def attend(
    client: Client,
    job: str,
    open_first: Callable[[dict[str, Any]], Channel],
    container: str | None = None,
) -> Exit | None:
    """Connect this terminal to a job's shell. Return its exit, or None if the user detaches."""
    with ShellView(STDIN, STDOUT, terminal.say_while_raw) as view:
        screen = terminal.screen()
        channel = open_first({"client": view.client, "screen": screen})
        number, job_id = channel.opened["number"], channel.opened["job"]
        if not channel.opened["new"]:
            output.say(f"Back in shell {number}. {DETACH_HELP} detaches; --new opens another.")
        for ended in channel.opened["unseen"]:
            output.say(f"Shell {ended} has ended. `--attach {ended}` shows its last output.")

        def reopen(resume: dict[str, Any]) -> Channel:
            return client.open_channel(job_id, "shell", {**resume, "screen": terminal.screen()})

        try:
            with terminal.raw(view, screen):
                return view.attend(channel, reopen)
        except Detached:
            back = f"cosmicac jobs shell {job}" + (f" {container}" if container else "")
            output.say(f"\nShell {number} goes on. `{back}` returns to it.")
            return None
        except CosmicError:
            output.say("")  # The error must not share a line with the prompt.
            raise


def exec_command(
    job: JobArgument,
    words: Annotated[list[str] | None, typer.Argument(metavar="[CONTAINER] -- COMMAND")] = None,
    tty: Annotated[bool, typer.Option("--tty", "-t", help="Give the command a terminal.")] = False,
) -> None:
    """Run a command in a running job. It ends if this command does."""
    # The parser drops the `--`, which is all that separates the container from the command.
    command = sys.argv[sys.argv.index("--") + 1 :] if "--" in sys.argv else []
    before = (words or [])[: len(words or []) - len(command)]
    if not command or len(before) > 1 or len(words or []) < len(command):
        raise typer.BadParameter("put -- before the command: cosmicac jobs exec JOB -- nvidia-smi")
    if may_be_script(command):
        command = ["/bin/sh", "-c", _FILE_OR_SCRIPT, "sh", *command]
    client, target = connect().locate(job, changing=True)
    _relay(client, target, {"container": next(iter(before), None), "command": command}, tty)


def _relay(client: Client, job: JobReference, request: dict[str, Any], tty: bool) -> NoReturn:
    """Run a command in a job, connected to our streams, and exit with its status."""
    if tty:
        screen = terminal.screen()
        channel = client.open_channel(job, "exec", {**request, "screen": screen})
        with TerminalRelay(STDIN, STDOUT) as relay, terminal.raw(relay, screen):
            ended = relay.run(channel)
    else:
        with (
            Relay(terminal.readable_stdin(), STDOUT, STDERR) as piped,
            terminal.passing_interrupts(piped),
        ):
            ended = piped.run(client.open_channel(job, "exec", request))
    terminal.exit_as(ended)
