"""`jobs open`."""

import signal
import sys
from contextlib import closing, suppress
from typing import Annotated, Literal

import typer

from cosmic.cli.access.forward import complain_once
from cosmic.cli.login_flag import connect
from cosmic.cli.options import AsJson, JobArgument
from cosmic.cli.ui import browser, live, output, terminal
from cosmic.client.client import Client
from cosmic.client.job import JobReference
from cosmic.client.streams.editors import EditorServer
from cosmic.client.streams.tensorboard import TensorBoardServer
from cosmic.protocol.errors import Conflict
from cosmic.rules.editors import EDITORS, Editor, NotInstalled


def open_editor(
    job: JobArgument,
    editor: Annotated[
        Literal["jupyter", "code-server", "code", "tensorboard"],
        typer.Argument(metavar="jupyter|code-server|tensorboard"),
    ],
    port: Annotated[
        int | None,
        typer.Option(metavar="LOCAL", min=0, max=65535, help="Listen here. 0 takes a free one."),
    ] = None,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the URL.")] = False,
    install: Annotated[
        bool, typer.Option("--install", help="If it is missing, install it without asking.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Start JupyterLab, code-server or TensorBoard in a job, and reach it until Ctrl-C."""
    wanted = EDITORS[editor.removesuffix("-server")]
    title = wanted.title
    client, target = connect().locate(job, changing=True)
    try:
        server = _start(client, target, wanted)
    except NotInstalled:
        question = f"{title} is not installed in {job}. Install it now?"
        can_ask = sys.stdin.isatty() and not as_json
        if not (install or (can_ask and typer.confirm(question, default=True, err=True))):
            raise
        _install(client, target, wanted)
        server = _start(client, target, wanted)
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


def _start(client: Client, job: JobReference, editor: Editor) -> EditorServer:
    with live.activity() as activity:
        activity.show(f"Waiting for {editor.title}")
        if editor.name == "tensorboard":
            return TensorBoardServer(client, job, activity.show)
        return EditorServer(client, job, editor)


def _install(client: Client, job: JobReference, editor: Editor) -> None:
    with live.activity() as activity:
        activity.show(f"Installing {editor.title}")
        ran = client.exec(job, ["/bin/sh", "-c", f"exec 2>&1\n{editor.install}"])
    if ran.returncode:
        end = ran.stdout.decode(errors="replace").strip()[-2000:]
        raise Conflict(f"{editor.title} could not be installed. The installer said:\n{end}")
