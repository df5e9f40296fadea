"""Output for a client that may be suspended, and must not hold a training run up meanwhile."""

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
_LONGEST_ABSENCE_S = 24 * 3600


class Backlog:
    """A client that is slow sets the pace. For one that is silent, output waits here or is dropped.

    `deliver` must run beside whatever writes.
    """

    def __init__(self, link: Link, where_else: str) -> None:
        self._link = link
        self._where_else = where_else
        self._pieces: deque[tuple[Kind, bytes]] = deque()
        self._size = self._dropped = 0
        self._added = asyncio.Event()
        self._taken = asyncio.Event()

    async def write(self, kind: Kind, data: bytes) -> None:
        while self._size > frames.CHUNK and self._link.silent_for_s < frames.SILENCE_S:
            await self._some_taken()
        if self._size > KEPT_BYTES:
            self._dropped += len(data)
        else:
            self._tell_of_gap()
            self._add(kind, data)

    async def finish(self) -> None:
        self._tell_of_gap()
        while self._pieces:
            if self._link.silent_for_s > _LONGEST_ABSENCE_S:
                raise Disconnected("The client fell silent.")
            await self._some_taken()

    async def deliver(self) -> None:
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

    def _tell_of_gap(self) -> None:
        if self._dropped:
            missed, self._dropped = format_size(self._dropped), 0
            notice = f"\ncosmicac: {missed} of output was missed while this was suspended. "
            self._add(Kind.STDERR, f"{notice}{self._where_else}\n".encode())

    async def _some_taken(self) -> None:
        """Or a second has passed."""
        self._taken.clear()
        await aio.wait_at_most(1, self._taken)
