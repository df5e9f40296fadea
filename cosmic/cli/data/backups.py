"""`backup` and `restore`."""

import getpass
import sys
from collections import Counter
from typing import Annotated

import typer

from cosmic.cli.login_flag import connect
from cosmic.cli.options import AsJson, complete_job
from cosmic.cli.ui import live, output
from cosmic.protocol.errors import CosmicError, Invalid
from cosmic.protocol.records import BackupOutcome
from cosmic.rules.units import format_size

Folder = Annotated[
    str, typer.Argument(metavar="FOLDER|URL", help="A folder, or a URL such as s3://bucket/path.")
]
Jobs = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[JOB]...", help="Only these jobs or sweeps.", autocompletion=complete_job
    ),
]
_MAX_PASSPHRASE_BYTES = 4096


def _read_passphrase(twice: bool) -> str:
    if output.is_terminal(sys.stdin):
        passphrase = getpass.getpass("Passphrase: ")
        if twice and getpass.getpass("The same again: ") != passphrase:
            raise Invalid("The two passphrases differ. Nothing was done.")
    else:
        line = sys.stdin.buffer.readline(_MAX_PASSPHRASE_BYTES)
        passphrase = line.decode("utf-8-sig", "backslashreplace").rstrip("\r\n")
    if not passphrase:
        raise Invalid("The passphrase is empty. Type one, or give it as the first line of stdin.")
    return passphrase


def backup(
    folder: Folder,
    jobs: Jobs = None,
    passphrase: Annotated[
        bool,
        typer.Option(
            "--passphrase", help="Add secrets and keys, encrypted. It asks, or reads stdin."
        ),
    ] = False,
    verify: Annotated[
        bool, typer.Option("--verify", help="Afterwards, read it all back and check it.")
    ] = False,
    keep: Annotated[
        int, typer.Option(min=1, max=10_000, metavar="N", help="How many backups the folder keeps.")
    ] = 3,
    as_json: AsJson = False,
) -> None:
    """Back up your jobs, running ones too, and your volumes and templates.

    Run again, it sends only what has changed. The daemon's own user backs up every user's.
    """
    router, phrase = connect(), _read_passphrase(twice=True) if passphrase else None
    with live.transfer("The backup was cut off. The last one is whole. Run it again.") as progress:
        outcomes = router.backup(
            folder, jobs or (), progress, passphrase=phrase, verify=verify, keep=keep
        )
    sent = format_size(sum(outcome["bytes"] for outcome in outcomes))
    checked = ", and all of it was read back" if verify else ""
    _report(outcomes, as_json, f"{sent} had to be sent{checked}.", "Not wholly backed up")


def restore(
    folder: Folder,
    jobs: Jobs = None,
    passphrase: Annotated[
        bool,
        typer.Option("--passphrase", help="Open its secrets and keys. It asks, or reads stdin."),
    ] = False,
    no_secrets: Annotated[
        bool, typer.Option("--no-secrets", help="Leave its secrets and keys out.")
    ] = False,
    verify: Annotated[
        bool,
        typer.Option("--verify", help="Restore nothing: only read it all, check it and list it."),
    ] = False,
    skip_damaged: Annotated[
        bool, typer.Option("--skip-damaged", help="Leave out damaged files, and name them.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Bring back what `backup` saved. It overwrites nothing, and starts no job."""
    router, phrase = connect(), _read_passphrase(twice=False) if passphrase else None
    with live.transfer("The restore was cut off. Run it again, and it goes on.") as progress:
        outcomes = router.restore(
            folder,
            jobs or (),
            progress,
            passphrase=phrase,
            secrets=not no_secrets,
            verify=verify,
            skip_damaged=skip_damaged,
        )
    ending = "Nothing was restored." if verify else "Next: cosmicac jobs list --all"
    _report(outcomes, as_json, ending, "Damaged" if verify else "Not restored")


def _report(outcomes: list[BackupOutcome], as_json: bool, ending: str, failure: str) -> None:
    """Print the outcomes and a line that sums them up. Raise if any has failed."""
    if as_json:
        output.print_json(outcomes)
    elif outcomes:
        columns = ["kind", "name", "owner", "status"]
        rows = [[str(dict(outcome)[column]) for column in columns] for outcome in outcomes]
        print(output.table([column.upper() for column in columns], rows))
    for outcome in outcomes:
        for note in outcome["notes"]:
            output.say(note)
    counts = Counter(outcome["status"] for outcome in outcomes)
    summary = ", ".join(f"{count:,} {status}" for status, count in counts.items())
    if failed := [outcome for outcome in outcomes if outcome["error"]]:
        lines = (f"{outcome['name']}: {outcome['error']}" for outcome in failed)
        raise CosmicError("\n".join([f"{failure} ({summary}):", *lines]))
    output.say(f"{summary or 'There was nothing'}. {ending}")
