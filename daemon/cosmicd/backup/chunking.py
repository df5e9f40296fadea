"""Cutting a tar into chunks that other tars are likely to share, and joining it again.

Files' contents go in chunks of their own, apart from the headers, so a file's owner or time does
not keep it from being shared. A large file is cut into pieces. Small ones are joined in groups,
which end at names that their hashes choose, so an edit changes one group and shifts no other.

The tar's outline is a series of entries, each of which rebuilds a stretch of it from one such chunk
and some headers. It is stored in chunks too. Every function blocks.
"""

import io
import os
import struct
import zlib
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress

from cosmic.transfer import archive
from cosmicd.backup.packs import Damaged, Packs

UNNAMED = ""
"""Stands for the members whose names were in a damaged chunk of the outline."""
_PIECE_BYTES = 1 << 20
_GROUP_BYTES = 64 << 10
"""The mean size of a group, and the size from which a file is large."""
_OUTLINE_BYTES = 256 << 10
_ENTRY = struct.Struct("!32sI")
"""A chunk's digest, and the number of parts that follow."""
_PART = struct.Struct("!II")
"""The size of the header that follows, and how much of the chunk comes after it in the tar."""
_CHANGING_HEADERS = ("atime", "ctime")

_Part = tuple[bytes, bytes]
"""A header, and the content that comes after it."""


def _is_boundary(key: bytes, size: int, mean_size: int) -> bool:
    """Return whether to cut after an item, which is so for one in about `mean_size` bytes."""
    return zlib.crc32(key) / (1 << 32) < size / mean_size


def _pieces(blocks: Iterable[bytes]) -> Iterator[bytes]:
    rest = b""
    for block in blocks:
        rest += block
        while len(rest) > _PIECE_BYTES:
            yield rest[:_PIECE_BYTES]
            rest = rest[_PIECE_BYTES:]
    yield rest


def _groups(members: Iterable[archive.Member]) -> Iterator[list[_Part]]:
    """Yield the parts of the tar in order, in the groups whose contents make one chunk each."""
    group: list[_Part] = []
    group_bytes = 0
    for member, data in members:
        member.pax_headers = {
            key: text for key, text in member.pax_headers.items() if key not in _CHANGING_HEADERS
        }
        header = next(blocks := archive.exact_copy(member, data))
        if member.size >= _GROUP_BYTES:
            yield group
            for piece in _pieces(blocks):
                yield [(header, piece)]
                header = b""
            group, group_bytes = [], 0
            continue
        group.append((header, content := b"".join(blocks)))
        group_bytes += len(header) + len(content)
        is_last = _is_boundary(os.fsencode(member.name), len(content) + 512, _GROUP_BYTES)
        if is_last or group_bytes > _PIECE_BYTES:
            yield group
            group, group_bytes = [], 0
    yield group


def save(
    packs: Packs, members: Iterable[archive.Member], count: Callable[[int], None]
) -> list[str]:
    """Store a tar, and return the digests of its outline's chunks."""
    digests, outline = [], bytearray()
    for group in filter(None, _groups(members)):
        digest = packs.put(chunk := b"".join(content for _, content in group))
        count(len(chunk))
        parts = (_PART.pack(len(header), len(content)) + header for header, content in group)
        outline += (entry := _ENTRY.pack(digest, len(group)) + b"".join(parts))
        if _is_boundary(digest, len(entry), _OUTLINE_BYTES) or len(outline) > _PIECE_BYTES:
            digests.append(packs.put(bytes(outline)).hex())
            outline.clear()
    return [*digests, packs.put(bytes(outline)).hex()]


def _entries(outline: bytes) -> Iterator[tuple[bytes, list[tuple[bytes, int]]]]:
    """Yield each entry as its chunk's digest, with the header and the size of each part."""
    position = 0
    while position < len(outline):
        digest, number_of_parts = _ENTRY.unpack_from(outline, position)
        parts, position = [], position + _ENTRY.size
        for _ in range(number_of_parts):
            header_bytes, size = _PART.unpack_from(outline, position)
            position += _PART.size + header_bytes
            parts.append((outline[position - header_bytes : position], size))
        yield digest, parts


def _stored_parts(
    packs: Packs, digests: Iterable[str], count: Callable[[int], None]
) -> Iterator[tuple[bytes | None, bytes | None]]:
    """Yield the parts of a stored tar, with None for whatever is damaged.

    A damaged chunk of the outline gives one part, with neither header nor content.
    """
    for outline_digest in digests:
        try:
            entries = list(_entries(packs.get(bytes.fromhex(outline_digest))))
        except (Damaged, struct.error):
            yield None, None
            continue
        for digest, parts in entries:
            chunk, offset = b"", 0
            with suppress(Damaged):
                count(len(chunk := packs.get(digest)))
            for header, size in parts:
                content = chunk[offset : offset + size]
                yield header, content if len(content) == size else None
                offset += size


def load(packs: Packs, digests: Iterable[str], count: Callable[[int], None]) -> Iterator[bytes]:
    """Yield the bytes of the tar whose outline has these chunks."""
    for header, content in _stored_parts(packs, digests, count):
        if header is None or content is None:
            raise Damaged(advice="`restore --skip-damaged` brings back its other files.")
        yield header
        yield content
    yield archive.END


def _name_in(header: bytes) -> str:
    member, _ = next(archive.members(io.BytesIO(header)))
    return member.name


def find_damage(packs: Packs, digests: Iterable[str], count: Callable[[int], None]) -> set[str]:
    """Return the names of a stored tar's damaged members, with `UNNAMED` if headers are lost."""
    names: set[str] = set()
    last_header, may_have_more = b"", False
    for header, content in _stored_parts(packs, digests, count):
        if header is None and not (last_header or names):
            # Without its first member, a folder's tar could be unpacked at the wrong depth.
            raise Damaged("The list of its files")
        if header is None:
            names |= {UNNAMED, _name_in(last_header)} if may_have_more else {UNNAMED}
            last_header, may_have_more = b"", False
        elif last_header := header or last_header:
            if content is None:
                names.add(_name_in(last_header))
            may_have_more = content is None or len(content) == _PIECE_BYTES
    return names


def load_without(
    packs: Packs, digests: Iterable[str], count: Callable[[int], None], damaged: Container[str]
) -> Iterator[bytes]:
    """Yield the bytes of a stored tar, without the members that `find_damage` has named."""
    is_kept = False
    for header, content in _stored_parts(packs, digests, count):
        if header != b"":
            is_kept = header is not None and _name_in(header) not in damaged
        if is_kept:
            if header is None or content is None:
                raise Damaged
            yield header
            yield content
    yield archive.END
