"""The entry point.

Only the command that was typed is imported, since imports take most of a short command's time.
"""

import os
import sys
from importlib import import_module
from typing import Annotated, Any

import typer

from cosmic import __version__
from cosmic.cli.login_flag import with_login_flag
from cosmic.cli.options import TOOL_FAILED, RemoteExit
from cosmic.cli.ui import output
from cosmic.paths import JOB_KEY
from cosmic.protocol.errors import CosmicError

GROUPS = {
    "jobs": "Create, enter, stop and inspect jobs.",
    "gpus": "Show the GPUs, or drain one.",
    "templates": "Ready-made environments, and those that you have saved.",
    "volumes": "Folders of your own that outlast jobs, for data sets and models.",
    "secrets": "Values that only your jobs see.",
    "notify": "Messages when your jobs start and end.",
    "users": "A shared machine's users, quotas and keys.",
    "disk": "Show disk use, or free some.",
    "daemon": "The daemon, which otherwise starts by itself.",
}
COMMANDS = {
    "jobs init": "jobs.wizard.init",
    "jobs create": "jobs.create.create",
    "jobs list": "jobs.listing.list_jobs",
    "jobs show": "jobs.show.show",
    "jobs shell": "access.shell.shell",
    "jobs exec": "access.shell.exec_command",
    "jobs logs": "jobs.logs.logs",
    "jobs wait": "jobs.wait.wait",
    "jobs results": "jobs.results.results",
    "jobs metrics": "metrics.curves.metrics",
    "jobs stats": "metrics.stats.stats",
    "jobs compare": "metrics.compare.compare",
    "jobs rerun": "jobs.run.rerun",
    "jobs cp": "data.copying.copy_job_files",
    "jobs sync": "data.sync.sync",
    "jobs forward": "access.forward.forward",
    "jobs open": "access.editors.open_editor",
    "jobs ssh-config": "access.ssh.ssh_config",
    "jobs ssh-proxy": "access.ssh.ssh_proxy",
    "jobs stop": "jobs.lifecycle.stop",
    "jobs start": "jobs.lifecycle.start",
    "jobs delete": "jobs.deletion.delete",
    "jobs save": "jobs.templates.save",
    "jobs export": "data.exports.export_job",
    "jobs import": "data.exports.import_job",
    "jobs move": "data.exports.move",
    "jobs priority": "admin.users.priority",
    "jobs schema": "machines.gpus.schema",
    "run": "jobs.run.submit",
    "batch": "jobs.run.submit",
    "serve": "jobs.serve.serve",
    "jobs token": "jobs.serve.token",
    "backup": "data.backups.backup",
    "restore": "data.backups.restore",
    "pools": "machines.gpus.pools",
    "templates list": "jobs.templates.list_templates",
    "templates delete": "jobs.templates.delete",
    "volumes list": "data.volumes.list_volumes",
    "volumes create": "data.volumes.create",
    "volumes cp": "data.copying.copy_volume_files",
    "volumes ls": "data.volumes.list_files",
    "volumes rm": "data.volumes.remove",
    "volumes share": "data.volumes.share",
    "volumes delete": "data.volumes.delete",
    "gpus list": "machines.gpus.gpus",
    "gpus drain": "admin.users.drain",
    "gpus resume": "admin.users.resume",
    "usage": "admin.accounting.usage",
    "disk list": "admin.accounting.disk",
    "disk prune": "admin.accounting.prune",
    "secrets list": "data.secrets.list_secrets",
    "secrets set": "data.secrets.set_secret",
    "secrets delete": "data.secrets.delete_secret",
    "notify list": "machines.notify.list_receivers",
    "notify add": "machines.notify.add",
    "notify test": "machines.notify.test",
    "notify remove": "machines.notify.remove",
    "users list": "admin.users.list_users",
    "users add": "admin.users.add_user",
    "users set": "admin.users.set_user",
    "users key": "admin.users.add_key",
    "users revoke": "admin.users.revoke",
    "users remove": "admin.users.remove_user",
    "login": "machines.login.login",
    "logout": "machines.login.logout",
    "web": "machines.web.web",
    "doctor": "machines.doctor.doctor",
    "daemon serve": "machines.daemon.serve",
    "daemon install": "machines.daemon.install",
    "daemon status": "machines.daemon.status",
    "daemon stop": "machines.daemon.stop",
    "ssh-bridge": "machines.login.ssh_bridge",
}
SUMMARIES = {
    "run": "Run a command as a batch job, and stay attached to it.",
    "batch": "Queue a command as a batch job, and print its id.",
}
FOR_THIS_MACHINE = {"login", "logout", "daemon serve", "daemon install", "ssh-bridge"}
"""Commands that always act on this machine, and so take no `--on`."""
LISTING_BY_DEFAULT = {"gpus", "templates", "volumes", "secrets", "notify", "users", "disk"}
"""Groups that run their `list` command when none is named."""
# These commands exit with a remote command's status, so their own failures use TOOL_FAILED.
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
    """Build the typer app, with every command or with just the one named by `only`."""
    settings: dict[str, Any] = {"no_args_is_help": True, "rich_markup_mode": None}
    by_task = None
    if only is None:
        from cosmic.cli.help_groups import GroupedByTask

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
        module, _, function = COMMANDS[words].rpartition(".")
        command = getattr(import_module(f"cosmic.cli.{module}"), function)
        # Flags after the first word of a remote command belong to that command, not to us.
        parsing = {
            "allow_interspersed_args": words not in ("run", "batch", "serve"),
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
    """Remove a leading `--on LOGIN` from sys.argv, and return it.

    The caller puts it back after the command, so that `cosmicac --on box jobs list` means `cosmicac
    jobs list --on box`.
    """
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
    command = next(
        (words for n in (2, 1) if (words := " ".join(sys.argv[1 : n + 1])) in COMMANDS), None
    )
    if command:
        sys.argv[(after := 1 + len(command.split())) : after] = login
    relaying = command in RELAYING
    try:
        try:
            if group == "daemon" and JOB_KEY.exists():
                raise CosmicError("A job cannot manage the daemon. Run it outside.")
            if not command and group not in GROUPS and f"jobs {group}" in COMMANDS:
                output.error(f"There is no `cosmicac {group}`. Use `cosmicac jobs {group}`.")
                sys.exit(2)
            build_app(command)(prog_name="cosmicac")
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
