"""Opens sockets in a job's network, from a helper container. Standard library only.

For each "connect HOST PORT" or "listen PORT" it is sent, it makes the sockets and hands them back,
so no traffic passes through it. It ends when it has been idle for a minute.
"""

import os
import socket
import sys
import threading
from contextlib import suppress


def listen(port: int) -> list[socket.socket]:
    sockets = [socket.create_server(("127.0.0.1", port))]
    # Many jobs have no IPv6.
    with suppress(OSError):
        address = "::1", sockets[0].getsockname()[1]
        sockets.append(socket.create_server(address, family=socket.AF_INET6))
    return sockets


def connect(address: str) -> list[socket.socket]:
    host, _, port = address.rpartition(" ")
    return [socket.create_connection((host, int(port)), timeout=15)]


def serve(client: socket.socket) -> None:
    with client:
        verb, _, rest = client.recv(1024).decode().partition(" ")
        sockets = []
        try:
            sockets = listen(int(rest)) if verb == "listen" else connect(rest)
            socket.send_fds(client, [b"done"], [sock.fileno() for sock in sockets])
        except (OSError, ValueError) as error:
            client.sendall(str(getattr(error, "strerror", None) or error).encode())
        finally:
            for sock in sockets:
                sock.close()


def main(path: str) -> None:
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path)
        os.chmod(path, 0o666)
        listener.listen(512)
        listener.settimeout(60)
        while True:
            try:
                client, _ = listener.accept()
            except TimeoutError:
                return
            threading.Thread(target=serve, args=[client]).start()


if __name__ == "__main__":
    main(sys.argv[1])
