"""The process that holds a login's one ssh connection."""

import socket
from concurrent.futures import ThreadPoolExecutor

from cosmic.client.transport.ssh import keeper
from cosmic.client.transport.ssh.connections import DAEMON, TARGET_BYTES
from cosmic.protocol.errors import Conflict


def test_a_command_that_asks_again_after_a_failure_does_not_get_the_old_error(tmp_path):
    address = str(tmp_path / "keeper")
    listener, first, again = (socket.socket(socket.AF_UNIX) for _ in range(3))
    with listener, first, again, ThreadPoolExecutor() as threads:
        listener.bind(address)
        listener.listen()
        first.connect(address)
        first.sendall(DAEMON.ljust(TARGET_BYTES))
        threads.submit(keeper._refuse_all, listener, Conflict("It has no Python."))
        assert b"It has no Python." in first.recv(1 << 16)
        assert again.connect_ex(address) != 0
