"""Listing files by content. A file is read only if it has changed since it was last sent."""

from __future__ import annotations

import hashlib
import heapq
import itertools
import json
import os
import stat
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from cosmic import paths
from cosmic.client.project.secret_files import may_be_secret
from cosmic.protocol.errors import Conflict, TooLarge
from cosmic.protocol.limits import MAX_UPLOAD_BYTES, MAX_UPLOAD_FILES
from cosmic.rules.units import format_size
from cosmic.transfer import archive, changing_files, links
from cosmic.transfer.file_list import FILE, FOLDER, LINK, PROGRAM, FileList, Item

_MAX_CACHED_SCANS = 50
_HASH_TRIES = 3
_MAX_MTIME = 10**11 - 1


@dataclass
class Scan:
    """The files that one scan found, with what the next scan needs to skip unchanged ones."""

    files: FileList = field(default_factory=dict)
    stamps: dict[str, int] = field(default_factory=dict)
    """A number for each file, which any change to that file would change."""
    secrets: list[str] = field(default_factory=list)
    list_id: str | None = None
    """The daemon's id for this list of files, once it has the list."""


def _memory(key: str) -> Path:
    """Return the cache file of the scan with this key."""
    return paths.upload_cache() / f"{hashlib.sha256(os.fsencode(key)).hexdigest()[:24]}.scan"


def recall(key: str) -> Scan:
    """Return the scan that is cached under this key, or an empty one."""
    with suppress(OSError, ValueError, TypeError, KeyError):
        cached = json.loads(_memory(key).read_bytes())
        return Scan(
            **{**cached, "files": {name: Item(*fields) for name, fields in cached["files"].items()}}
        )
    return Scan()


def remember(key: str, scan: Scan) -> None:
    """Cache a scan. The cache only saves time, so a full or read-only home is not an error."""
    with suppress(OSError):
        (file := _memory(key)).parent.mkdir(0o700, parents=True, exist_ok=True)
        partial = file.with_suffix(f".{os.urandom(6).hex()}")
        partial.write_text(json.dumps(vars(scan)))
        partial.replace(file)
        for old in sorted(file.parent.iterdir(), key=os.path.getmtime)[:-_MAX_CACHED_SCANS]:
            old.unlink()


def _within_limits(
    entries: Iterable[tuple[str, str]], fix: str
) -> list[tuple[str, str, os.stat_result]]:
    """Return each entry with its `lstat`, or raise `TooLarge` if the upload is over a limit."""
    listed = []
    for path, name in itertools.islice(entries, MAX_UPLOAD_FILES + 1):
        # Editors make and remove files all the time.
        try:  # noqa: SIM105
            listed.append((path, name, os.lstat(path)))
        except FileNotFoundError:
            pass
    sizes = [
        (file_stat.st_size, name)
        for _, name, file_stat in listed
        if stat.S_ISREG(file_stat.st_mode)
    ]
    total = sum(size for size, _ in sizes)
    if len(listed) > MAX_UPLOAD_FILES:
        problem = f"has over {MAX_UPLOAD_FILES:,} files, which is the limit"
    elif total > MAX_UPLOAD_BYTES:
        problem = f"is {format_size(total)}, and the limit is {format_size(MAX_UPLOAD_BYTES)}"
    else:
        return listed
    largest = "".join(
        f"\n{format_size(size):>10}  {name}" for size, name in heapq.nlargest(5, sizes)
    )
    raise TooLarge(f"The upload {problem}. The largest files are:{largest}\n{fix}")


def stamp_of(found: os.stat_result) -> int:
    """Return a number that changes whenever the file does."""
    return hash((found.st_ino, found.st_mode, found.st_size, found.st_mtime_ns, found.st_ctime_ns))


def is_settled(found: os.stat_result) -> bool:
    """Return whether the file's last change is old enough for its stamp to be trusted.

    A second change within one tick of the file system's clock would leave the stamp as it is.
    """
    tick_s = 0.02 if found.st_ctime_ns % 10**9 else 2
    return time.time() - found.st_ctime > tick_s


def _hash_file(path: str, name: str) -> tuple[Item, bool]:
    """Hash a whole version of a file, and return its item and whether it may hold a secret."""
    with open(path, "rb", buffering=0) as opened:
        for _ in range(_HASH_TRIES):
            if not (file := changing_files.settled_version(opened.fileno(), name)):
                break
            digest, start = hashlib.sha256(), b""
            with suppress(Conflict):
                for block in archive.blocks(file, file.status.st_size, name):
                    digest.update(block)
                    start = start or block
                kind = PROGRAM if file.status.st_mode & stat.S_IXUSR else FILE
                mtime = min(max(0, int(file.status.st_mtime)), _MAX_MTIME)
                item = Item(kind, file.status.st_size, value=digest.hexdigest()).dated(mtime)
                return item, may_be_secret(name, start)
    raise changing_files.kept_changing([name], "Nothing was sent. .cosmicignore can leave it out.")


def scan(top: str, entries: Iterable[tuple[str, str]], before: Scan, fix: str) -> Scan:
    """List the entries by content, reading only the files that changed since `before`.

    `entries` are paths with their names. `fix` is the advice to show if they are over a limit.
    """
    current, were_secret = Scan(), set(before.secrets)
    for path, name, file_stat in _within_limits(entries, fix):
        if stat.S_ISREG(file_stat.st_mode):
            if (stamp := stamp_of(file_stat)) == before.stamps.get(name):
                item, is_secret, settled = before.files[name], name in were_secret, True
            else:
                settled = is_settled(file_stat)
                try:
                    item, is_secret = _hash_file(path, name)
                except FileNotFoundError:
                    continue
            current.files[name] = item
            if settled:
                current.stamps[name] = stamp
            if is_secret:
                current.secrets.append(name)
        elif stat.S_ISDIR(file_stat.st_mode):
            current.files[name] = Item(FOLDER)
        elif stat.S_ISLNK(file_stat.st_mode):
            with suppress(FileNotFoundError):
                target = links.portable_target(os.readlink(path), path, top, os.path.realpath)
                current.files[name] = Item(LINK, value=target)
    return current


def stray_links(files: FileList) -> list[str]:
    """Return the names of the links that lead to nothing in the list."""

    def arrives(name: str) -> bool:
        done: list[str] = []
        ahead, followed = name.split("/"), 0
        while ahead and followed < 40:
            if (part := ahead.pop(0)) in ("", "."):
                continue
            if part == ".." and done:
                done.pop()
            elif not (item := files.get("/".join([*done, part]))):
                return False
            elif item.kind != LINK:
                done.append(part)
            elif item.value.startswith("/"):
                return False
            else:
                ahead, followed = item.value.split("/") + ahead, followed + 1
        return not ahead

    return sorted(name for name, item in files.items() if item.kind == LINK and not arrives(name))
