"""The far end of an ssh login. It joins connections to the private daemon, started if need be."""

import json
import os
import socket
from contextlib import suppress

from cosmic import paths
from cosmic.client.transport import private
from cosmic.client.transport.ssh.connections import DASHBOARD, PING, STOP
from cosmic.client.transport.ssh.session import MARK
from cosmic.multiplexer import Multiplexer
from cosmic.protocol import errors


def _reply(status: int, body: object) -> socket.socket:
    """Return a connection on which this HTTP answer is waiting, whatever the request."""
    ours, theirs = socket.socketpair()
    content = json.dumps(body).encode()
    with theirs:
        theirs.sendall(
            b"HTTP/1.1 %d -\r\nContent-Length: %d\r\n\r\n%b" % (status, len(content), content)
        )
    return ours


def _dial(target: bytes) -> socket.socket:
    """Connect to the daemon or the dashboard, or stop the daemon, as `target` asks."""
    try:
        if target == PING:
            return _reply(200, None)
        if target.startswith(STOP):
            private.stop(int(target.removeprefix(STOP)))
            return _reply(200, None)
        daemon = private.connect()
        if target != DASHBOARD:
            return daemon
        daemon.close()
        browsers = socket.socket(socket.AF_UNIX)
        with paths.socket_address(paths.dashboard_socket()) as address:
            browsers.connect(address)
        return browsers
    except (errors.CosmicError, OSError) as error:
        failure = error if isinstance(error, errors.CosmicError) else errors.CosmicError(error)
        return _reply(failure.http_status, {"error": errors.to_wire(failure)})


def serve() -> None:
    with suppress(OSError), open(0, "rb", closefd=False) as reader, open(os.dup(1), "wb") as writer:
        # Nothing else may write among the frames.
        os.dup2(2, 1)
        writer.write(b"\n%bready\n" % MARK)
        writer.flush()
        Multiplexer(reader, writer, _dial).run()
