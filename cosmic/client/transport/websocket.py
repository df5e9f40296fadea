"""The client's half of RFC 6455, for binary messages and no extensions.

The websockets package does the same, but importing it is a fifth of the time to open a shell, and
its parser makes a key's echo slower than over ssh.
"""

from __future__ import annotations

import os

BINARY, CONTINUATION, CLOSE, PING, PONG = 0x2, 0x0, 0x8, 0x9, 0xA
_LAST, _MASKED = 0x80, 0x80
_TWO_BYTES, _EIGHT_BYTES = 126, 127


def encode(opcode: int, payload: bytes) -> bytes:
    size = len(payload)
    if size < _TWO_BYTES:
        head = bytes((_LAST | opcode, _MASKED | size))
    elif size < 1 << 16:
        head = bytes((_LAST | opcode, _MASKED | _TWO_BYTES)) + size.to_bytes(2, "big")
    else:
        head = bytes((_LAST | opcode, _MASKED | _EIGHT_BYTES)) + size.to_bytes(8, "big")
    key = os.urandom(4)
    mask = int.from_bytes((key * (size // 4 + 1))[:size], "little")
    return head + key + (int.from_bytes(payload, "little") ^ mask).to_bytes(size, "little")


class Decoder:
    def __init__(self) -> None:
        self._unread = b""
        self._fragments = b""

    def feed(self, data: bytes) -> list[tuple[int, bytes]]:
        """Return the opcode and payload of each message that `data` completes."""
        data, at, messages = self._unread + data, 0, []
        while len(data) - at >= 2:
            size, start = data[at + 1], at + 2
            if size >= _TWO_BYTES:
                start += 2 if size == _TWO_BYTES else 8
                size = int.from_bytes(data[at + 2 : start], "big")
            if len(data) < start + size:
                break
            first, payload, at = data[at], data[start : start + size], start + size
            if not first & _LAST:
                self._fragments += payload
            elif first == _LAST | CONTINUATION:
                messages.append((BINARY, self._fragments + payload))
                self._fragments = b""
            else:
                messages.append((first & 0xF, payload))
        self._unread = data[at:]
        return messages
