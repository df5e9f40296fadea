"""`jobs open`."""

import signal
import sys
from contextlib import closing, suppress
from typing import Annotated, Literal

import typer

from cosmic.cli.data.forward import complain_once
from cosmic.cli.login_flag import connect
from cosmic.cli.options import AsJson, JobArgument
from cosmic.cli.ui import browser, live, output, terminal
from cosmic.client.streams.editors import EditorServer
from cosmic.client.streams.tensorboard import TensorBoardServer
from cosmic.rules.editors import EDITORS


def open_editor(
    job: JobArgument,
    editor: Annotated[
        Literal["jupyter", "code", "tensorboard"],
        typer.Argument(metavar="jupyter|code|tensorboard"),
    ],
    port: Annotated[
        int | None,
        typer.Option(metavar="LOCAL", min=0, max=65535, help="Listen here. 0 takes a free one."),
    ] = None,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the URL.")] = False,
    as_json: AsJson = False,
) -> None:
    """Start JupyterLab, code-server or TensorBoard in a job, and reach it until Ctrl-C."""
    title = EDITORS[editor].title
    client, target = connect().locate(job, changing=True)
    with live.activity() as activity:
        activity.show(f"Waiting for {title}")
        server = (
            TensorBoardServer(client, target, activity.show)
            if editor == "tensorboard"
            else EditorServer(client, target, EDITORS[editor])
        )
    with (
        closing(server),
        terminal.handling(signal.SIGTERM, terminal.exit_for(signal.SIGTERM)),
        server.forward(port, complain_once()) as forwarding,
        suppress(KeyboardInterrupt),
    ):

        def announce() -> None:
            url, password = server.url(forwarding.port), server.password
            if as_json:
                output.print_json({"url": url, "port": forwarding.port, "password": password})
            else:
                print(f"{url}\nPassword: {password}" if password else url)
            sys.stdout.flush()

        announce()
        effect = "deletes" if getattr(server, "viewer", None) else f"leaves {title} running in"
        output.say(f"Ctrl-C ends the forwarding, and {effect} {server.job.name}.")
        if not (no_browser or browser.is_there()):
            output.say("There is no display here, so open the URL yourself.")
        elif not no_browser:
            browser.open_privately(server.url(forwarding.port))
        for secret_changed in server.restarts(output.say):
            if secret_changed:
                announce()
