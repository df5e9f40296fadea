"""A tar less what another machine has already, and such a tar made whole. All of it blocks."""

import hashlib
import re
import tarfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO
from urllib.parse import quote, unquote_to_bytes

from cosmic.protocol.errors import Invalid
from cosmic.transfer import archive
from cosmicd.transfer.contents import blocks_of
from cosmicd.transfer.held_contents import HeldContents

Index = dict[str, tuple[bool, int, str]]
"""As `Holdings.files`."""

_REFERENCE = b"R"
"""The type of a member whose content is named by the SHA-256 in the place of a link's target."""
_IN_MEMORY = 16 << 20
# Two builds of one environment differ in their times. Python minds those only of its sources.
_TIME_COUNTS_BELOW = 1 << 20
_THE_ENGINES = re.compile(
    r"(?:dev|proc|sys)(?:/.*)?|etc/(?:hosts|hostname|resolv\.conf|mtab)"
    r"|\.dockerenv|run/\.containerenv|\.?",
    re.DOTALL,
)


def _written(member: tarfile.TarInfo, data: IO[bytes] | None) -> Iterator[bytes]:
    """With its extended attributes, which a GNU header would lose."""
    member.type = tarfile.REGTYPE if data else member.type
    kept = member.pax_headers.items()
    member.pax_headers = {k: v for k, v in kept if k != "size" and not k.startswith("GNU.sparse")}
    yield member.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")
    if data:
        yield from archive.content(data, member.size, member.name)


def _digest_of(data: IO[bytes], copy: IO[bytes] | None = None) -> str:
    digest = hashlib.sha256()
    for block in blocks_of(data):
        digest.update(block)
        if copy:
            copy.write(block)
    if copy:
        copy.seek(0)
    return digest.hexdigest()


def _name_in_index(name: str) -> str:
    return quote(name.removeprefix("./"), errors="surrogateescape")


def _key_of(member: tarfile.TarInfo, content: str) -> str:
    is_dated = member.isreg() and member.size < _TIME_COUNTS_BELOW
    xattrs = sorted(each for each in member.pax_headers.items() if ".xattr." in each[0])
    facts = member.type, member.mode & 0o7777, member.uid, member.gid, member.linkname, xattrs
    text = ascii((facts, is_dated and int(member.mtime), content))
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def _own_members(
    reader: archive.ChunkReader,
) -> Iterator[tuple[str, tarfile.TarInfo, IO[bytes] | None]]:
    for member, data in archive.members(reader):
        if not _THE_ENGINES.fullmatch(name := _name_in_index(member.name)):
            yield name, member, data
    reader.read_to_end()


def index_of(root: archive.ChunkReader) -> Index:
    return {
        name: (member.isdir(), member.size, _key_of(member, _digest_of(data) if data else ""))
        for name, member, data in _own_members(root)
    }


class DiskChanges:
    """What makes another machine's image into this root disk, as a layer's files."""

    def __init__(self, basis: Index, spool: Path) -> None:
        self._unseen = dict(basis)
        self._retyped: list[str] = []
        self._spool = spool

    def tar(self, root: archive.ChunkReader) -> Iterator[bytes]:
        sent: set[str] = set()
        for name, member, data in _own_members(root):
            was_folder, size, key = self._unseen.pop(name, (member.isdir(), -1, ""))
            if was_folder != member.isdir():
                self._retyped.append(name)
            with SpooledTemporaryFile(_IN_MEMORY, dir=str(self._spool)) as copy:
                content = ""
                if data and size == member.size:
                    content, data = _digest_of(data, copy), copy
                # A file that is written anew loses its other names.
                is_cut_off = member.islnk() and _name_in_index(member.linkname) in sent
                if is_cut_off or _key_of(member, content) != key:
                    sent.add(name)
                    member.name = f"./{member.name.removeprefix('./')}"
                    member.pax_headers = {
                        k: v for k, v in member.pax_headers.items() if k != "path"
                    }
                    yield from _written(member, data)
        yield archive.END

    def retyped(self) -> bytes:
        return _as_list(self._retyped)

    def removed(self) -> bytes:
        """Known once `tar` has ended. What was under a retyped folder has gone with it."""
        gone, names = {*self._unseen, *self._retyped}, self._unseen
        return _as_list([name for name in names if name.rpartition("/")[0] not in gone])


def _as_list(names: list[str]) -> bytes:
    return b"".join(b"./" + unquote_to_bytes(name) + b"\0" for name in names)


def referring(
    tar: archive.ChunkReader, contents: Mapping[str, int], spool: Path
) -> Iterator[bytes]:
    """The tar, with a reference in place of each of these contents."""
    sizes = set(contents.values()) - {0}
    for member, data in archive.members(tar):
        with SpooledTemporaryFile(_IN_MEMORY, dir=str(spool)) as copy:
            if data and member.size in sizes:
                digest, data = _digest_of(data, copy), copy
                if contents.get(digest) == member.size:
                    member.type, member.linkname, member.size, data = _REFERENCE, digest, 0, None
            yield from _written(member, data)
    tar.read_to_end()
    yield archive.END


def made_whole(tar: archive.ChunkReader, contents: HeldContents) -> Iterator[bytes]:
    for member, data in archive.members(tar):
        if member.type != _REFERENCE:
            yield from _written(member, data)
            continue
        if not re.fullmatch("[0-9a-f]{64}", member.linkname):
            raise Invalid(f"{member.name[:200]!r} refers to no content.")
        with contents.open(member.linkname) as file:
            member.size, member.linkname = file.seek(0, 2), ""
            file.seek(0)
            yield from _written(member, file)
    tar.read_to_end()
    yield archive.END
