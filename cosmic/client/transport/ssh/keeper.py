"""Holds one ssh connection in the background, for all commands: `URL LISTENER PROMPTS`."""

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
_FROM_A_TERMINAL = signal.SIGINT, signal.SIGHUP, signal.SIGQUIT


def _connected(url: str, prompts: bool) -> Session:
    """ssh stays with the terminal, for its prompts, and ignores what that sends to commands."""
    for number in (*_FROM_A_TERMINAL, signal.SIGTSTP):
        signal.signal(number, signal.SIG_IGN)
    session = Session(url, "find.sh", prompts)
    for number in _FROM_A_TERMINAL:
        signal.signal(number, lambda *_: session.ssh.terminate())
    session.expect("ready")
    with suppress(OSError):  # it leads a session already if there are no prompts
        os.setsid()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    return session


def _refuse_all(listener: socket.socket, error: errors.CosmicError) -> None:
    """Give the error to the commands that are waiting. A later one must start a new ssh."""
    askers = []
    listener.setblocking(False)
    with listener, suppress(BlockingIOError):
        while True:
            askers.append(listener.accept()[0])
    for asker in askers:
        with asker, suppress(OSError):
            asker.settimeout(1)
            asker.recv(TARGET_BYTES)
            asker.sendall(json.dumps(errors.to_wire(error)).encode())


def _serve(listener: socket.socket, link: Multiplexer, session: Session) -> None:
    listener.settimeout(60)
    used_at = time.monotonic()
    while time.monotonic() - used_at < _IDLE_S:
        used_at = time.monotonic() if link.connections else used_at
        with suppress(OSError):
            asker, used_at = listener.accept()[0], time.monotonic()
            threading.Thread(target=_admit, args=[asker, link, session], daemon=True).start()
    session.ssh.terminate()


def _admit(asker: socket.socket, link: Multiplexer, session: Session) -> None:
    with suppress(OSError):
        if (target := asker.recv(TARGET_BYTES).strip()) == CLOSE:
            session.ssh.terminate()
            threading.Event().wait()  # the asker waits for this process to end
        if target:
            asker.sendall(READY)
            link.open(asker, target)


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
