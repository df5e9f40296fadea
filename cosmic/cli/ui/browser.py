"""Opening an address that holds a secret in the user's browser."""

import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path


def is_there() -> bool:
    """Return whether this machine seems able to open a browser."""
    displays = ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")
    return sys.platform == "darwin" or any(os.environ.get(name) for name in displays)


def open_privately(url: str) -> threading.Event:
    """Open `url` in a browser, hiding it from other users of this machine where possible.

    Return an event that is set once the browser has been given the address. This process must stay
    alive until then.
    """
    arrived = threading.Event()
    # Only Linux says which user owns a connection.
    if Path("/proc/net/tcp").exists():
        url = _private_redirect(url, arrived)
    else:
        arrived.set()
    # Without TERM, webbrowser picks no text-mode browser; one named by BROWSER gets no terminal.
    subprocess.Popen(
        [sys.executable, "-I", "-m", "webbrowser", "-t", url],
        env={name: value for name, value in os.environ.items() if name != "TERM"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    return arrived


def _private_redirect(url: str, arrived: threading.Event) -> str:
    """Serve a redirect to `url` that only this user can follow, and return its address.

    Every user can read a browser's command line, and a sandboxed browser cannot read our files.
    """
    listener = socket.create_server(("127.0.0.1", 0))
    reply = f"HTTP/1.0 302 Found\r\nLocation: {url}\r\nContent-Length: 0\r\n\r\n".encode()

    def answer(peer: socket.socket) -> None:
        with peer, suppress(OSError):
            peer.settimeout(30)
            request = peer.recv(1 << 16).lower()
            # The Host check stops DNS rebinding: such a page sends its own host name.
            if b"\r\nhost: 127.0.0.1:" in request and _is_this_user(peer):
                peer.sendall(reply)
                arrived.set()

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
