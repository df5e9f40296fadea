"""A shell's newest output, addressed by how many bytes came before."""

import re

from cosmic.protocol.terminal_modes import Modes
from cosmicd.guest.replay_buffer import ReplayBuffer

KEPT_BYTES = 2 << 20
REPLAYED_BYTES = 64 << 10
_TRIM_BYTES = 256 << 10

# A terminal would answer these queries again on a replay, and the answer would be typed into the
# shell.
_TERMINAL_QUERIES = re.compile(
    rb"\x1b\[[?>=]?[\d;]*(?:[cnt]|\$p)|\x1b\[>0?q|\x1b\[\?u|\x1b\][\d;]+\?(?:\x07|\x1b\\)"
    rb"|\x1bP[+$]q[^\x1b]{0,200}\x1b\\"
)


class History(ReplayBuffer):
    """The output between the offsets `start` and `end`, and the terminal modes that it set."""

    def __init__(self) -> None:
        super().__init__()
        self._modes = Modes()
        self._modes_end = 0

    def add(self, data: bytes) -> None:
        super().add(data)
        if self.end - self.start > KEPT_BYTES:
            self._follow_modes_to(self.start + _TRIM_BYTES)
            self.drop_before(self.start + _TRIM_BYTES)

    def _follow_modes_to(self, offset: int) -> None:
        if offset > self._modes_end:
            self._modes.feed(self.read(self._modes_end, offset - self._modes_end))
            self._modes_end = offset

    def replay(self) -> bytes:
        """Return the bytes that bring a new terminal up to date: its modes, then recent output."""
        offset = max(0, self.end - REPLAYED_BYTES)
        if offset:
            # Begin between characters and between escape sequences.
            boundary = re.search(rb"\n|(?=\x1b)|\r", self.read(offset, 4096))
            offset += boundary.end() if boundary else 0
        self._follow_modes_to(offset)
        return self._modes.enter() + _TERMINAL_QUERIES.sub(b"", self.read(offset, REPLAYED_BYTES))
