"""Freeze a workspace as a tree of files that never changes, or copy such a tree for a job.

It takes one request as JSON, and prints its answer as JSON. On Docker it runs as root in a helper
container, since a job's files may be closed to the daemon. So it needs only the standard library
of the system's Python (3.8), and it follows no link in a folder that a job can write.

A tree is a folder that holds:
  files/      the workspace. A file that an earlier tree has too is a hard link to that one.
  index.gz    the name of each file by its key, for the next freeze to find it by
  about.json  `code_id`, `bytes`, `venvs` and the first few `checkpoints`
"""

from __future__ import annotations

import errno
import fcntl
import gzip
import hashlib
import json
import os
import re
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

_FICLONE = 0x40049409
_OPEN_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_NOT_CODE = {".git", "__pycache__", ".ipynb_checkpoints"}
_CHECKPOINT = re.compile(r".*\.ckpt|(ckpt|checkpoint|last|latest).*\.(pth?|tar)|checkpoint-\d+")
_COPY_TRIES = 10
_SETTLE_S = 0.3
_MAX_UNSETTLED = 200
_SAMPLE_BYTES = 1 << 16
_CLOCK_LAG_S = 0.02
"""How far file times may lag behind time.time(), since they come from a coarser clock."""


class Entry(NamedTuple):
    """A file, link or folder found by `walk`. `name` is its relative path, `leaf` its last part."""

    name: str
    folder: int
    """A descriptor of the folder that holds it."""
    leaf: str
    status: os.stat_result


def walk(folder: int, prefix: str = "") -> Iterator[Entry]:
    """Yield each file, link and folder in the order of their names, a folder before its files."""
    for leaf in sorted(os.listdir(folder)):
        try:
            entry = Entry(prefix + leaf, folder, leaf, os.lstat(leaf, dir_fd=folder))
            mode = entry.status.st_mode
            if not stat.S_ISDIR(mode):
                if stat.S_ISREG(mode) or stat.S_ISLNK(mode):
                    yield entry
                continue
            inner = os.open(leaf, _OPEN_FLAGS | os.O_DIRECTORY, dir_fd=folder)
        except (FileNotFoundError, NotADirectoryError):
            continue
        try:
            yield entry
            yield from walk(inner, f"{entry.name}/")
        finally:
            os.close(inner)


def _change_stamp(status: os.stat_result) -> str:
    """Return a string that changes whenever the file does, since no program can set a ctime."""
    return f"{status.st_ino} {status.st_ctime_ns} {status.st_size} {status.st_mtime_ns}"


def _set_metadata(path: str, status: os.stat_result) -> None:
    with suppress(OSError):  # Only root can give a file away.
        os.lchown(path, status.st_uid, status.st_gid)
    if not stat.S_ISLNK(status.st_mode):
        removable = stat.S_IRWXU if stat.S_ISDIR(status.st_mode) else 0
        os.chmod(path, stat.S_IMODE(status.st_mode) | removable)
    os.utime(path, ns=(status.st_mtime_ns, status.st_mtime_ns), follow_symlinks=False)


def _copy_data(source: int, copy: int, size: int) -> None:
    """Share the blocks where the file system can. Otherwise copy all but the holes."""
    with suppress(OSError):
        fcntl.ioctl(copy, _FICLONE, source)
        return
    os.ftruncate(copy, size)
    position = 0
    while position < size:
        try:
            position = os.lseek(source, position, os.SEEK_DATA)
            end = min(size, os.lseek(source, position, os.SEEK_HOLE))
        except OSError as error:
            if error.errno == errno.ENXIO:
                return
            raise
        os.lseek(copy, position, os.SEEK_SET)
        while position < end:
            if not (sent := os.sendfile(copy, source, position, end - position)):
                return
            position += sent


def _copy_extended_attributes(source: int, copy: int | str) -> None:
    with suppress(OSError):
        for name in os.listxattr(source):
            os.setxattr(copy, name, os.getxattr(source, name))


class FileCopy:
    """The copy of a file that is still open. cosmic/transfer/changing_files.py has the rule."""

    def __init__(self, entry: Entry, path: str) -> None:
        self.name, self.path = entry.name, path
        self.source = os.open(entry.leaf, _OPEN_FLAGS, dir_fd=entry.folder)
        self.make()

    def make(self) -> None:
        self._before = os.fstat(self.source)
        self._start = os.pread(self.source, min(self._before.st_size, _SAMPLE_BYTES), 0)
        with open(self.path, "wb", buffering=0) as copy:
            _copy_data(self.source, copy.fileno(), self._before.st_size)
            _copy_extended_attributes(self.source, copy.fileno())
        _set_metadata(self.path, self._before)

    def is_fresh(self) -> bool:
        """Return whether the file was written so lately that its writer may only have paused."""
        return 0 <= time.time() - self._before.st_mtime < _SETTLE_S

    def is_whole(self) -> bool:
        """Return whether the file is unchanged since it was copied, or is a log that has grown."""
        before, now, start = self._before, os.fstat(self.source), self._start
        if (now.st_size, now.st_mtime_ns) == (before.st_size, before.st_mtime_ns):
            return True
        is_text = b"\0" not in start and (b"\n" in start or b"\r" in start)
        is_log = is_text or "tfevents" in self.name or self.name.endswith(".wandb")
        has_grown = now.st_size > before.st_size and os.pread(self.source, len(start), 0) == start
        return is_log and has_grown


class Writer:
    """Writes entries under a folder."""

    def __init__(self, top: str) -> None:
        self._top = top
        self._folders: list[tuple[str, os.stat_result]] = []
        self.changing: list[str] = []
        """The names of the files that kept changing, and are left out."""
        self._unsettled: list[FileCopy] = []

    def add(self, entry: Entry, twin: str | None) -> None:
        """Write one entry, as a hard link to `twin` if possible.

        `twin` is the path of an identical file that nobody writes.
        """
        path, mode = f"{self._top}/{entry.name}", entry.status.st_mode
        if stat.S_ISDIR(mode):
            os.makedirs(path, exist_ok=True)
            with suppress(OSError):
                source = os.open(entry.leaf, _OPEN_FLAGS, dir_fd=entry.folder)
                _copy_extended_attributes(source, path)
                os.close(source)
            self._folders.append((path, entry.status))
        elif stat.S_ISLNK(mode):
            os.symlink(os.readlink(entry.leaf, dir_fd=entry.folder), path)
            _set_metadata(path, entry.status)
        elif not (twin and self._link(twin, path)):
            copy = FileCopy(entry, path)
            if copy.is_fresh() or not copy.is_whole():
                self._unsettled.append(copy)
            else:
                os.close(copy.source)
            if len(self._unsettled) >= _MAX_UNSETTLED:
                self._settle()

    def _settle(self) -> None:
        """Copy the unsettled files again until they keep still, and drop those that never do."""
        copies, self._unsettled = self._unsettled, []
        unsettled = copies
        for tries_left in reversed(range(_COPY_TRIES)):
            if unsettled:
                time.sleep(_SETTLE_S)
            unsettled = [copy for copy in unsettled if not copy.is_whole()]
            for copy in unsettled:
                os.unlink(copy.path)
                if tries_left:
                    copy.make()
        self.changing += (copy.name for copy in unsettled)
        for copy in copies:
            os.close(copy.source)

    @staticmethod
    def _link(twin: str, path: str) -> bool:
        with suppress(OSError):
            os.link(twin, path)
            return True
        return False

    def finish(self) -> None:
        """Finish the last files, and then set the folders' owners, modes and times."""
        self._settle()
        for path, status in reversed(self._folders):
            _set_metadata(path, status)


class Freeze:
    """One freeze of a folder into a tree."""

    def __init__(
        self,
        source: str,
        trees: str,
        prefix: str,
        room: int,
        base: str | None = None,
        by_content: bool = False,
    ) -> None:
        """Prepare to freeze `source` as a new tree in `trees`, whose name begins with `prefix`.

        `room` is the most bytes that the tree may add. `base` names the tree that the source is a
        view (an overlay mount) of. With `by_content`, the source is a temporary copy, whose inodes
        say nothing about the files that it was made from.
        """
        self._source = os.open(source, os.O_RDONLY | os.O_DIRECTORY)
        self._trees, self._prefix, self._room = trees, prefix, room
        self._base, self._by_content = base, by_content
        self._twins: dict[str, str] = {}
        """The paths of files that are already frozen, by key."""
        self._first_names: dict[int, str] = {}
        """The first path found of each hard-linked file, by inode. Only `by_content` needs it."""

    def _key(self, entry: Entry) -> str:
        """Return a key that is equal in two freezes only if the entry is unchanged.

        Files with one key become hard links, so two files that are merely alike never share one.
        """
        status = entry.status
        owner_and_mode = f"{status.st_uid} {status.st_gid} {status.st_mode}"
        if self._by_content:
            # backends/kubernetes/storage/owners.py notes a temporary copy's owner and mode there.
            with suppress(OSError):
                path = f"/proc/self/fd/{entry.folder}/{entry.leaf}"
                owner_and_mode = repr(os.getxattr(path, "user.cosmic.owner", follow_symlinks=False))
        if stat.S_ISDIR(status.st_mode):
            return owner_and_mode
        if stat.S_ISLNK(status.st_mode):
            return os.readlink(entry.leaf, dir_fd=entry.folder)
        facts = f"{owner_and_mode} {status.st_size} {status.st_mtime_ns}"
        if self._by_content:
            digest = hashlib.sha256()
            with open(os.open(entry.leaf, _OPEN_FLAGS, dir_fd=entry.folder), "rb") as file:
                while block := file.read(1 << 20):
                    digest.update(block)
            name = entry.name
            if status.st_nlink > 1:
                name = self._first_names.setdefault(status.st_ino, name)
            return f"{digest.hexdigest()} {facts} {name}"
        # Each new link to a file of the base changes its ctime, so that cannot be in its key.
        if self._base:
            with suppress(OSError):
                base_status = os.lstat(path := f"{self._trees}/{self._base}/files/{entry.name}")
                if _is_same_file(base_status, status):
                    self._twins[key := f"{status.st_ino} {facts}"] = path
                    return key
        return _change_stamp(status)

    def _keyed_entries(self) -> Iterator[tuple[Entry, str]]:
        for entry in walk(self._source):
            with suppress(FileNotFoundError):
                yield entry, self._key(entry)

    def _read_latest_index(self) -> None:
        names = (name for name in os.listdir(self._trees) if name.startswith(f"{self._prefix}-"))
        if latest := max((f"{self._trees}/{n}" for n in names), key=os.path.getmtime, default=None):
            with gzip.open(f"{latest}/index.gz", "rt") as file:
                self._twins = {key: f"{latest}/files/{name}" for key, name in map(json.loads, file)}

    def run(self) -> dict[str, Any]:
        """Freeze the source, and return the answer for the daemon.

        The answer has the tree's `name` and the files that kept `changing`, and for a new tree the
        `partial` folder that holds it. If there is too little room, it has only the bytes
        `lacking`.
        """
        self._read_latest_index()
        digest, needed, newest = hashlib.sha256(), 0, 0.0
        for entry, key in self._keyed_entries():
            digest.update(os.fsencode(f"{entry.name}\0{key}\0"))
            needed += 0 if key in self._twins else entry.status.st_blocks * 512
            newest = max(newest, entry.status.st_ctime)
        if os.path.exists(f"{self._trees}/{(name := self._name(digest.hexdigest()))}"):
            return {"name": name, "changing": []}
        if needed > self._room:
            return {"lacking": needed - self._room}
        # Archives and some file systems date files in whole seconds. Once this second is over, any
        # further change, here or in a job that starts from the tree, shows as a later one.
        time.sleep(min(1, max(0, int(newest) + 1 - time.time())) + _CLOCK_LAG_S)
        return self._build(settled_before=int(time.time() - _CLOCK_LAG_S))

    def _name(self, digest: str) -> str:
        return f"{self._prefix}-{digest[:16]}"

    def _build(self, settled_before: int) -> dict[str, Any]:
        """Write a new tree under a temporary name.

        A file that changed at or after `settled_before` may change again unnoticed, so a new copy
        of it is left out of the index.
        """
        partial = f"{self._trees}/partial-{os.urandom(6).hex()}"
        os.makedirs(files := f"{partial}/files")
        writer, digest, code, size = Writer(files), hashlib.sha256(), hashlib.sha256(), 0
        venvs, checkpoints = [], []
        with gzip.open(f"{partial}/index.gz", "wt", compresslevel=1) as index:
            for entry, key in self._keyed_entries():
                name, status = entry.name, entry.status
                try:
                    writer.add(entry, twin := self._twins.get(key))
                except FileNotFoundError:
                    continue
                if stat.S_ISREG(status.st_mode):
                    if twin or self._by_content or status.st_ctime < settled_before:
                        print(json.dumps([key, name]), file=index)
                        self._twins[key] = f"{files}/{name}"
                    else:
                        key = os.urandom(8).hex()
                    size += status.st_blocks * 512
                digest.update(os.fsencode(f"{name}\0{key}\0"))
                if not stat.S_ISDIR(status.st_mode) and _NOT_CODE.isdisjoint(name.split("/")):
                    facts = key if stat.S_ISLNK(status.st_mode) else status.st_mtime_ns
                    code.update(os.fsencode(f"{name}\0{status.st_size} {facts}\0"))
                if entry.leaf == "pyvenv.cfg" and "/" in name:
                    venvs.append(name.rpartition("/")[0])
                if _CHECKPOINT.fullmatch(entry.leaf) and "/site-packages/" not in name:
                    checkpoints.append(name)
        writer.finish()
        with open(f"{partial}/about.json", "w") as file:
            about = {"code_id": code.hexdigest(), "bytes": size, "venvs": venvs}
            json.dump({**about, "checkpoints": checkpoints[:3]}, file)
        # The daemon gives the tree its final name, once it is flushed to disk.
        names = {"name": self._name(digest.hexdigest()), "partial": os.path.basename(partial)}
        return {**names, "changing": writer.changing[:20]}


def _is_same_file(in_tree: os.stat_result, in_view: os.stat_result) -> bool:
    """Return whether a file in a view is the unchanged file of the tree below it.

    A view shows such a file under the inode number that it has in the tree.
    """
    fields = ("st_ino", "st_size", "st_mtime_ns", "st_mode", "st_uid", "st_gid")
    return all(getattr(in_tree, field) == getattr(in_view, field) for field in fields)


def copy(files: str, workspace: str, link: bool = False) -> dict[str, Any]:
    """Copy a tree's files into a workspace, leaving alone any that the workspace already has."""
    writer, skipped_prefix = Writer(workspace), "\0"
    for entry in walk(os.open(files, os.O_RDONLY | os.O_DIRECTORY)):
        if entry.name.startswith(skipped_prefix):
            continue
        with suppress(FileNotFoundError):
            existing_mode = os.lstat(f"{workspace}/{entry.name}").st_mode
            if not (stat.S_ISDIR(existing_mode) and stat.S_ISDIR(entry.status.st_mode)):
                skipped_prefix = f"{entry.name}/"
                continue
        writer.add(entry, f"{files}/{entry.name}" if link else None)
    writer.finish()
    return {}


def main(verb: str, request: str) -> None:
    os.umask(0o022)
    arguments = json.loads(request)
    try:
        answer = Freeze(**arguments).run() if verb == "freeze" else copy(**arguments)
    except OSError as error:
        answer = {"error": f"{error.strerror}: {error.filename}" if error.filename else str(error)}
    except RecursionError:
        answer = {"error": "Its folders are nested too deeply"}
    print(json.dumps(answer))


if __name__ == "__main__":
    main(*sys.argv[1:])
