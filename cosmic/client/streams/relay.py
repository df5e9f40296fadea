"""Copying between a channel and file descriptors, within the windows of cosmic.protocol.frames."""

from __future__ import annotations

import os
import select
from collections import deque
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cosmic.client.transport.daemon import lost
from cosmic.protocol import errors, frames
from cosmic.protocol.frames import Kind

if TYPE_CHECKING:
    from typing_extensions import Self

    from cosmic.client.transport.channel import Channel


@dataclass(frozen=True)
class Exit:
    """The exit code of the command at the far end, and any note about how it ended."""

    code: int
    note: str | None = None


class Relay:
    """A copier between a channel and local descriptors. Subclasses override the `on_` hooks.

    A blocking descriptor that is full holds up the whole relay. A non-blocking one holds up only
    the output.
    """

    def __init__(self, stdin: int | None, stdout: int, stderr: int) -> None:
        self.stdin = stdin
        self._outputs: dict[int, int] = {Kind.STDOUT: stdout, Kind.STDERR: stderr}
        self._wake_reader, self._wake_writer = os.pipe()
        self._buffer = frames.ReadBuffer()
        self._posted: deque[bytes] = deque()
        self._backlog: deque[tuple[int, memoryview]] = deque()
        self._sent = self._acknowledged = self._written = self._written_at_last_ack = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        os.close(self._wake_reader)
        os.close(self._wake_writer)

    def post(self, kind: Kind, value: object) -> None:
        """Queue a control frame to be sent. Safe in a signal handler, and from another thread."""
        self._posted.append(frames.message(kind, value))
        os.write(self._wake_writer, b".")

    def run(self, channel: Channel) -> Exit:
        """Relay until the far end has ended and all its output is written. Closes the channel."""
        self._sent = self._acknowledged = self._written = self._written_at_last_ack = 0
        try:
            self.on_open(channel)
            if self.stdin is None:
                self.on_input_end(channel)
            while True:
                while channel.received:
                    if ended := self._handle_frame(channel, channel.received.popleft()):
                        return ended
                self._wait(channel)
        finally:
            channel.close()

    def _wait(self, channel: Channel) -> None:
        link = channel.descriptor
        readers = [link, self._wake_reader]
        if (
            self.stdin is not None
            and self._sent - self._acknowledged <= frames.WINDOW - frames.CHUNK
        ):
            readers.append(self.stdin)
        writers = [self._backlog[0][0]] if self._backlog else []
        readable, writable, _ = select.select(readers, writers, [], frames.SILENCE_S)
        # A process that was suspended has timed out too, but finds frames waiting.
        if not readable and not writable and not select.select([link], [], [], 0)[0]:
            raise lost("no answer")
        if self._posted:
            os.read(self._wake_reader, 1)
            channel.send(self._posted.popleft())
        if self.stdin in readable:
            self._read_input(channel)
        if writable:
            self._write_backlog(channel)
        if link in readable:
            channel.receive()

    def _read_input(self, channel: Channel) -> None:
        assert self.stdin is not None
        try:
            data = self._buffer.read(self.stdin)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if data:
            self.on_input(channel, data)
        else:
            self.stdin = None
            self.on_input_end(channel)

    def _handle_frame(self, channel: Channel, frame: bytes) -> Exit | None:
        """Handle one frame from the daemon, and return the exit if the frame reports one."""
        kind = frame[0]
        if kind in self._outputs:
            self._backlog.append((self._outputs[kind], memoryview(frame)[1:]))
            try:
                self._write_backlog(channel)
            finally:
                self.on_output(frame)
        elif kind == Kind.ACK:
            self.on_acknowledged(int(frame[1:]) - self._acknowledged)
            self._acknowledged = int(frame[1:])
        elif kind == Kind.PING:
            channel.send(frame)
        elif kind in (Kind.EXIT, Kind.ERROR):
            self.finish_writing()
            value = frames.value_of(frame)
            if kind == Kind.ERROR:
                raise errors.from_wire(value)
            return Exit(value["code"], value["note"])
        else:
            self.on_other(frame)
        return None

    def _write_some(self) -> bool:
        descriptor, data = self._backlog[0]
        try:
            count = os.write(descriptor, data)
        except BlockingIOError:
            return False
        self._written += count
        self._backlog[0] = descriptor, data[count:]
        if count == len(data):
            self._backlog.popleft()
            if not self._backlog:
                self.on_drained()
        return True

    def _write_backlog(self, channel: Channel) -> None:
        while self._backlog and self._write_some():
            pass
        if self._written - self._written_at_last_ack >= frames.ACK_EVERY:
            self._written_at_last_ack = self._written
            channel.send(frames.message(Kind.ACK, self._written))

    def finish_writing(self) -> None:
        while self._backlog:
            if not self._write_some():
                select.select([], [self._backlog[0][0]], [])

    def on_open(self, channel: Channel) -> None:
        pass

    def on_input(self, channel: Channel, data: bytes) -> None:
        self._sent += len(data)
        channel.send(frames.data(Kind.STDIN, data))

    def on_input_end(self, channel: Channel) -> None:
        channel.send(frames.data(Kind.EOF))

    def on_acknowledged(self, count: int) -> None:
        """Handle the news that the far end has taken `count` more bytes of input."""

    def on_output(self, frame: bytes) -> None:
        pass

    def on_drained(self) -> None:
        """Handle the moment when all output received so far has been written."""

    def on_other(self, frame: bytes) -> None:
        """Handle a frame of a kind that the relay itself does not handle."""
