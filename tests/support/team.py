"""A shared machine, and colleagues' laptops with no Docker on them."""

import json
import shlex
import socket
import ssl
from contextlib import suppress
from http.client import HTTPSConnection

from harness import WORK, eventually, is_alive

# Below those that the kernel hands out, which any other program could get before the test binds it.
# Browsers refuse to connect to some ports, of which 10080 is the highest.
_PORTS = range(10_081, 20_000)


def free_port():
    """A port that no other test is given, even in a run beside this one."""
    with (WORK / "ports-given").open("ab", buffering=0) as tally:
        while True:
            # An append is atomic, so it leaves each writer at a place of its own.
            tally.write(b".")
            port = _PORTS[tally.tell() % len(_PORTS)]
            with suppress(OSError), socket.create_server(("127.0.0.1", port)):
                return port


class Team:
    def __init__(self, machines):
        self._machines = machines
        self.admin = machines()
        self.port = free_port()

    def serve(self, settings="", *flags):
        self.admin.settings(settings)
        self.daemon = self.admin.serve("--listen", f"127.0.0.1:{self.port}", *flags)

        def is_serving():
            assert is_alive(self.daemon.pid), "the daemon has ended"
            return self.admin.daemon_pid() == self.daemon.pid

        eventually(is_serving)
        return self

    def kill_daemon(self):
        """Return only once it has ended, since it holds its lock and its port until then."""
        self.daemon.kill()
        eventually(lambda: not is_alive(self.daemon.pid))

    def laptop(self):
        laptop = self._machines()
        laptop.groups = []
        for name in laptop.engine.env:
            del laptop.env[name]
        return laptop

    def join(self, name, *flags):
        line = self.admin.run("users", "add", name, *flags).stdout
        laptop = self.laptop()
        laptop.run(*shlex.split(line)[1:])
        (login,) = json.loads((laptop.home / "logins.json").read_text())["logins"].values()
        laptop.key = login["key"]
        return laptop


UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "dGVzdGluZyB0ZXN0aW5nIQ==",
}


def ask(team, method, path, key=None, body=None, **headers):
    connection = HTTPSConnection("127.0.0.1", team.port, context=ssl._create_unverified_context())
    headers |= {"Authorization": f"Bearer {key}"} if key else {}
    headers |= UPGRADE if method == "WEBSOCKET" else {"Content-Type": "application/json"}
    connection.request("GET" if method == "WEBSOCKET" else method, path, body, headers)
    reply = connection.getresponse()
    return reply.status, b"" if reply.status == 101 else reply.read()
