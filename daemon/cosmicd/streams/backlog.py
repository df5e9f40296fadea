"""Buffered output for a client that may be suspended, and must not block a training run."""

import asyncio
from collections import deque

from cosmic.protocol import frames
from cosmic.protocol.errors import Disconnected
from cosmic.protocol.frames import Kind
from cosmic.rules.units import format_size
from cosmicd import aio
from cosmicd.streams.link import Link

KEPT_BYTES = 8 << 20
# Each piece costs this much memory beyond its own bytes.
_OVERHEAD_BYTES = 128
_MAX_SILENCE_S = 24 * 3600


class Backlog:
    """A queue of output for one client.

    A slow client slows the writer down. For a silent client, output is kept up to `KEPT_BYTES` and
    then dropped.

    `deliver` must run beside whatever writes.
    """

    def __init__(self, link: Link, missed_output_hint: str) -> None:
        self._link = link
        self._missed_output_hint = missed_output_hint
        self._pieces: deque[tuple[Kind, bytes]] = deque()
        self._size = self._dropped = 0
        self._added = asyncio.Event()
        self._taken = asyncio.Event()

    async def write(self, kind: Kind, data: bytes) -> None:
        while self._size > frames.CHUNK and self._link.silent_for_s < frames.SILENCE_S:
            await self._wait_for_progress()
        if self._size > KEPT_BYTES:
            self._dropped += len(data)
        else:
            self._report_gap()
            self._add(kind, data)

    async def finish(self) -> None:
        """Wait until all queued output has been sent."""
        self._report_gap()
        while self._pieces:
            if self._link.silent_for_s > _MAX_SILENCE_S:
                raise Disconnected("The client fell silent.")
            await self._wait_for_progress()

    async def deliver(self) -> None:
        """Send queued output to the client, until cancelled."""
        while True:
            while not self._pieces:
                self._added.clear()
                await self._added.wait()
            await self._link.write(*self._pieces[0])
            self._size -= len(self._pieces.popleft()[1]) + _OVERHEAD_BYTES
            self._taken.set()

    def _add(self, kind: Kind, data: bytes) -> None:
        self._pieces.append((kind, data))
        self._size += len(data) + _OVERHEAD_BYTES
        self._added.set()

    def _report_gap(self) -> None:
        if self._dropped:
            missed, self._dropped = format_size(self._dropped), 0
            notice = f"\ncosmicac: {missed} of output was missed while this was suspended. "
            self._add(Kind.STDERR, f"{notice}{self._missed_output_hint}\n".encode())

    async def _wait_for_progress(self) -> None:
        """Wait until a piece has been sent, or for one second."""
        self._taken.clear()
        await aio.wait_at_most(1, self._taken)
