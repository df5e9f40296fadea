"""The keeper: a background process that holds one ssh connection for all commands.

Its arguments are `URL LISTENER PROMPTS`.
"""

import json
import os
import signal
import socket
import sys
import threading
import time
from contextlib import suppress

from cosmic.client.transport.ssh.connections import CLOSE, READY, TARGET_BYTES
from cosmic.client.transport.ssh.session import Session
from cosmic.multiplexer import Multiplexer
from cosmic.protocol import errors

_IDLE_S = 12 * 3600
_TERMINAL_SIGNALS = signal.SIGINT, signal.SIGHUP, signal.SIGQUIT


def _connected(url: str, prompts: bool) -> Session:
    """Start ssh, and wait until the bridge is ready.

    ssh stays on the terminal, for its prompts, but ignores the signals that the terminal sends to
    commands.
    """
    for number in (*_TERMINAL_SIGNALS, signal.SIGTSTP):
        signal.signal(number, signal.SIG_IGN)
    session = Session(url, "find.sh", prompts)
    for number in _TERMINAL_SIGNALS:
        signal.signal(number, lambda *_: session.ssh.terminate())
    session.expect("ready")
    with suppress(OSError):  # it leads a session already if there are no prompts
        os.setsid()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    return session


def _refuse_all(listener: socket.socket, error: errors.CosmicError) -> None:
    """Give the error to the commands that are waiting. A later one must start a new ssh."""
    clients = []
    listener.setblocking(False)
    with listener, suppress(BlockingIOError):
        while True:
            clients.append(listener.accept()[0])
    for client in clients:
        with client, suppress(OSError):
            client.settimeout(1)
            client.recv(TARGET_BYTES)
            client.sendall(json.dumps(errors.to_wire(error)).encode())


def _serve(listener: socket.socket, link: Multiplexer, session: Session) -> None:
    """Accept connections from commands, and end ssh once it has been idle for long."""
    listener.settimeout(60)
    used_at = time.monotonic()
    while time.monotonic() - used_at < _IDLE_S:
        used_at = time.monotonic() if link.connections else used_at
        with suppress(OSError):
            client, used_at = listener.accept()[0], time.monotonic()
            threading.Thread(target=_admit, args=[client, link, session], daemon=True).start()
    session.ssh.terminate()


def _admit(client: socket.socket, link: Multiplexer, session: Session) -> None:
    """Read the target that a command asks for, and join its connection to that."""
    with suppress(OSError):
        if (target := client.recv(TARGET_BYTES).strip()) == CLOSE:
            session.ssh.terminate()
            threading.Event().wait()  # the client waits for this process to end
        if target:
            client.sendall(READY)
            link.open(client, target)


def main(url: str, descriptor: str, prompts: str) -> None:
    listener = socket.socket(fileno=int(descriptor))
    try:
        session = _connected(url, prompts == "True")
    except errors.CosmicError as error:
        _refuse_all(listener, error)
        return
    link = Multiplexer(session.reader, session.writer)
    threading.Thread(target=_serve, args=[listener, link, session], daemon=True).start()
    link.run()
    session.ssh.terminate()


if __name__ == "__main__":
    main(*sys.argv[1:])
    os._exit(0)
