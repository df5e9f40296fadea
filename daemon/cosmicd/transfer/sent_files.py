"""Finding the files that a running job changed while they were being copied out of it."""

import hashlib
import heapq
import os
import re
import tarfile
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from cosmic.transfer import archive, changing_files, sparse
from cosmic.transfer.tree import Versions
from cosmicd.backends.interface.access import Access
from cosmicd.backends.shell import ScriptFailed, Shell
from cosmicd.guest.scripts import script_text
from cosmicd.model.observation import Target

_STAT = script_text("files/birth_time.sh") + script_text("files/stat_files.sh")
_HASH = script_text("files/birth_time.sh") + script_text("files/hash_files.sh")
_STAT_LINE = re.compile(rb"^(\d{1,19}) (-?\d{1,19}) (\S+) \./(.*?)//\n", re.MULTILINE | re.DOTALL)
_MOUNT_POINT = re.compile(r"^\S+ (/\S+) ", re.MULTILINE)
_OPEN_LINE = re.compile(rb"^open (\S+)$", re.MULTILINE)
_HASH_LINE = re.compile(rb"(?m)^file (\S+) (\d{1,19}) (\S*) (\S*) ([0-9a-f]{64})")
_TIME = re.compile(rb"[1-9]\d{0,18}\.\d{3}")
_MADE_EMPTY_WITHIN_S = 0.02
_EXIT_NO_TOOLS = 44
_MAX_OUTPUT_BYTES = 1 << 30
_MAX_HASHED = 100
FRESH_S = 3
"""A file this new may be half written, and its mtime in whole seconds may hide a further change."""


@dataclass(slots=True)
class _Sent:
    """The version of a file that was sent."""

    size: int
    mtime: int
    opened_at: int
    digest: str | None = None
    """Its SHA-256, if it was fresh."""
    is_log: bool = False
    is_unchecked: bool = False
    """Whether it was fresh and has holes, which could take hours to hash. It is sent again."""


class Sampled:
    """Reads a file's content, and keeps its `start` for `changing_files.is_log`."""

    def __init__(self, data: archive.Readable) -> None:
        self._data, self.start = data, b""

    def read(self, size: int) -> bytes:
        block = self._data.read(size)
        self.start = self.start or block[: changing_files.SAMPLE_BYTES]
        return block


class _Hashing:
    """Reads a fresh file's content, and records its digest and whether it is a log."""

    def __init__(self, name: str, data: archive.Readable, sent: _Sent) -> None:
        self._name, self._data, self._sent = name, Sampled(data), sent
        self._hash = hashlib.sha256()
        sent.digest = self._hash.hexdigest()

    def read(self, size: int) -> bytes:
        block = self._data.read(size)
        self._sent.is_log = changing_files.is_log(self._name, self._data.start)
        self._hash.update(block)
        self._sent.digest = self._hash.hexdigest()
        return block


async def versions_on_disk(access: Access, target: Target, paths: Iterable[str]) -> Versions:
    """Return the version of each of these absolute paths that is on a running job's own disk."""
    shell = Shell.in_job(access, target, as_root=True)
    # The disk has a placeholder under each mounted file, such as /etc/hosts.
    table = await shell.run("list the mounts", "cat /proc/self/mounts", check=False)
    mounts = tuple(f"{point}/" for point in _MOUNT_POINT.findall(os.fsdecode(table)))
    own = "".join(f".{path}\0" for path in paths if not f"{path}/".startswith(mounts))
    lines = await shell.run(
        "check the copy",
        _STAT,
        "/",
        stdin=os.fsencode(own),
        check=False,
        most_bytes=_MAX_OUTPUT_BYTES,
    )
    found = _STAT_LINE.findall(lines)
    return {f"/{os.fsdecode(name)}": (int(size), int(mtime)) for size, mtime, _, name in found}


class SentFiles:
    """Records the files that pass, and then compares them with the job's own.

    The members' names must be paths from the folder that has `path`.
    """

    def __init__(self, access: Access, target: Target, path: str) -> None:
        self._access, self._target, self._path = access, target, path
        self._files: dict[str, _Sent] = {}

    def record(self, found: Iterable[archive.Member]) -> Iterator[archive.Member]:
        for member, data in found:
            yield member, self._record(member, data)

    def _record(
        self, member: tarfile.TarInfo, data: archive.Readable | None
    ) -> archive.Readable | None:
        if member.islnk() and member.linkname in self._files:
            self._files[member.name] = self._files[member.linkname]
        elif data:
            now = time.time()
            self._files[member.name] = sent = _Sent(member.size, int(member.mtime), int(now))
            is_fresh = abs(now - member.mtime) < FRESH_S
            if is_fresh and sparse.has_holes(member):
                sent.is_unchecked = True
            elif is_fresh:
                member.sparse = None
                return _Hashing(member.name, data, sent)
        return data

    async def changed(self) -> list[str]:
        """Return the recorded files that may not have been sent whole, and forget them all."""
        files, self._files = self._files, {}
        fresh = (name for name, sent in files.items() if sent.digest)
        hashed = heapq.nlargest(_MAX_HASHED, fresh, key=lambda name: files[name].mtime)
        try:
            stat_changed = await self._changed_by_stat(files)
        except ScriptFailed as error:
            if error.exit_code == _EXIT_NO_TOOLS:
                return []
            raise
        content_changed = await self._changed_by_content({name: files[name] for name in hashed})
        unchecked = {name for name, sent in files.items() if sent.is_unchecked}
        return sorted((stat_changed - set(hashed)) | content_changed | unchecked)

    async def _run(self, script: str, words: list[str], as_root: bool) -> bytes:
        if not words:
            return b""
        return await Shell.in_job(self._access, self._target, as_root).run(
            "check the copy",
            script,
            self._path,
            stdin=os.fsencode("\0".join([*words, ""])),
            most_bytes=_MAX_OUTPUT_BYTES,
        )

    async def _changed_by_stat(self, files: dict[str, _Sent]) -> set[str]:
        """Return the files whose size or time differs now, unless a new file has taken the name."""
        changed = set()
        lines = await self._run(_STAT, [f"./{name}" for name in files], as_root=True)
        for size, mtime, birth, name in _STAT_LINE.findall(lines):
            sent = files.get(os.fsdecode(name))
            if sent and (int(size), max(0, int(mtime))) != (sent.size, max(0, sent.mtime)):
                is_replaced = birth.isdigit() and int(birth) > sent.opened_at
                if not is_replaced:
                    changed.add(os.fsdecode(name))
        return changed

    async def _changed_by_content(self, files: dict[str, _Sent]) -> set[str]:
        """Return the files that differ from what was sent, or that are still being written."""
        words = [word for name, sent in files.items() for word in (str(sent.size), f"./{name}")]
        # Root in a container may not look at another user's processes, but that user may.
        output = await self._run(_HASH, words, as_root=False)
        being_written = set(_OPEN_LINE.findall(output))
        whole = set()
        for (name, sent), answer in zip(files.items(), _HASH_LINE.findall(output), strict=False):
            inode, size, birth, mtime, digest = answer
            is_open = inode in being_written or (size == b"0" and not _was_made_empty(birth, mtime))
            is_finished = int(size) == sent.size and not is_open
            if digest.decode() == sent.digest and (is_finished or sent.is_log):
                whole.add(name)
        return files.keys() - whole


def _was_made_empty(birth: bytes, mtime: bytes) -> bool:
    """Return whether an empty file is known never to have had content.

    Any other may be about to be rewritten: `open` empties a file before the program has a
    descriptor for it, and can stall in between. It is taken only once it is no longer fresh.
    """
    is_known = _TIME.fullmatch(birth) and _TIME.fullmatch(mtime)
    return bool(is_known) and float(mtime) - float(birth) <= _MADE_EMPTY_WITHIN_S
