"""Listing and removing files under one folder. No link is followed, since jobs write in these."""

from __future__ import annotations

import errno
import hashlib
import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from cosmic.protocol.errors import Conflict, Invalid, NotFound
from cosmic.transfer import archive, partials
from cosmic.transfer.file_list import FILE, FOLDER, LINK, FileList, Item

NO_FOLLOW = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
# A folder on the way need not be readable, as other users' homes often are not.
TO_PASS_THROUGH = getattr(os, "O_PATH", os.O_RDONLY)

Versions = dict[str, tuple[int, int]]
"""The size and the mtime in seconds of some files, by path."""


class Denied(Conflict):
    """A file or folder is closed to this process."""


def failure(verb: str, path: object, error: OSError) -> Conflict:
    """Return the error to show for a failed system call on a path."""
    if error.errno == errno.ELOOP:
        return Conflict(f"{path} leads through a link. No link is followed: name the real folder.")
    if isinstance(error, PermissionError):
        return Denied(f"Cannot {verb} {path}: {error.strerror}. Its owner can open it with chmod.")
    return Conflict(f"Cannot {verb} {path}: {error.strerror}.")


@contextmanager
def opened(root: Path, parts: Sequence[str]) -> Iterator[int]:
    """Yield a descriptor of the path `parts` under the root."""
    with ExitStack() as cleanup:
        cleanup.callback(os.close, descriptor := os.open(root, TO_PASS_THROUGH))
        for part in parts:
            cleanup.callback(os.close, descriptor := os.open(part, NO_FOLLOW, dir_fd=descriptor))
        yield descriptor


def names_in(folder: int) -> list[str]:
    """Return the sorted names in a folder that `opened` gave."""
    descriptor = os.open(".", NO_FOLLOW, dir_fd=folder)
    try:
        return sorted(os.listdir(descriptor))
    finally:
        os.close(descriptor)


def item_at(folder: int, name: str, checksum: bool = False) -> Item | None:
    """Describe a name in a folder. Return None if it is absent, or a socket, pipe or device."""
    with suppress(FileNotFoundError):
        status = os.lstat(name, dir_fd=folder)
        if stat.S_ISDIR(status.st_mode):
            return Item(FOLDER)
        if stat.S_ISLNK(status.st_mode):
            return Item(LINK, value=os.readlink(name, dir_fd=folder))
        if stat.S_ISREG(status.st_mode):
            digest = _sha256(folder, name) if checksum else ""
            return Item(FILE, status.st_size, status.st_mtime_ns, digest)
    return None


def _sha256(folder: int, name: str) -> str:
    digest = hashlib.sha256()
    with open(os.open(name, NO_FOLLOW, dir_fd=folder), "rb", buffering=0) as file:
        while block := file.read(archive.BLOCK):
            digest.update(block)
    return digest.hexdigest()


def _items_in(root: Path, parts: Sequence[str], checksum: bool = False) -> FileList:
    """Return a folder's direct items by name. A folder that has just been removed has none."""
    try:
        with opened(root, parts) as folder:
            items = ((name, item_at(folder, name, checksum)) for name in names_in(folder))
            return {name: item for name, item in items if item}
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise failure("read", "/".join(parts) or ".", error) from error


def _with_partial_copies(root: Path, parts: list[str], checksum: bool) -> FileList:
    """Return the item at `parts`, and any partial copies of it, by their paths from the root."""
    if not parts:
        return {"": Item(FOLDER)}
    *parents, last = parts
    try:
        with opened(root, parents) as folder:
            items = {last: item_at(folder, last, checksum)}
            with suppress(PermissionError):
                for name in partials.copies_of([last], names_in(folder)):
                    items[name] = item_at(folder, name)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise failure("read", "/".join(parts), error) from error
    return {"/".join([*parents, name]): item for name, item in items.items() if item}


def listing(root: Path, path: str, deep: bool = True, checksum: bool = False) -> FileList:
    """List `path`, any partial copy of it, and with `deep` all that is under it.

    Names are paths from the root, and a folder comes before its contents. With `checksum`, each
    file's item has its SHA-256.
    """
    parts = archive.parts_of(path)
    listed = _with_partial_copies(root, parts, checksum)
    pending = [parts] if deep and listed.get("/".join(parts)) == Item(FOLDER) else []
    while pending:
        parts = pending.pop()
        for name, item in _items_in(root, parts, checksum).items():
            listed["/".join([*parts, name])] = item
            if item.kind == FOLDER:
                pending.append([*parts, name])
    return listed


def children(root: Path, path: str) -> FileList:
    """Return a folder's direct items by name. For a file or link, return only its own item."""
    parts = archive.parts_of(path)
    if not (top := listing(root, path, deep=False).get("/".join(parts))):
        raise NotFound(f"There is no {path} in the volume.")
    return _items_in(root, parts) if top.kind == FOLDER else {parts[-1]: top}


def versions(root: Path, paths: Sequence[str] | None) -> Versions:
    """Return the version of each of these paths that exists, or with None of every ./PATH."""
    if paths is None:
        paths = [f"./{path}" for path in listing(root, "") if path]
    seen = {}
    for path in paths:
        try:
            status = os.lstat(root / path)
            seen[path] = status.st_size, int(status.st_mtime)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            raise failure("read", path, error) from error
    return seen


def remove(root: Path, path: str) -> None:
    """Remove a file or folder, and what an interrupted copy of it has left."""
    if not archive.parts_of(path):
        raise Invalid("Name what to remove. `cosmicac volumes delete` removes a whole volume.")
    if not (items := listing(root, path, deep=False)):
        raise NotFound(f"There is no {path} in the volume.")
    for name, item in items.items():
        *parents, last = archive.parts_of(name)
        try:
            with opened(root, parents) as folder:
                if item.kind == FOLDER:
                    shutil.rmtree(f"/proc/self/fd/{folder}/{last}")
                else:
                    os.unlink(last, dir_fd=folder)
        except OSError as error:
            raise failure("remove all of", path, error) from error
