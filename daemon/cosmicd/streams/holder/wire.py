"""Framing between the daemon and the holder: each frame is prefixed with its length."""

from collections.abc import Iterator

HEADER_BYTES = 4


def pack(frame: bytes) -> bytes:
    return len(frame).to_bytes(HEADER_BYTES, "big") + frame


def unpack(buffer: bytearray) -> Iterator[bytes]:
    """Take the whole frames off the front of `buffer`."""
    while len(buffer) >= HEADER_BYTES:
        end = HEADER_BYTES + int.from_bytes(buffer[:HEADER_BYTES], "big")
        if len(buffer) < end:
            return
        frame = bytes(buffer[HEADER_BYTES:end])
        del buffer[:end]
        yield frame


def is_few_keys(data: bytes) -> bool:
    """Return whether `data` is exactly one short STDIN frame."""
    return len(data) < 64 and data[: HEADER_BYTES + 1] == b"\0\0\0%c\0" % max(
        0, len(data) - HEADER_BYTES
    )
