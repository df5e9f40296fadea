"""A port on this computer's loopback that leads to the dashboard behind an ssh login."""

import socket
import threading
from contextlib import suppress
from functools import cache

from cosmic.client.transport.ssh import connections
from cosmic.protocol.errors import CosmicError


def _copy(source: socket.socket, destination: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 16):
            destination.sendall(data)
    with suppress(OSError):
        destination.shutdown(socket.SHUT_RDWR)


def _serve(browser: socket.socket, url: str) -> None:
    with browser, suppress(CosmicError), connections.connect(url, connections.DASHBOARD) as daemon:
        browser.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        requests = threading.Thread(target=_copy, args=[browser, daemon], daemon=True)
        requests.start()
        _copy(daemon, browser)
        requests.join()


@cache
def address_for(url: str) -> str:
    """Serve the login's dashboard on a local port while this program runs, and return its URL.

    Each request still needs a signed-in session.
    """
    listener = socket.create_server(("127.0.0.1", 0))

    def accept() -> None:
        while True:
            threading.Thread(target=_serve, args=[listener.accept()[0], url], daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    return f"http://127.0.0.1:{listener.getsockname()[1]}"
