"""`notify`."""

import getpass
import sys
from typing import Annotated, Any

import typer

from cosmic.cli.login_flag import connect
from cosmic.cli.options import AsJson
from cosmic.cli.ui import output
from cosmic.protocol.errors import CosmicError
from cosmic.protocol.states import NotifyEvent


def _complete_name(incomplete: str) -> list[str]:
    try:
        return [receiver["name"] for receiver in connect().receivers()]
    except CosmicError:
        return []


def _name(help: str) -> Any:
    return typer.Argument(metavar="NAME", help=help, autocompletion=_complete_name)


def add(
    url: Annotated[
        str,
        typer.Argument(
            metavar="URL", help="Apprise's, like ntfys://TOPIC or slack://A/B/C. - reads stdin."
        ),
    ],
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="Its service's name by default.")
    ] = None,
    events: Annotated[
        list[str] | None,
        typer.Option(
            metavar="EVENT,...",
            help=f"Only these, for every job: {', '.join(NotifyEvent)}.",
            autocompletion=lambda: [*map(str, NotifyEvent)],
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Get messages about your jobs in Slack, mail, Telegram, ntfy and more."""
    if url == "-":
        url = getpass.getpass("URL: ") if output.is_terminal(sys.stdin) else sys.stdin.readline()
    router = connect()
    earlier = [receiver["name"] for receiver in router.receivers()]
    receiver = router.add_receiver(url, name, events)
    if as_json:
        output.print_json(receiver)
    name = receiver["name"]
    done = "replaced" if name in earlier else "added"
    output.say(f"{name} is {done}. Try it with: cosmicac notify test {name}")


def list_receivers(as_json: AsJson = False) -> None:
    """List where your messages go. A URL is never shown."""
    receivers = connect().receivers()
    if as_json:
        output.print_json(receivers)
        return
    rows = [
        [
            receiver["name"],
            receiver["service"],
            "default" if receiver["events"] is None else ",".join(receiver["events"]) or "none",
            receiver["problem"] or "-",
        ]
        for receiver in receivers
    ]
    print(output.table(["NAME", "SERVICE", "EVENTS", "PROBLEM"], rows))


def test(
    name: Annotated[str | None, _name("All of them by default.")] = None, as_json: AsJson = False
) -> None:
    """Send a message to your receivers now, and say whether each took it."""
    receivers = connect().test_receivers(name)
    if as_json:
        output.print_json(receivers)
    for receiver in receivers:
        output.say(f"{receiver['name']}: {receiver['problem'] or 'sent.'}")
    if any(receiver["problem"] for receiver in receivers):
        raise typer.Exit(1)


def remove(name: Annotated[str, _name("See `cosmicac notify`.")], as_json: AsJson = False) -> None:
    """Remove a receiver, with any messages that still wait for it."""
    connect().remove_receiver(name)
    if as_json:
        output.print_json({"name": name})
    output.say(f"{name} is removed.")
