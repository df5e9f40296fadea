"""One stream to the daemon, used from a single thread."""

from __future__ import annotations

import signal
import threading
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from cosmic.client.transport import websocket
from cosmic.client.transport.daemon import Transport, lost
from cosmic.client.transport.reconnect import retrying
from cosmic.protocol import errors, frames
from cosmic.protocol.frames import Kind


class Channel:
    """A websocket to the daemon, which carries the frames of `cosmic.protocol.frames`."""

    def __init__(self, transport: Transport, path: str, request: object) -> None:
        """Connect, send the request, and wait until the daemon has opened what it asks for."""
        self.received: deque[bytes] = deque()
        self._buffer = frames.ReadBuffer(2 * frames.CHUNK)
        self._decoder = websocket.Decoder()
        # Until the request is sent, nothing has happened that a second try could repeat.
        self._socket = retrying(lambda: transport.upgrade(path))
        self._socket.settimeout(frames.SILENCE_S)
        self.descriptor = self._socket.fileno()
        try:
            self.send(frames.message(Kind.OPEN, request))
            self.opened: dict[str, Any] = self._await_open()
        except BaseException:
            self._socket.close()
            raise

    def _await_open(self) -> Any:
        while True:
            while not self.received:
                self.receive()
            frame = self.received.popleft()
            if frame[0] == Kind.ERROR:
                raise errors.from_wire(frames.value_of(frame))
            if frame[0] == Kind.OPEN:
                return frames.value_of(frame)

    def send(self, frame: bytes, opcode: int = websocket.BINARY) -> None:
        try:
            self._socket.sendall(websocket.encode(opcode, frame))
        except OSError as error:
            raise lost(error.strerror or error) from error

    def receive(self) -> None:
        """Wait for more bytes, and add the frames that they complete to `received`."""
        try:
            data = self._buffer.receive(self._socket)
        except OSError as error:
            raise lost(error.strerror or error) from error
        if not data:
            raise lost("closed")
        for opcode, payload in self._decoder.feed(data):
            if opcode == websocket.BINARY:
                self.received.append(payload)
            elif opcode == websocket.PING:
                self.send(payload, websocket.PONG)
            elif opcode == websocket.CLOSE:
                self.send(b"", websocket.CLOSE)

    def close(self) -> None:
        self._socket.settimeout(1)
        with self._socket, suppress(errors.Disconnected):
            self.send(b"", websocket.CLOSE)


class BeatingChannel(Channel):
    """A channel that pings the daemon from a thread, even while its user is blocked on a pipe."""

    def __init__(self, transport: Transport, path: str, request: Mapping[str, object]) -> None:
        self._lock = threading.RLock()
        self._closed = threading.Event()
        super().__init__(transport, path, request)
        threading.Thread(target=self._beat, daemon=True).start()

    def _beat(self) -> None:
        # Signals must interrupt the main thread's waits, so this thread blocks them all.
        if hasattr(signal, "pthread_sigmask"):
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        with suppress(errors.Disconnected):
            while not self._closed.wait(frames.PING_EVERY_S):
                self.send(frames.data(Kind.PING))

    def send(self, frame: bytes, opcode: int = websocket.BINARY) -> None:
        with self._lock:
            super().send(frame, opcode)

    def receive(self) -> None:
        with self._lock:
            super().receive()

    def close(self) -> None:
        self._closed.set()
        with self._lock:
            super().close()
