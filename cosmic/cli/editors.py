"""`jobs open`."""

import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

import typer

from cosmic.cli import output
from cosmic.cli.options import AsJson, JobArgument
from cosmic.cli.transfer import complain_once
from cosmic.client.client import Client
from cosmic.client.editors import EDITORS, EditorServer


def open_editor(
    job: JobArgument,
    editor: Annotated[Literal["jupyter", "code"], typer.Argument(metavar="jupyter|code")],
    port: Annotated[
        int | None,
        typer.Option(metavar="LOCAL", min=0, max=65535, help="Listen here. 0 takes a free one."),
    ] = None,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the URL.")] = False,
    as_json: AsJson = False,
) -> None:
    """Start JupyterLab or code-server in a job, and reach it from a browser until Ctrl-C."""
    title = EDITORS[editor].title
    with output.activity() as show:
        show(f"Waiting for {title}")
        server = EditorServer(Client(), job, EDITORS[editor])
    with server.forward(port, complain_once()) as forwarding, suppress(KeyboardInterrupt):

        def announce() -> None:
            url, password = server.url(forwarding.port), server.password
            if as_json:
                output.print_json({"url": url, "port": forwarding.port, "password": password})
            else:
                print(f"{url}\nPassword: {password}" if password else url)
            sys.stdout.flush()

        announce()
        output.say(f"Ctrl-C ends the forwarding, and leaves {title} running in {server.job.name}.")
        if not no_browser:
            _open_browser(server.url(forwarding.port))
        for secret_changed in server.restarts(output.say):
            if secret_changed:
                announce()


def _open_browser(url: str) -> None:
    if not any(os.environ.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")):
        return output.say("There is no display here, so open the URL yourself.")
    # Without TERM, webbrowser picks no text-mode browser; one named by BROWSER gets no terminal.
    subprocess.Popen(
        [sys.executable, "-I", "-m", "webbrowser", "-t", _private_redirect(url)],
        env={name: value for name, value in os.environ.items() if name != "TERM"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    return None


def _private_redirect(url: str) -> str:
    """An address that leads this user alone to `url`.

    Every user can read a browser's command line, and a sandboxed browser cannot read our files.
    """
    listener = socket.create_server(("127.0.0.1", 0))
    reply = f"HTTP/1.0 302 Found\r\nLocation: {url}\r\nContent-Length: 0\r\n\r\n".encode()

    def answer(peer: socket.socket) -> None:
        with peer, suppress(OSError):
            peer.settimeout(30)
            request = peer.recv(1 << 16).lower()
            # A web page that has pointed its own name at this address sends that name.
            if b"\r\nhost: 127.0.0.1:" in request and _is_this_user(peer):
                peer.sendall(reply)

    def accept() -> None:
        while True:
            threading.Thread(target=answer, args=[listener.accept()[0]], daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    return f"http://127.0.0.1:{listener.getsockname()[1]}/"


def _is_this_user(peer: socket.socket) -> bool:
    ends = [
        f"{int.from_bytes(socket.inet_aton(host), sys.byteorder):08X}:{port:04X}"
        for host, port in (peer.getpeername(), peer.getsockname())
    ]
    rows = map(str.split, Path("/proc/net/tcp").read_text().splitlines())
    # A socket that has been closed is listed as root's, so only an established one counts.
    return any(row[1:4] == [*ends, "01"] and int(row[7]) == os.getuid() for row in rows)
