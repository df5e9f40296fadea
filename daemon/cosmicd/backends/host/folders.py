"""Reading folders that jobs write. Files that are unreadable or vanish meanwhile are skipped."""

import fnmatch
import os
import re
import stat
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from cosmic.protocol.errors import TooLarge
from cosmic.transfer import tree
from cosmicd.backends.interface.storage import FolderEntry
from cosmicd.backends.shell import ScriptFailed, Shell
from cosmicd.guest.scripts import script_text

_NOT_SEARCHED = (".git", "node_modules", "site-packages", "__pycache__")
_MAX_LISTED_BYTES = 16 << 20
_BLOCK = 1 << 19
LIST_SCRIPT = script_text("files/list_folder.sh")
_LISTED = re.compile(rb"([0-9a-f]{1,4}) (\d{1,19}) (-?\d{1,19}) \./([^/]+)/\n")


def listed_by_script(printed: bytes) -> Iterator[FolderEntry]:
    """Parse the output of `LIST_SCRIPT`."""
    for mode, size, modified, name in _LISTED.findall(printed):
        yield FolderEntry.of(os.fsdecode(name), int(mode, 16), int(size), int(modified))


async def list_through(shell: Shell, path: str) -> list[FolderEntry]:
    """List a folder that `shell` sees. Raises `FileNotFoundError` if there is none."""
    try:
        listed = await shell.run(f"list {path}", LIST_SCRIPT, path, most_bytes=_MAX_LISTED_BYTES)
    except ScriptFailed as error:
        raise FileNotFoundError(path) from error
    if len(listed) >= _MAX_LISTED_BYTES:
        raise TooLarge(f"{path} has too many files to list. `cosmicac jobs cp` fetches it.")
    return list(listed_by_script(listed))


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        return list(entries)
    return []


def bytes_under(top: Path, within_s: float) -> int | None:
    """Return the disk space used under `top`, or None if counting takes longer than `within_s`."""
    deadline, pending, total = time.monotonic() + within_s, [str(top)], 0
    while pending:
        for entry in _entries(pending.pop()):
            if time.monotonic() > deadline:
                return None
            with suppress(OSError):
                total += entry.stat(follow_symlinks=False).st_blocks * 512
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
    return total


def find_files(top: Path, pattern: str, timeout_s: float) -> Iterator[tuple[str, int]]:
    """Yield the relative path and size of each file under `top` whose name matches `pattern`.

    The shallowest come first, since the search has a time limit.
    """
    matches = re.compile(fnmatch.translate(pattern)).match
    deadline, pending = time.monotonic() + timeout_s, deque([str(top)])
    while pending and time.monotonic() < deadline:
        for entry in _entries(pending.popleft()):
            with suppress(OSError):
                if entry.is_dir(follow_symlinks=False) and entry.name not in _NOT_SEARCHED:
                    pending.append(entry.path)
                elif matches(entry.name) and entry.is_file(follow_symlinks=False):
                    yield os.path.relpath(entry.path, top), entry.stat().st_size


@contextmanager
def _opened(top: Path, name: str) -> Iterator[int]:
    """Open `name` under `top`, or raise `PermissionError` if that takes root or a link."""
    with ExitStack() as cleanup:
        try:
            descriptor = cleanup.enter_context(tree.opened(top, Path(name).parts))
        except FileNotFoundError:
            raise
        except OSError as error:
            raise PermissionError(name) from error
        yield descriptor


def blocks_from(top: Path, name: str, offset: int) -> Iterator[bytes]:
    """Yield a file's bytes from `offset` to its current end."""
    with suppress(FileNotFoundError), _opened(top, name) as descriptor:
        if stat.S_ISREG((status := os.fstat(descriptor)).st_mode):
            for start in range(offset, status.st_size, _BLOCK):
                yield os.pread(descriptor, _BLOCK, start)


def children(top: Path, name: str) -> Iterator[tuple[str, os.stat_result]]:
    with _opened(top, name) as descriptor:
        for child in tree.names_in(descriptor):
            with suppress(FileNotFoundError):
                yield child, os.lstat(child, dir_fd=descriptor)
