"""Writing tar members under one folder. The client and the daemon both use it.

No link is followed, and a file gets its name only once it is whole. For most files that is known
only at the end of the archive, since a sender can replace or withdraw one that changed. A
resumable file was checked by its sender, so it gets its name at once.
"""

from __future__ import annotations

import os
import stat
import sys
import tarfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from cosmic.protocol.errors import Conflict, Invalid
from cosmic.transfer import archive, changing_files, partials, tree
from cosmic.transfer.file_list import FILE, FOLDER, Item

Parts = tuple[str, ...]
_WRITE = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
_ZEROS = bytes(archive.BLOCK)


@dataclass
class Written:
    """The names of the files and links that were written, and of those that were withdrawn."""

    names: list[str] = field(default_factory=list)
    withdrawn: list[str] = field(default_factory=list)

    def require_all(self) -> None:
        """Raise `Conflict` if any file was withdrawn."""
        if self.withdrawn:
            outcome = "Any earlier copy of it is as it was, and all else was copied."
            raise changing_files.kept_changing(self.withdrawn, outcome)


def unpack(found: Iterable[archive.Member], root: Path, open_to_all: bool = False) -> Written:
    """Write every member under `root`."""
    with closing(Writer(root, open_to_all)) as writer:
        for member, data in found:
            writer.add(member, data)
        return writer.finish()


def mode_for_all(member: tarfile.TarInfo) -> int:
    """Return a mode that lets every user do all that the member's owner might."""
    return 0o777 if member.isdir() or member.mode & stat.S_IXUSR else 0o666


class Writer:
    """Takes members through `add`, and puts them in place at `finish`. Always `close` it."""

    def __init__(self, root: Path, open_to_all: bool = False) -> None:
        """`open_to_all` lets every user write the files, since a job can run as any user."""
        self._root, self._open_to_all = root, open_to_all
        self._written = Written()
        self._staged: dict[Parts, str] = {}
        """The hidden name of each file that waits for `finish`, by its path."""
        self._resumed: dict[Parts, list[str]] = {}
        """The names of the resumable files that are in place, by their folder."""
        self._created: set[Parts] = set()
        self._folders: dict[Parts, tuple[int, int]] = {}
        """The mode and the time in ns that each folder gets at `finish`."""
        self._last_folder: tuple[Parts, int] | None = None

    @contextmanager
    def _explaining(self, parts: Parts) -> Iterator[None]:
        try:
            yield
        except ConnectionError:
            raise
        except OSError as error:
            raise tree.failure("write", "/".join(parts), error) from error

    def _folder(self, parts: Parts) -> int:
        """Return a descriptor of a folder, which is made if need be. The next call may close it."""
        if self._last_folder and self._last_folder[0] == parts:
            return self._last_folder[1]
        self._close_folder()
        folder = os.open(self._root, tree.TO_PASS_THROUGH)
        for depth in range(1, len(parts) + 1):
            try:
                inner = self._subfolder(folder, parts[:depth])
            finally:
                os.close(folder)
            folder = inner
        self._last_folder = parts, folder
        return folder

    def _subfolder(self, parent: int, parts: Parts) -> int:
        is_new = False
        with suppress(FileExistsError):
            os.mkdir(parts[-1], dir_fd=parent)
            self._created.add(parts)
            is_new = True
        if not stat.S_ISDIR(os.lstat(parts[-1], dir_fd=parent).st_mode):
            raise Invalid(
                f"{'/'.join(parts)} is a file or a link, where the copy has a folder. "
                "Move it away, or copy somewhere else."
            )
        folder = os.open(parts[-1], tree.NO_FOLLOW | os.O_DIRECTORY, dir_fd=parent)
        if is_new and self._open_to_all:
            os.fchmod(folder, 0o777)
        return folder

    def _close_folder(self) -> None:
        if self._last_folder:
            os.close(self._last_folder[1])
            self._last_folder = None

    def _mode(self, member: tarfile.TarInfo) -> int:
        return mode_for_all(member) if self._open_to_all else member.mode & 0o777

    def add(self, member: tarfile.TarInfo, data: archive.Readable | None) -> None:
        """Write one member. After `tree.Denied`, none of it is read and it can be added again."""
        parts = tuple(archive.parts_of(member.name))
        if not parts or member.isdev():
            return
        with self._explaining(parts):
            self._discard(parts)
            if changing_files.is_withdrawal(member):
                if not changing_files.is_removed(member):
                    self._written.withdrawn.append("/".join(parts))
            elif member.isdir():
                self._add_folder(parts, member)
            elif (old := tree.item_at(self._folder(parts[:-1]), parts[-1])) and old.kind == FOLDER:
                raise Invalid(f"{member.name} is a folder, and what is copied is not. Move it.")
            elif data and partials.RESUME in member.pax_headers:
                self._resume(parts, member, data)
            else:
                self._stage(parts, member, data)

    def _add_folder(self, parts: Parts, member: tarfile.TarInfo) -> None:
        """Make a folder, or make an existing one writable until `finish`. That keeps its mode."""
        status = os.fstat(folder := self._folder(parts))
        if parts in self._created:
            _set_extended_attributes(folder, member)
            self._folders[parts] = self._mode(member), _mtime_ns(member)
        elif status.st_mode & stat.S_IRWXU != stat.S_IRWXU:
            self._folders[parts] = stat.S_IMODE(status.st_mode), status.st_mtime_ns
        if parts in self._folders:
            os.fchmod(folder, self._folders[parts][0] | stat.S_IRWXU)

    def _stage(self, parts: Parts, member: tarfile.TarInfo, data: archive.Readable | None) -> None:
        """Write a file or a link under a hidden name."""
        self._staged[parts] = hidden = partials.random_name()
        folder = self._folder(parts[:-1])
        if member.issym():
            os.symlink(member.linkname, hidden, dir_fd=folder)
        elif member.islnk():
            if (target := tuple(archive.parts_of(member.linkname))) not in self._staged:
                raise Invalid(f"{member.name} is a hard link to a file that the archive lacks.")
            with tree.opened(self._root, target[:-1]) as source:
                folders = {"src_dir_fd": source, "dst_dir_fd": folder}
                os.link(self._staged[target], hidden, **folders, follow_symlinks=False)
        elif data:
            with open(os.open(hidden, _WRITE | os.O_EXCL, 0o600, dir_fd=folder), "wb", 0) as file:
                self._fill(file.fileno(), member, data, _mtime_ns(member))
        else:
            raise Invalid(f"{member.name} is not a file, a folder or a link.")

    def _fill(
        self, file: int, member: tarfile.TarInfo, data: archive.Readable, mtime_ns: int
    ) -> None:
        """Write a member's content from the file's current position, and set its attributes."""
        start = os.lseek(file, 0, os.SEEK_CUR)
        for offset, block in archive.placed_blocks(member, data):
            # Most senders cannot say where a file's holes are, and send zeros for them.
            done = len(block) if block == _ZEROS else 0
            while done < len(block):
                done += os.pwrite(file, block[done:], start + offset + done)
        os.ftruncate(file, start + member.size)
        _set_extended_attributes(file, member)
        _set_mode_and_time(file, self._mode(member), mtime_ns)

    def _resume(self, parts: Parts, member: tarfile.TarInfo, data: archive.Readable) -> None:
        """Add the rest of a file to its partial copy, and put it in place."""
        folder, name = self._folder(parts[:-1]), parts[-1]
        try:
            offset, mtime_ns = map(int, member.pax_headers[partials.RESUME].split())
        except ValueError as error:
            raise Invalid(f"{partials.RESUME} should be an offset and a time in ns.") from error
        whole = Item(FILE, offset + member.size, mtime_ns)
        hidden = partials.resumable_name(name, whole.size, mtime_ns)
        with _locked(folder, hidden) as file:
            if 0 <= offset <= os.fstat(file).st_size:
                os.ftruncate(file, os.lseek(file, offset, os.SEEK_SET))
                self._fill(file, member, data, mtime_ns)
                os.replace(hidden, name, src_dir_fd=folder, dst_dir_fd=folder)
            else:
                os.unlink(hidden, dir_fd=folder)
                # Another copy may have finished the same version in the meantime.
                if tree.item_at(folder, name) != whole:
                    raise Conflict(f"{member.name} changed while it was copied. Try again.")
        self._resumed.setdefault(parts[:-1], []).append(name)
        self._written.names.append("/".join(parts))

    def finish(self) -> Written:
        """Give the staged files their names, and the folders their modes and times."""
        for parts, hidden in self._staged.items():
            with self._explaining(parts):
                folder = self._folder(parts[:-1])
                os.replace(hidden, parts[-1], src_dir_fd=folder, dst_dir_fd=folder)
            self._written.names.append("/".join(parts))
        self._staged.clear()
        for parts, names in self._resumed.items():
            with suppress(OSError):
                _remove_abandoned_copies(self._folder(parts), names)
        # This comes last, since writing in a folder needs permission and changes its time.
        for parts, (mode, mtime_ns) in reversed(self._folders.items()):
            with self._explaining(parts):
                _set_mode_and_time(self._folder(parts), mode, mtime_ns)
        return self._written

    def _discard(self, parts: Parts) -> None:
        if hidden := self._staged.pop(parts, None):
            with suppress(OSError, Invalid):
                os.unlink(hidden, dir_fd=self._folder(parts[:-1]))

    def close(self) -> None:
        """Remove the files that are still staged. Partial resumable files stay."""
        for parts in list(self._staged):
            self._discard(parts)
        self._close_folder()


def _set_extended_attributes(descriptor: int, member: tarfile.TarInfo) -> None:
    """Set the `user.*` attributes that a member has, where the file system can hold them."""
    if sys.platform == "linux":
        for key, value in archive.user_attributes(member).items():
            with suppress(OSError, ValueError):
                name = unquote(key.removeprefix(archive.XATTR))
                os.setxattr(descriptor, name, value.encode(errors="surrogateescape"))


def _set_mode_and_time(descriptor: int, mode: int, mtime_ns: int) -> None:
    os.fchmod(descriptor, mode)
    with suppress(OverflowError):
        os.utime(descriptor, ns=(mtime_ns, mtime_ns))


def _mtime_ns(member: tarfile.TarInfo) -> int:
    with suppress(OverflowError, ValueError):
        return int(member.mtime * 10**9)
    return 0


@contextmanager
def _locked(folder: int, name: str, wait: bool = True) -> Iterator[int]:
    """Open or create a partial copy, once no other copy is writing it."""
    import fcntl  # not at the top, since the client must import on a system without it

    while True:
        with open(os.open(name, _WRITE, 0o600, dir_fd=folder), "wb", 0) as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise
            except OSError:
                pass  # some clusters' file systems have no locks
            # The copy that held the lock has renamed the file if it finished.
            try:
                named = os.lstat(name, dir_fd=folder)
            except FileNotFoundError:
                continue
            if os.path.samestat(os.fstat(file.fileno()), named):
                yield file.fileno()
                return


def _remove_abandoned_copies(folder: int, files: list[str]) -> None:
    """Remove the partial copies of other versions of these files, unless they are being written."""
    for name in partials.copies_of(files, tree.names_in(folder)):
        with suppress(BlockingIOError), _locked(folder, name, wait=False):
            os.unlink(name, dir_fd=folder)
