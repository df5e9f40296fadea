"""The frames of every websocket stream: one byte for the kind, then the payload.

Both ends always keep reading, so a resize or a signal never waits behind data. Data is paced by
credit instead: a sender stays within WINDOW bytes of the total that the receiver has acknowledged.
docs/reference/api.md describes the exchange.
"""

import json
import mmap
import os
import socket
from enum import IntEnum
from typing import Any

WINDOW = 1 << 20
CHUNK = 1 << 17
ACK_EVERY = WINDOW // 8
MAX_FRAME = CHUNK + 1
PING_EVERY_S = 5.0
SILENCE_S = 20.0


class Kind(IntEnum):
    """The kind of a frame, which is its first byte."""

    STDIN = 0
    STDOUT = 1
    STDERR = 2
    EOF = 3
    ACK = 4
    OPEN = 5
    RESIZE = 6
    SIGNAL = 7
    EXIT = 8
    ERROR = 9
    PING = 10
    GAP = 11


class ReadBuffer:
    """A reusable buffer for reads. A plain large read maps and unmaps memory, even for one key."""

    def __init__(self, size: int = CHUNK) -> None:
        self._space = memoryview(mmap.mmap(-1, size))

    def read(self, descriptor: int) -> bytes:
        return self._space[: os.readv(descriptor, [self._space])].tobytes()

    def receive(self, stream: socket.socket) -> bytes:
        return self._space[: stream.recv_into(self._space)].tobytes()


def data(kind: Kind, payload: bytes | bytearray = b"") -> bytes:
    """Return a frame whose payload is raw bytes."""
    return bytes((kind,)) + payload


def message(kind: Kind, value: object) -> bytes:
    """Return a control frame, whose payload is JSON."""
    return data(kind, json.dumps(value).encode())


def value_of(frame: bytes) -> Any:
    """Return the decoded JSON of a control frame."""
    return json.loads(frame[1:])
