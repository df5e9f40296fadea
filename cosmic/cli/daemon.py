"""`daemon serve`, `status` and `stop`."""

import os
import sys

import typer

from cosmic.cli import output
from cosmic.cli.options import AsJson
from cosmic.client import private
from cosmic.client.client import Client
from cosmic.errors import CosmicError, NotFound


def serve() -> None:
    """Run the daemon in the foreground."""
    if running := private.connect_if_running():
        running.close()
        raise CosmicError("A daemon is running already. `cosmicac daemon stop` ends it.")
    os.execv(sys.executable, [sys.executable, "-m", "cosmicd"])


def status(as_json: AsJson = False) -> None:
    """Say whether the daemon runs, and where its files are. Exits 1 if it does not run."""
    try:
        daemon = Client(start_daemon=False).daemon()
    except NotFound as error:
        if as_json:
            output.print_json({"running": False, "pid": None})
        output.say(error)
        raise typer.Exit(1) from error
    if as_json:
        output.print_json({"running": True, **daemon})
    else:
        print(output.columns([[name.capitalize(), value] for name, value in daemon.items()]))


def stop() -> None:
    """End the daemon. Jobs and shells go on, and the next command starts it again."""
    try:
        private.stop(Client(start_daemon=False).daemon()["pid"])
    except NotFound:
        return output.say("The daemon is not running.")
    return output.say("The daemon has ended. Jobs and shells go on.")
