"""Lets `cosmicac` in a cluster job reach the daemon.

It unpacks the client from the start of stdin, then relays connections over stdin and stdout.
"""

import io
import os
import shutil
import socket
import sys
import threading
import zipfile
from pathlib import Path

DOOR = "/.cosmic/door"
ABOUT = Path(DOOR, "client/cosmic/__init__.py")

os.umask(0)
reader, writer = sys.stdin.buffer, sys.stdout.buffer
with zipfile.ZipFile(io.BytesIO(reader.read(int(sys.argv[1])))) as bundle:
    # After an upgrade, the daemon would refuse the client that a running job has.
    if not ABOUT.exists() or ABOUT.read_bytes() != bundle.read("cosmic/__init__.py"):
        bundle.extractall(f"{DOOR}/new")
        shutil.rmtree(f"{DOOR}/client", ignore_errors=True)
        os.rename(f"{DOOR}/new", f"{DOOR}/client")
sys.path.insert(0, f"{DOOR}/client")

from cosmic.multiplexer import Multiplexer  # noqa: E402

link, server = Multiplexer(reader, writer), socket.socket(socket.AF_UNIX)
server.bind(partial := f"{DOOR}/{os.urandom(8).hex()}")
server.listen()
os.rename(partial, f"{DOOR}/daemon.sock")


def accept() -> None:
    while True:
        link.open(server.accept()[0], b"")


threading.Thread(target=accept, daemon=True).start()
link.run()
os._exit(0)
