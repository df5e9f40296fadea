"""`jobs forward`, and completion of job names."""

import hashlib
import random
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import COSMICAC, PATIENCE_S

# It answers only once the client has half-closed, and listens on the job's loopback alone.
DIGESTS = """
import hashlib, socketserver
class Digest(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(hashlib.sha256(self.rfile.read()).digest() * 40_000)
socketserver.ThreadingTCPServer.request_queue_size = 128
server = socketserver.ThreadingTCPServer(("127.0.0.1", 8888), Digest)
open("listening", "w")
server.serve_forever()
"""

# It says all it has to say first, and then listens.
SPEAKS_FIRST = """
import socket
server = socket.create_server(("127.0.0.1", 8888))
open("listening", "w")
peer, _ = server.accept()
peer.sendall(b"hello")
peer.shutdown(socket.SHUT_WR)
open("heard", "wb").write(peer.makefile("rb").read())
"""


def forwarded(machine, server):
    job = machine.create(name="box", command=["python3", "-c", server])
    machine.sh(job, "until test -e listening; do sleep 0.1; done")
    forwarding = machine.spawn("jobs", "forward", "box", "0:8888")
    return job, int(forwarding.stdout.readline().split(b":")[1])


def is_digested(port, seed):
    data = random.Random(seed).randbytes(seed * 50_000)
    with socket.create_connection(("127.0.0.1", port), timeout=PATIENCE_S) as connection:
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
        return connection.makefile("rb").read() == hashlib.sha256(data).digest() * 40_000


def test_many_half_closed_connections_at_once_and_again_after_a_drop(machine):
    _, port = forwarded(machine, DIGESTS)
    with ThreadPoolExecutor(60) as pool:
        assert all(pool.map(lambda seed: is_digested(port, seed), range(60)))
    listening = subprocess.check_output(["ss", "-Htln", f"sport = {port}"], text=True)
    assert [line.split()[3] for line in listening.splitlines()] == [f"127.0.0.1:{port}"]
    machine.kill_daemon()
    assert is_digested(port, 1)


def test_the_jobs_side_can_half_close_too(machine):
    job, port = forwarded(machine, SPEAKS_FIRST)
    with socket.create_connection(("127.0.0.1", port), timeout=PATIENCE_S) as connection:
        assert connection.makefile("rb").read() == b"hello"
        connection.sendall(b"still here")
    assert machine.sh(job, "until test -s heard; do sleep 0.1; done; cat heard") == "still here"


def test_a_closed_port_and_a_taken_one_are_explained(machine, job):
    forwarding = machine.spawn("jobs", "forward", "box", "0:6006")
    port = int(forwarding.stdout.readline().split(b":")[1])
    with (
        socket.create_connection(("127.0.0.1", port)) as connection,
        pytest.raises(ConnectionError),
    ):
        connection.recv(1)
    forwarding.stderr.readline()
    assert b"6006 in the job: Connection refused" in forwarding.stderr.readline()
    assert "already in use" in machine.run("jobs", "forward", "box", port, code=1).stderr
    machine.run("jobs", "forward", "box", "70000", code=2)


@pytest.mark.in_memory
def test_bash_completes_job_names(machine, job):
    machine.create(name="other")
    bash = machine.terminal("--norc", program="/bin/bash")
    bash.ask(f'eval "$({COSMICAC} --show-completion)"; echo $((2*3))set', "6set")
    bash.type("cosmicac jobs stop ot\t")
    bash.expect("other")
