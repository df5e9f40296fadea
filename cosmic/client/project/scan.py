"""Listing files by content. A file is read only if it has changed since it was last sent."""

from __future__ import annotations

import hashlib
import heapq
import itertools
import json
import os
import posixpath
import stat
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from cosmic import paths
from cosmic.client.project.secret_files import may_be_secret
from cosmic.protocol.errors import TooLarge
from cosmic.protocol.limits import MAX_UPLOAD_BYTES, MAX_UPLOAD_FILES
from cosmic.rules.units import format_size
from cosmic.transfer.file_list import FILE, FOLDER, LINK, PROGRAM, FileList, Item

_MOST_REMEMBERED = 50
_LAST_SECOND = 10**11 - 1


@dataclass
class Scan:
    files: FileList = field(default_factory=dict)
    stamps: dict[str, int] = field(default_factory=dict)
    """Of each file, a number that any change to it would change."""
    secrets: list[str] = field(default_factory=list)
    list_id: str | None = None
    """What the daemon calls these files, once it has them."""


def _memory(key: str) -> Path:
    return paths.upload_cache() / f"{hashlib.sha256(os.fsencode(key)).hexdigest()[:24]}.json"


def recall(key: str) -> Scan:
    with suppress(OSError, ValueError, TypeError, KeyError):
        kept = json.loads(_memory(key).read_bytes())
        return Scan(**{**kept, "files": {n: Item(*each) for n, each in kept["files"].items()}})
    return Scan()


def remember(key: str, scan: Scan) -> None:
    """It only saves time, so a home that is full or read-only is no error."""
    with suppress(OSError):
        (file := _memory(key)).parent.mkdir(0o700, parents=True, exist_ok=True)
        partial = file.with_suffix(f".{os.urandom(6).hex()}")
        partial.write_text(json.dumps(vars(scan)))
        partial.replace(file)
        for old in sorted(file.parent.iterdir(), key=os.path.getmtime)[:-_MOST_REMEMBERED]:
            old.unlink()


def _within_limits(
    entries: Iterable[tuple[str, str]], fix: str
) -> list[tuple[str, str, os.stat_result]]:
    found = []
    for path, name in itertools.islice(entries, MAX_UPLOAD_FILES + 1):
        # Editors make and remove files all the time.
        try:  # noqa: SIM105
            found.append((path, name, os.lstat(path)))
        except FileNotFoundError:
            pass
    sizes = [(each.st_size, name) for _, name, each in found if stat.S_ISREG(each.st_mode)]
    total = sum(size for size, _ in sizes)
    if len(found) > MAX_UPLOAD_FILES:
        problem = f"has over {MAX_UPLOAD_FILES:,} files, which is the limit"
    elif total > MAX_UPLOAD_BYTES:
        problem = f"is {format_size(total)}, and the limit is {format_size(MAX_UPLOAD_BYTES)}"
    else:
        return found
    largest = "".join(
        f"\n{format_size(size):>10}  {name}" for size, name in heapq.nlargest(5, sizes)
    )
    raise TooLarge(f"The upload {problem}. The largest files are:{largest}\n{fix}")


def stamp_of(found: os.stat_result) -> int:
    return hash((found.st_ino, found.st_mode, found.st_size, found.st_mtime_ns, found.st_ctime_ns))


def is_settled(found: os.stat_result) -> bool:
    """A change within the same tick of the file system's clock would leave its stamp as it is."""
    tick_s = 0.02 if found.st_ctime_ns % 10**9 else 2
    return time.time() - found.st_ctime > tick_s


def _read(path: str, name: str, found: os.stat_result) -> tuple[Item, bool]:
    """Only as far as it went at first, so that a log that grows can still be sent."""
    digest, left, start = hashlib.sha256(), found.st_size, b""
    with open(path, "rb", buffering=0) as file:
        while data := file.read(min(left, 1 << 20)):
            digest.update(data)
            left, start = left - len(data), start or data
    kind = PROGRAM if found.st_mode & stat.S_IXUSR else FILE
    mtime = min(max(0, int(found.st_mtime)), _LAST_SECOND)
    return Item(kind, found.st_size - left, mtime, digest.hexdigest()), may_be_secret(name, start)


def _target(path: str, top: str) -> str:
    """A link into the project is made relative, since the project is elsewhere in the job."""
    target, folder = os.readlink(path), os.path.dirname(path)
    whole = os.path.join(folder, target)
    real = os.path.join(os.path.realpath(os.path.dirname(whole)), os.path.basename(whole))
    inside = posixpath.normpath(posixpath.join(folder[len(top) :], target))
    if inside.startswith(("/", "../")) and f"{os.path.normpath(real)}/".startswith(top):
        return os.path.relpath(real, folder)
    return target


def scan(top: str, entries: Iterable[tuple[str, str]], before: Scan, fix: str) -> Scan:
    """`entries` are paths with their names, and `fix` is advice for too many of them."""
    now, were_secret = Scan(), set(before.secrets)
    for path, name, found in _within_limits(entries, fix):
        if stat.S_ISREG(found.st_mode):
            if (stamp := stamp_of(found)) == before.stamps.get(name):
                item, is_secret, settled = before.files[name], name in were_secret, True
            else:
                settled = is_settled(found)
                try:
                    item, is_secret = _read(path, name, found)
                except FileNotFoundError:
                    continue
            now.files[name] = item
            if settled:
                now.stamps[name] = stamp
            if is_secret:
                now.secrets.append(name)
        elif stat.S_ISDIR(found.st_mode):
            now.files[name] = Item(FOLDER)
        elif stat.S_ISLNK(found.st_mode):
            now.files[name] = Item(LINK, value=_target(path, top))
    return now


def stray_links(files: FileList) -> list[str]:
    """Those that lead to nothing in the list."""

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
