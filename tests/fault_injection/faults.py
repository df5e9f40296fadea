"""Faults that a real engine and a real clock cannot be made to have."""

import socket
import struct
import threading
from contextlib import suppress

from harness import DRIVER
from memory_machine import MemoryMachine


class Clock:
    """The clocks of every program that the machines start from now on. See rig/clock.c."""

    def __init__(self, *machines):
        for machine in machines:
            assert not isinstance(machine, MemoryMachine), "A Clock needs a real engine."
            assert not machine.daemon_processes(), "Make the Clock before the first command."
        self._file = machines[0].root / "clock"
        self._file.write_bytes(bytes(16))
        self._wrong_s = self._skipped_s = 0
        for machine in machines:
            machine.env |= {
                "LD_PRELOAD": str(DRIVER / "clock.so"),
                "STANDIN_CLOCK": str(self._file),
            }

    def set_wrong(self, hours):
        """Put the time of day so many hours ahead, though no time has passed."""
        self._wrong_s = 3600 * hours
        self._publish()

    def skip(self, seconds):
        """Let time pass at once."""
        self._skipped_s += seconds
        self._publish()

    def _publish(self):
        with self._file.open("r+b") as file:
            file.write(struct.pack("qq", self._wrong_s, self._skipped_s))


class FaultyEngine:
    """Passes a daemon's requests on, and answers with a 500 while `fails` says so."""

    def __init__(self, machine):
        self.fails, self.failed = lambda request: False, 0
        self._engine, path = str(machine.engine.socket), machine.root / "faulty.sock"
        self._listener = socket.create_server(str(path), family=socket.AF_UNIX)
        path.chmod(0o666)
        machine.env["DOCKER_HOST"] = f"unix://{path}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        while True:
            client, engine = self._listener.accept()[0], socket.socket(socket.AF_UNIX)
            if engine.connect_ex(self._engine):
                client.close()
                continue
            for ends in ((client, engine, True), (engine, client, False)):
                threading.Thread(target=self._relay, args=ends, daemon=True).start()

    def _relay(self, source, sink, is_request):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if is_request and self.fails(data.partition(b"\r\n")[0].decode(errors="replace")):
                    self.failed += 1
                    body = b'{"message": "made-up fault"}'
                    source.sendall(
                        b"HTTP/1.1 500 X\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
                    )
                else:
                    sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR if is_request else socket.SHUT_RDWR)
