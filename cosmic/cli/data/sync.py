"""`jobs sync`, and the messages that follow any upload."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cosmic.cli.login_flag import connect
from cosmic.cli.options import AsJson, JobArgument
from cosmic.cli.ui import live, output
from cosmic.protocol.errors import CosmicError
from cosmic.rules.units import format_size

if TYPE_CHECKING:
    from cosmic.client.files.uploads import Uploaded
    from cosmic.protocol.records import Synced

_MOST_NAMED = 10


def _count(number: int) -> str:
    return f"{number:,} file" if number == 1 else f"{number:,} files"


def _list_names(names: Collection[str], most: int = _MOST_NAMED) -> str:
    shown = ", ".join(list(names)[:most]).replace("\n", "\\n")
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def _warn(
    secrets: list[str], ignore_file: str, links: Mapping[str, str], others: list[str]
) -> None:
    if secrets:
        output.say(
            f"warning: these were sent, and may hold secrets: {_list_names(secrets, 30)}. "
            f"Name them in {ignore_file} to keep them here."
        )
    if links:
        output.say(
            "warning: these links lead to what was not sent: "
            f"{_list_names([f'{name} -> {target}' for name, target in links.items()])}. "
            "Mount or copy what the job needs of it."
        )
    for warning in others:
        output.say(f"warning: {warning}")


def _tell_withheld(names: Collection[str]) -> None:
    """Say which files were not uploaded because they may hold secrets."""
    if names:
        output.say(
            f"cosmicac: these stay here, as they may hold secrets: {_list_names(names, 30)}. Pass "
            "variables with --env-file FILE. To send a file, put !NAME in .cosmicignore."
        )


def tell_upload(sent: Uploaded) -> None:
    news = f"{format_size(sent.new_bytes)} new" if sent.new_bytes else "nothing new"
    what = _count(sent.files) + (f" to build {sent.built_from}" if sent.built_from else "")
    output.say(f"cosmicac: sent {what} ({format_size(sent.bytes)}, {news}).")
    _tell_withheld(sent.withheld)
    _warn(sent.secrets, sent.ignore_file, sent.stray_links, sent.warnings)


def _tell_sync(job: str, synced: Synced) -> None:
    for verb, names in (("Sent", synced["written"]), ("Removed", synced["removed"])):
        if names:
            output.say(f"{verb} {_list_names(names)}.")
    if conflicts := synced["conflicts"]:
        output.say(
            f"Changed both here and in {job}, so left as they are there: {_list_names(conflicts)}. "
            "`cosmicac jobs cp` fetches the job's. --force replaces a file; remove a folder there."
        )
    elif not (synced["written"] or synced["removed"]):
        output.say(f"{job} has all of your changes.")
    _tell_withheld(synced["withheld"])
    _warn(synced["secrets"], ".cosmicignore", synced["stray_links"], synced["warnings"])


def sync(
    job: JobArgument,
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="This one by default.")] = Path(),
    watch: Annotated[
        bool, typer.Option("--watch", "-w", help="Go on, and send each edit as it is saved.")
    ] = False,
    force: Annotated[
        bool,
        typer.Option("--force", help="Replace files changed on both sides; take any folder."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Send what changed in a folder to a job's /workspace.

    It removes only what an earlier sync or upload sent, and leaves what the job made or changed.
    """
    reported: set[type[CosmicError]] = set()

    def tell_pause(obstacle: CosmicError) -> None:
        if type(obstacle) not in reported:
            output.say(f"{obstacle}\nYour edits wait until then.")
        reported.add(type(obstacle))

    with live.progress_bar() as progress:
        rounds = connect().sync_watch(job, folder, force, progress, tell_pause)
        first = next(rounds)
    _tell_sync(job, first)
    if as_json:
        print(json.dumps(first, indent=None if watch else 2), flush=True)
    if not watch:
        raise typer.Exit(1 if first["conflicts"] else 0)
    output.say("Watching for changes. Ctrl-C ends it.")
    try:
        for synced in rounds:
            reported.clear()
            _tell_sync(job, synced)
            if as_json:
                print(json.dumps(synced), flush=True)
    except KeyboardInterrupt:
        raise typer.Exit from None
