"""Between the daemon and the holder, each frame has its length in front of it."""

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
