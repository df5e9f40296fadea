"""The buffer from which a terminal's output or input is sent again after a lost connection.

It also runs in pods, on the image's Python, from 3.8.
"""


class ReplayBuffer:
    """The bytes of a stream between the offsets `start` and `end`."""

    def __init__(self) -> None:
        self.start = self.end = 0
        self._bytes = bytearray()

    def add(self, data: bytes) -> None:
        self._bytes += data
        self.end += len(data)

    def drop_before(self, offset: int) -> None:
        """Forget the bytes before `offset`, which must not be past `end`."""
        if offset > self.start:
            del self._bytes[: offset - self.start]
            self.start = offset

    def read(self, offset: int, length: int) -> bytearray:
        """Return up to `length` bytes from `offset`, or from `start` if that is later."""
        first = max(0, offset - self.start)
        return self._bytes[first : first + length]
