"""One websocket to the daemon, used from a single thread."""

from __future__ import annotations

from collections import deque
from contextlib import suppress
from typing import Any

from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.protocol import State
from websockets.uri import parse_uri

from cosmic import errors, frames
from cosmic.client.transport import Transport, lost, retrying
from cosmic.frames import Kind


class Channel:
    def __init__(self, transport: Transport, path: str, request: object) -> None:
        """Connect, send the request, and wait until the daemon has opened what it asks for."""
        self._pieces: list[bytes] = []
        self.received: deque[bytes] = deque()
        # Until the request is sent, nothing has happened that a second try could repeat.
        retrying(lambda: self._connect(transport, path))
        try:
            self.send(frames.message(Kind.OPEN, request))
            self.opened: dict[str, Any] = self._await_open()
        except BaseException:
            self._socket.close()
            raise

    def _connect(self, transport: Transport, path: str) -> None:
        self._socket = transport.connect()
        self._socket.settimeout(frames.SILENCE_S)
        self._protocol = ClientProtocol(
            parse_uri(f"ws://localhost{path}"), max_size=4 * frames.WINDOW
        )
        try:
            self._protocol.send_request(self._protocol.connect())
            self._flush()
            while self._protocol.state is State.CONNECTING:
                self.receive()
                if self._protocol.handshake_exc:
                    raise errors.CosmicError(
                        f"The daemon refused the stream ({self._protocol.handshake_exc}). "
                        "After an upgrade, run `cosmicac daemon stop`."
                    )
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

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, frame: bytes) -> None:
        if self._protocol.state is not State.OPEN:
            raise lost("closed")
        self._protocol.send_binary(frame)
        self._flush()

    def _flush(self) -> None:
        try:
            for data in self._protocol.data_to_send():
                self._socket.sendall(data)
        except OSError as error:
            raise lost(error.strerror or error) from error

    def receive(self) -> None:
        """Wait for more bytes, and add the frames that they complete to `received`."""
        try:
            data = self._socket.recv(2 * frames.CHUNK)
        except OSError as error:
            raise lost(error.strerror or error) from error
        if not data or self._protocol.state not in (State.CONNECTING, State.OPEN):
            raise lost("closed")
        self._protocol.receive_data(data)
        for event in self._protocol.events_received():
            if isinstance(event, Frame) and event.opcode in (Opcode.BINARY, Opcode.CONT):
                self._pieces.append(bytes(event.data))
                if event.fin:
                    self.received.append(b"".join(self._pieces))
                    self._pieces.clear()

    def close(self) -> None:
        if self._protocol.state is State.OPEN:
            self._protocol.send_close()
            self._socket.settimeout(1)
            with suppress(errors.Disconnected):
                self._flush()
        self._socket.close()
