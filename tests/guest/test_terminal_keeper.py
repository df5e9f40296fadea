"""The script that keeps a terminal in a pod, run here as a pod runs it."""

import subprocess
import sys
from contextlib import contextmanager

import pytest

from cosmicd.guest.kubernetes import terminal_keeper as wire
from cosmicd.guest.scripts import script_text
from harness import eventually


class Connection:
    def __init__(self, process, output_offset):
        self._process = process
        self.send(wire.HELLO, wire.OFFSETS.pack(0, output_offset))
        self.keys_received, self.output_offset = wire.OFFSETS.unpack(self._receive()[1])

    def send(self, kind, payload=b""):
        self._process.stdin.write(wire.frame(kind, payload))
        self._process.stdin.flush()

    def _receive(self):
        kind, length = wire.HEADER.unpack(self._process.stdout.read(wire.HEADER.size))
        return kind, self._process.stdout.read(length)

    def read_through(self, ending):
        output = bytearray()
        while not output.endswith(ending):
            kind, payload = self._receive()
            assert kind == wire.DATA
            output += payload
        return output

    def end_keeper(self):
        """Hanging up before the keeper does could cut the relay off before it has passed END on."""
        self.send(wire.END)
        self._process.stdout.read()

    def exit_code(self):
        kind, payload = self._receive()
        assert kind == wire.END
        return payload[0]


@pytest.fixture
def connect(tmp_path):
    (tmp_path / "keeper.py").write_text(script_text("kubernetes/terminal_keeper.py"))

    @contextmanager
    def connection(output_offset, script=None):
        argv = [sys.executable, "-IS", "keeper.py", "socket"]
        if script:
            argv += ["/bin/sh", "-c", script]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(argv, cwd=tmp_path, **pipes) as process:
            yield Connection(process, output_offset)

    yield connection
    with connection(0) as last:
        last.end_keeper()
    eventually(lambda: not (tmp_path / "socket").exists())


def test_a_new_connection_resumes_at_its_offset_and_learns_which_keys_arrived(connect):
    with connect(
        0, "stty -echo; printf ready; read word; printf $word; read word; exit 7"
    ) as first:
        first.read_through(b"ready")
        first.send(wire.DATA, b"hello\n")
        first.read_through(b"hello")
    with connect(3) as second:
        assert (second.keys_received, second.output_offset) == (6, 3)
        assert second.read_through(b"hello") == b"dyhello"
        second.send(wire.DATA, b"\n")
        assert second.exit_code() == 7


def test_only_the_newest_output_is_replayed(connect):
    with connect(0, f"read word; head -c {wire.KEPT_BYTES} /dev/zero; printf end") as first:
        first.send(wire.DATA, b"\n")
        size = len(first.read_through(b"end"))
    with connect(0) as second:
        assert second.output_offset == size - wire.KEPT_BYTES
        assert second.read_through(b"end") == bytes(wire.KEPT_BYTES - 3) + b"end"
