"""The entry point. It imports only the command that was typed, since imports are most of a
short command's time."""

import os
import sys
from importlib import import_module
from typing import Annotated, Any

import typer

from cosmic import __version__
from cosmic.cli import output
from cosmic.cli.login_flag import with_login_flag
from cosmic.cli.options import TOOL_FAILED, RemoteExit
from cosmic.errors import CosmicError
from cosmic.paths import JOB_KEY

GROUPS = {
    "jobs": "Create, enter, stop and inspect jobs.",
    "gpus": "Show the GPUs, or drain one.",
    "templates": "Ready-made environments, and those that you have saved.",
    "volumes": "Folders of your own that outlast jobs, for data sets and models.",
    "secrets": "Values that only your jobs see.",
    "users": "A shared machine's users, quotas and keys.",
    "disk": "Show disk use, or free some.",
    "daemon": "The daemon, which otherwise starts by itself.",
}
COMMANDS = {
    "jobs init": "wizard.init",
    "jobs create": "lifecycle.create",
    "jobs list": "listing.list_jobs",
    "jobs show": "show.show",
    "jobs shell": "shell.shell",
    "jobs exec": "shell.exec_command",
    "jobs logs": "batch.logs",
    "jobs wait": "batch.wait",
    "jobs results": "batch.results",
    "jobs metrics": "metrics.metrics",
    "jobs stats": "stats.stats",
    "jobs compare": "compare.compare",
    "jobs rerun": "run.rerun",
    "jobs cp": "transfer.copy",
    "jobs sync": "sync.sync",
    "jobs forward": "transfer.forward",
    "jobs open": "editors.open_editor",
    "jobs ssh-config": "ssh.ssh_config",
    "jobs ssh-proxy": "ssh.ssh_proxy",
    "jobs stop": "lifecycle.stop",
    "jobs start": "lifecycle.start",
    "jobs delete": "deletion.delete",
    "jobs save": "templates.save",
    "jobs export": "exports.export_job",
    "jobs import": "exports.import_job",
    "jobs move": "exports.move",
    "jobs priority": "admin.priority",
    "jobs schema": "machine.schema",
    "run": "run.submit",
    "batch": "run.submit",
    "backup": "exports.backup",
    "pools": "machine.pools",
    "templates list": "templates.list_templates",
    "templates delete": "templates.delete",
    "volumes list": "volumes.list_volumes",
    "volumes create": "volumes.create",
    "volumes cp": "volumes.copy",
    "volumes ls": "volumes.list_files",
    "volumes rm": "volumes.remove",
    "volumes share": "volumes.share",
    "volumes delete": "volumes.delete",
    "gpus list": "machine.gpus",
    "gpus drain": "admin.drain",
    "gpus resume": "admin.resume",
    "usage": "accounting.usage",
    "disk list": "accounting.disk",
    "disk prune": "accounting.prune",
    "secrets list": "secrets.list_secrets",
    "secrets set": "secrets.set_secret",
    "secrets delete": "secrets.delete_secret",
    "users list": "admin.list_users",
    "users add": "admin.add_user",
    "users set": "admin.set_user",
    "users key": "admin.add_key",
    "users revoke": "admin.revoke",
    "users remove": "admin.remove_user",
    "login": "login.login",
    "logout": "login.logout",
    "web": "web.web",
    "doctor": "doctor.doctor",
    "daemon serve": "daemon.serve",
    "daemon install": "daemon.install",
    "daemon status": "daemon.status",
    "daemon stop": "daemon.stop",
    "ssh-bridge": "login.ssh_bridge",
}
SUMMARIES = {
    "run": "Run a command as a batch job, and stay attached to it.",
    "batch": "Queue a command as a batch job, and print its id.",
}
FOR_THIS_MACHINE = {"login", "logout", "daemon serve", "daemon install", "ssh-bridge"}
LISTING_BY_DEFAULT = {"gpus", "templates", "volumes", "secrets", "users", "disk"}
# These exit with the remote status, so their own failures need a code that is rarely one.
RELAYING = {"jobs shell", "jobs exec", "jobs wait", "run"}


def _print_version(asked: bool) -> None:
    if asked:
        print(f"cosmicac {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """GPU container jobs on machines you own. Begin with `cosmicac jobs init`."""


def build_app(only: str | None = None) -> typer.Typer:
    settings: dict[str, Any] = {"no_args_is_help": True, "rich_markup_mode": None}
    by_task = None
    if only is None:
        from cosmic.cli.tasks import GroupedByTask

        by_task = GroupedByTask
    app = typer.Typer(
        cls=by_task,
        epilog="`cosmicac jobs --help` describes the jobs commands, and every command has --help.",
        add_completion=only is None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
        **settings,
    )
    app.callback()(_root)
    groups = {"": app}
    for words in [only] if only else COMMANDS:
        group, _, name = words.rpartition(" ")
        if group not in groups:
            listing = by_task if group == "jobs" else None
            groups[group] = typer.Typer(cls=listing, help=GROUPS[group], **settings)
            app.add_typer(groups[group], name=group)
        module, _, function = COMMANDS[words].partition(".")
        command = getattr(import_module(f"cosmic.cli.{module}"), function)
        # What follows the first word of a remote command is that command's.
        parsing = {
            "allow_interspersed_args": words not in ("run", "batch"),
            "ignore_unknown_options": words == "jobs exec",
        }
        summary = SUMMARIES.get(words) or command.__doc__.splitlines()[0]
        hidden = words in ("jobs ssh-proxy", "ssh-bridge")
        command = command if words in FOR_THIS_MACHINE else with_login_flag(command, words)
        groups[group].command(name, context_settings=parsing, short_help=summary, hidden=hidden)(
            command
        )
    return app


def _take_leading_login() -> list[str]:
    """`cosmicac --on box jobs list` is `cosmicac jobs list --on box`."""
    first = "".join(sys.argv[1:2])
    flag = sys.argv[1 : 3 if first == "--on" else 2 if first.startswith("--on=") else 1]
    del sys.argv[1 : 1 + len(flag)]
    return flag


def main() -> None:
    login = _take_leading_login()
    group, following = [*sys.argv[1:3], "", ""][:2]
    if (
        group in LISTING_BY_DEFAULT
        and following[:1] in ("", "-")
        and following not in ("-h", "--help")
    ):
        sys.argv.insert(2, "list")
    typed = next(
        (each for n in (2, 1) if (each := " ".join(sys.argv[1 : n + 1])) in COMMANDS), None
    )
    if typed:
        sys.argv[(after := 1 + len(typed.split())) : after] = login
    relaying = typed in RELAYING
    try:
        try:
            if group == "daemon" and JOB_KEY.exists():
                raise CosmicError("A job cannot manage the daemon. Run it outside.")
            build_app(typed)(prog_name="cosmicac")
        finally:
            sys.stdout.flush()
    except RemoteExit as ended:
        sys.exit(ended.code)
    except SystemExit as ended:
        sys.exit(TOOL_FAILED if relaying and ended.code in (1, 2) else ended.code)
    except BrokenPipeError:
        os._exit(141)
    except (CosmicError, OSError) as error:
        path = getattr(error, "filename", None)
        output.error(
            f"{path}: {error.strerror}." if isinstance(error, OSError) and path else str(error)
        )
        sys.exit(TOOL_FAILED if relaying else 1)
