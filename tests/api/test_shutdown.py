"""Requests that arrive while the daemon is stopping."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPConnection, HTTPException

import pytest

from harness import eventually


@pytest.mark.in_memory
def test_a_request_during_a_stop_is_answered_or_cut_off_and_never_gets_a_500(machine, job):
    statuses = []

    def ask_until_cut_off():
        connection = HTTPConnection("localhost")
        connection.sock, connection.auto_open = socket.socket(socket.AF_UNIX), False
        with suppress(OSError, HTTPException), connection.sock:
            connection.sock.connect(str(machine.state / "daemon.sock"))
            while True:
                connection.request("GET", f"/v1/jobs/{job['id']}")
                (reply := connection.getresponse()).read()
                statuses.append(reply.status)

    with ThreadPoolExecutor() as pool:
        for _ in range(4):
            pool.submit(ask_until_cut_off)
        eventually(lambda: statuses)
        machine.run("daemon", "stop")
    assert set(statuses) == {200}
