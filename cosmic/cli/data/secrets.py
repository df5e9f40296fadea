"""`secrets`."""

import getpass
import sys
from typing import Annotated

import typer

from cosmic.cli.login_flag import connect
from cosmic.cli.options import AsJson
from cosmic.cli.ui import output, words

Name = Annotated[str, typer.Argument(metavar="NAME", help="A variable's name, or a registry.")]
_READ_LIMIT_BYTES = 1 << 20
"""The most to read from stdin, which is more than any secret may hold."""


def set_secret(
    name: Name,
    username: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Store a password for the registry NAME, like ghcr.io."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Store a secret, from stdin or a prompt. A job names it in `secrets`, or with --secret."""
    if "=" in name:
        raise typer.BadParameter("give the name alone. The value comes from stdin or a prompt.")
    if output.is_terminal(sys.stdin):
        value = getpass.getpass(f"Value of {output.plain(name)}: ").encode()
    else:
        value = sys.stdin.buffer.read(_READ_LIMIT_BYTES)
        # `echo` adds a newline, which is dropped. A multi-line value, such as a key, is kept whole.
        value = value.rstrip(b"\r\n") if b"\n" not in value.rstrip(b"\r\n") else value
    connect().set_secret(name, value, username)
    if as_json:
        output.print_json({"name": name, "username": username})
    output.say(f"{name} is stored. Jobs get it when they next start.")


def list_secrets(as_json: AsJson = False) -> None:
    """List your secrets' names. A value is never shown."""
    secrets = connect().secrets()
    if as_json:
        output.print_json(secrets)
        return
    rows = [
        [
            secret["name"],
            f"registry, as {secret['username']}" if secret["username"] else "variable",
            words.local_time(secret["updated_at"]),
        ]
        for secret in secrets
    ]
    print(output.table(["NAME", "KIND", "SET"], rows))


def delete_secret(name: Name) -> None:
    """Delete a secret. Running jobs keep their copy."""
    connect().delete_secret(name)
    output.say(f"{name} is deleted.")
