"""The client's side of a shell in a job, which survives lost connections."""

from __future__ import annotations

import os
import select
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from cosmic.client.streams.relay import Exit, Relay
from cosmic.client.transport.channel import Channel
from cosmic.client.transport.reconnect import UNTIL_INTERRUPTED, Outage
from cosmic.protocol import frames
from cosmic.protocol.errors import Disconnected, Unavailable
from cosmic.protocol.frames import Kind
from cosmic.protocol.terminal_modes import Modes

ESCAPE = b"\x1e"
DETACH_KEYS = (ESCAPE + b"d", ESCAPE + b".", ESCAPE + b"\x04")
DETACH_HELP = "Ctrl-^ then d"
QUIET_RECONNECT_S = 3.0
_RECONNECTING = f"connection lost; the shell goes on. Reconnecting ({DETACH_HELP} quits)"


class Detached(Exception):
    """The user has left the shell, which keeps running."""


class TerminalRelay(Relay):
    """A relay that tracks the modes that the far end sets, so that the terminal can be restored."""

    def __init__(self, stdin: int, stdout: int) -> None:
        super().__init__(stdin, stdout, stdout)
        self.modes = Modes()

    def on_output(self, frame: bytes) -> None:
        self.modes.feed(frame[1:])


class ShellView(TerminalRelay):
    """A relay to a shell that reconnects, and resumes the output and keys where they stopped."""

    def __init__(self, stdin: int, stdout: int, say: Callable[[str], None]) -> None:
        super().__init__(stdin, stdout)
        self.client = os.urandom(12).hex()
        self._say = say
        self._offset = 0
        self._escape_pending = False
        self._keys = bytearray()
        """The keys that were typed, and are not yet known to have reached the shell."""
        self._keys_start = 0

    def attend(self, channel: Channel, reopen: Callable[[dict[str, Any]], Channel]) -> Exit:
        """Relay until the shell ends, whatever happens to the connection. Raises `Detached`."""
        while True:
            try:
                return self.run(channel)
            except Disconnected:
                self.finish_writing()
                channel = self._reconnect(reopen)

    def _reconnect(self, reopen: Callable[[dict[str, Any]], Channel]) -> Channel:
        outage, is_reported = Outage(UNTIL_INTERRUPTED), False
        while True:
            try:
                channel = reopen({"client": self.client, "offset": self._offset})
            except (Disconnected, Unavailable) as error:
                if not is_reported and outage.duration_s > QUIET_RECONNECT_S:
                    self._say(_RECONNECTING)
                    is_reported = True
                outage.pause(error, self._take_keys_for)
            else:
                if is_reported:
                    self._say("reconnected")
                return channel

    def _take_keys_for(self, seconds: float) -> None:
        """Wait up to this long for keys while disconnected, and keep them to send later."""
        assert self.stdin is not None
        readers = [self.stdin] if len(self._keys) < frames.WINDOW - frames.CHUNK else []
        if select.select(readers, [], [], seconds)[0]:
            keys, detach = self._split_escape(os.read(self.stdin, frames.CHUNK) or DETACH_KEYS[0])
            self._keys += keys
            if detach:
                raise Detached

    def _split_escape(self, typed: bytes) -> tuple[bytes, bool]:
        """Return the keys that are for the shell, and whether the user then asked to detach."""
        if not self._escape_pending and ESCAPE not in typed:
            return typed, False
        typed = ESCAPE * self._escape_pending + typed
        if positions := [typed.index(keys) for keys in DETACH_KEYS if keys in typed]:
            return typed[: min(positions)], True
        self._escape_pending = typed.endswith(ESCAPE)
        return typed.removesuffix(ESCAPE), False

    def on_open(self, channel: Channel) -> None:
        self._offset = channel.opened["offset"]
        self.on_acknowledged(channel.opened["input"] - self._keys_start)
        for start in range(0, len(self._keys), frames.CHUNK):
            super().on_input(channel, bytes(self._keys[start : start + frames.CHUNK]))

    def on_acknowledged(self, count: int) -> None:
        del self._keys[:count]
        self._keys_start += count

    def on_input(self, channel: Channel, data: bytes) -> None:
        keys, detach = self._split_escape(data)
        self._keys += keys
        try:
            if keys:
                super().on_input(channel, keys)
        finally:
            if detach:
                self.on_input_end(channel)

    def on_input_end(self, channel: Channel) -> None:
        with suppress(Disconnected):
            super().on_input_end(channel)
        raise Detached

    def on_output(self, frame: bytes) -> None:
        super().on_output(frame)
        if frame[0] == Kind.STDOUT:
            self._offset += len(frame) - 1

    def on_other(self, frame: bytes) -> None:
        if frame[0] == Kind.GAP:
            self._offset = frames.value_of(frame)["offset"]
