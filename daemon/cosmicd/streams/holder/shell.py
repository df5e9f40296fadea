"""One held shell and its viewers: who has been sent what, and whose keys have been taken."""

import io
import os
import socket
import time
from contextlib import suppress
from typing import Any

from cosmic.protocol import frames
from cosmic.protocol.frames import Kind
from cosmicd import holes
from cosmicd.streams.holder.history import History
from cosmicd.streams.holder.wire import pack

# Less than a stream's full window, so that little is still on its way when Ctrl-C is pressed.
OUTPUT_WINDOW = frames.WINDOW // 2
_STALL_TIMEOUT_S = 1.0
"""How long a viewer that accepts no output may delay the shell."""
_STDOUT = frames.data(Kind.STDOUT)
BUFFER = frames.ReadBuffer()
_REMEMBERED_CLIENTS = 64
# Heavy output comes in pieces of a few KiB. Letting it accumulate saves three processes from waking
# for each piece.
_FLOOD_BYTES = 4096
# The engine's socket holds about 200 kB, so a longer pause would cap the rate: 8 ms, at 25 MB/s.
_GATHER_S = 0.002


class Peer:
    """A connection from the daemon."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.incoming = bytearray()
        self.outgoing = bytearray()
        self.descriptors: list[int] = []
        self.viewer: Viewer | None = None

    def send(self, frame: bytes) -> None:
        self.outgoing += pack(frame)


class Viewer:
    """A client that is attached to a shell, and how far it has got in the output and input."""

    def __init__(self, peer: Peer, shell: "Shell", client: str, offset: int) -> None:
        self.peer = peer
        self.shell = shell
        self.client = client
        self.offset = offset
        self.sent = self.acknowledged = 0
        self.keys_taken = self.keys_acknowledged = 0
        self.progress_at = time.monotonic()
        self.told_end = False

    def send_data(self, kind: Kind, data: bytes | bytearray) -> None:
        self.peer.send(frames.data(kind, data))
        self.sent += len(data)
        self.progress_at = time.monotonic()

    def pass_on(self, output: bytes) -> bool:
        """Send a few bytes straight to an up-to-date viewer. Returns whether it could."""
        in_step = self.offset == self.shell.history.end and not self.peer.outgoing
        if not (in_step and 0 < len(output) < 16 and self.sent - self.acknowledged < OUTPUT_WINDOW):
            return False
        try:
            # A write this short to a Unix socket is sent whole or not at all.
            self.peer.connection.send(pack(_STDOUT + output))
        except OSError:
            return False
        self.sent += len(output)
        self.offset += len(output)
        return True

    def catch_up(self) -> None:
        """Queue as much output as the window allows, and any EXIT or ACK frame that is due."""
        history = self.shell.history
        while self.offset < history.end and self.sent - self.acknowledged < OUTPUT_WINDOW:
            if self.offset < history.start:
                self._skip_ahead()
                continue
            data = history.read(self.offset, frames.CHUNK)
            self.send_data(Kind.STDOUT, data)
            self.offset += len(data)
        if self.shell.ended_at and self.offset == history.end and not self.told_end:
            self.peer.send(frames.message(Kind.EXIT, None))
            self.told_end = True
        if not self.shell.keys and self.keys_taken - self.keys_acknowledged >= frames.ACK_EVERY:
            self.peer.send(frames.message(Kind.ACK, self.keys_taken))
            self.keys_acknowledged = self.keys_taken

    def _skip_ahead(self) -> None:
        """Jump to the newest output, because what the viewer needs next is no longer kept."""
        history = self.shell.history
        notice = b"\r\n[cosmicac: older output was skipped]\r\n"
        self.offset = history.end
        self.peer.send(frames.message(Kind.GAP, {"offset": self.offset}))
        self.send_data(Kind.STDERR, notice + history.replay())


class Shell:
    """A terminal that the holder keeps, with its recent output, pending input and viewers."""

    def __init__(
        self, number: int, facts: dict[str, Any], stream: io.FileIO, log: int | None
    ) -> None:
        self.number = number
        self.facts = facts
        """The daemon's notes on the shell: the job, the container and the back end's handle."""
        self.stream = stream
        self.history = History()
        self.keys = bytearray()
        """Input that has not been written to the terminal yet."""
        self.keys_from: dict[str, int] = {}
        """How many bytes of input each recent client has sent, so that it can resume."""
        self.viewers: list[Viewer] = []
        self.opened_at = self.active_at = time.time()
        self.ended_at: float | None = None
        self._log = log
        self._burst_bytes = 0
        self._read_at = self._gathering_until = 0.0

    def describe(self) -> dict[str, Any]:
        return {
            **self.facts,
            "number": self.number,
            "viewers": len(self.viewers),
            "ended": self.ended_at is not None,
            "opened_at": self.opened_at,
            "active_at": self.active_at,
        }

    def add_viewer(self, peer: Peer, client: str, offset: int | None) -> Viewer:
        """Attach a client at an offset in the output. With no offset, replay the recent output."""
        self.keys_from[client] = self.keys_from.pop(client, 0)
        if len(self.keys_from) > _REMEMBERED_CLIENTS:
            del self.keys_from[next(iter(self.keys_from))]
        end = self.history.end
        viewer = Viewer(peer, self, client, end if offset is None else min(offset, end))
        self.viewers.append(viewer)
        self.active_at = time.time()
        opened = {**self.describe(), "offset": viewer.offset, "input": self.keys_from[client]}
        peer.send(frames.message(Kind.OPEN, opened))
        if offset is None and end:
            viewer.send_data(Kind.STDERR, self.history.replay())
        return viewer

    def take_keys(self, viewer: Viewer, keys: bytes) -> None:
        """Count a viewer's input, and queue it for the terminal."""
        viewer.keys_taken += len(keys)
        self.active_at = time.time()
        self.keys_from[viewer.client] = self.keys_from.get(viewer.client, 0) + len(keys)
        if not self.ended_at:
            self.keys += keys

    def type_keys(self) -> None:
        """Write as much of the queued input as the terminal accepts."""
        try:
            del self.keys[: os.write(self.stream.fileno(), self.keys)]
        except BlockingIOError:
            pass
        except OSError:
            self.keys.clear()

    def type_at_once(self, viewer: Viewer, keys: bytes) -> bool:
        """Queue input and write it now. Returns True if nothing is left to write or acknowledge."""
        self.take_keys(viewer, keys)
        if self.keys:
            self.type_keys()
        return not self.keys and viewer.keys_taken - viewer.keys_acknowledged < frames.ACK_EVERY

    def read_output(self) -> bytes | None:
        """Return the output that is ready, which may be empty, or None if the shell has ended."""
        try:
            return BUFFER.read(self.stream.fileno()) or None
        except BlockingIOError:
            return b""
        except OSError:
            return None

    def echo(self, output: bytes) -> bool:
        """Record new output. Returns True if it was short and went straight to the only viewer.

        That fast path is for each key's echo, which the general path makes a tenth slower.
        """
        passed = len(self.viewers) == 1 and self.viewers[0].pass_on(output)
        self.history.add(output)
        self.active_at = time.time()
        if self._log is not None:
            self._add_to_log(self._log, output)
        if not passed:
            self._detect_flood(len(output))
        return passed

    def _add_to_log(self, log: int, output: bytes) -> None:
        end = self.history.end
        with suppress(OSError):
            os.write(log, output)
            if (limit := self.facts.get("log_limit")) and end >> 22 != (end - len(output)) >> 22:
                holes.free_before(log, os.fstat(log).st_size - limit)

    def _detect_flood(self, count: int) -> None:
        """Pause reading briefly when much output arrives in small pieces, to batch it."""
        now = time.monotonic()
        self._burst_bytes = count + (
            self._burst_bytes if now - self._read_at < 2 * _GATHER_S else 0
        )
        self._read_at = now
        if self._burst_bytes > _FLOOD_BYTES and count < frames.CHUNK:
            self._burst_bytes = _FLOOD_BYTES // 2
            self._gathering_until = now + _GATHER_S

    def paused_until(self) -> float:
        """Return the monotonic time until which the shell's output should not be read.

        A slow viewer sets the pace, as over ssh. A stalled one is soon left behind.
        """
        until = self._gathering_until
        for viewer in self.viewers:
            if viewer.offset < self.history.end:
                until = max(until, viewer.progress_at + _STALL_TIMEOUT_S)
        return until

    def end(self) -> None:
        self.ended_at = time.time()
        self.keys.clear()
        self.stream.close()
        if self._log is not None:
            os.close(self._log)
