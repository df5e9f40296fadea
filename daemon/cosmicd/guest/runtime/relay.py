"""Unpacks the client from the start of stdin, then passes connections on over stdin and stdout."""

import io
import os
import socket
import sys
import threading
import zipfile

DOOR = "/.cosmic/door"

os.umask(0)
reader, writer = sys.stdin.buffer, sys.stdout.buffer
with zipfile.ZipFile(io.BytesIO(reader.read(int(sys.argv[1])))) as bundle:
    if not os.path.exists(f"{DOOR}/client"):
        bundle.extractall(f"{DOOR}/new")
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
