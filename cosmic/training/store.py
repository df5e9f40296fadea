"""One run's checkpoint files.

The daemon treats any name without a leading dot as a checkpoint, so all other files have one.
"""

from __future__ import annotations

import errno
import fcntl
import os
import re
from contextlib import suppress
from pathlib import Path

from cosmic.training.notices import say
from cosmic.training.snapshot import Damaged, Snapshot


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Store:
    """The numbered checkpoint files of one run, locked against other processes."""

    def __init__(self, folder: Path, name: str, keep: int) -> None:
        self.folder, self.name = folder, name
        self._keep = keep
        self._marker = folder / f".{name}.complete"
        self._superseded = False
        self._lock = (folder / f".{name}.lock").open("ab")
        try:
            # Unlike flock's, this lock does not pass to DataLoader workers, which may outlive us.
            fcntl.lockf(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            self._lock.close()
            raise RuntimeError(
                f"Another process is saving the run {name} in {folder}. "
                'Wait for it, or tell the two apart: CosmicJob(name="...").'
            ) from None
        except OSError:
            pass  # Some network file systems have no locks.

    def unlock(self) -> None:
        self._lock.close()

    def _files(self) -> list[tuple[int, Path]]:
        """Return the number and path of each checkpoint, newest first."""
        pattern = re.compile(re.escape(self.name) + r"\.(\d+)\.ckpt")
        matches = filter(None, map(pattern.fullmatch, os.listdir(self.folder)))
        return sorted(((int(match[1]), self.folder / match[0]) for match in matches), reverse=True)

    def newest(self) -> tuple[Path, Snapshot] | None:
        """Return the newest intact checkpoint, setting damaged ones aside."""
        files = self._files()
        for _, path in files:
            try:
                return path, Snapshot.read(path)
            except Damaged:
                # Left in place, it would count among those kept, and push out a good one.
                aside = path.with_name(f".{path.name}.damaged")
                path.replace(aside)
                say(f"warning: {path} is damaged, and is set aside as {aside.name}.")
        if files:
            say("warning: no checkpoint is intact, so training starts from the beginning.")
        return None

    def completed_in(self) -> str | None:
        """Return the attempt that completed the run ("" outside a job), or None if none has."""
        try:
            return self._marker.read_text(errors="replace")
        except FileNotFoundError:
            return None

    def mark_complete(self, attempt: str) -> None:
        self._drop_superseded()
        self._marker.write_text(attempt)

    def begin_again(self) -> None:
        """Start afresh. The earlier run's files stay until this run saves or completes."""
        self._superseded = True

    def _drop_superseded(self) -> None:
        if self._superseded:
            self._prune(0)
            self._superseded = False

    def save(self, snapshot: Snapshot) -> None:
        temporary = self.folder / f".{self.name}.tmp"
        try:
            try:
                self._write(snapshot, temporary)
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT) or len(self._files()) < 2:
                    raise
                self._prune(1)
                self._write(snapshot, temporary)
            number = self._number_for(snapshot)
            self._drop_superseded()
            self._unmark()
            temporary.replace(self.folder / f"{self.name}.{number:06}.ckpt")
        finally:
            temporary.unlink(missing_ok=True)
        # Some file systems cannot sync a folder.
        with suppress(OSError):
            sync(self.folder)
        self._prune(self._keep)

    def is_due(self, snapshot: Snapshot) -> bool:
        """Note a new state, and return whether it must be saved now, regardless of the interval."""
        return False

    def save_for_other_ranks(self) -> None:
        """Save whatever other ranks may need in order to resume, when the run ends early."""

    def _number_for(self, snapshot: Snapshot) -> int:
        return max((number for number, _ in self._files()), default=0) + 1

    def _unmark(self) -> None:
        self._marker.unlink(missing_ok=True)

    def _write(self, snapshot: Snapshot, path: Path) -> None:
        with path.open("wb") as file:
            snapshot.write(file)
            file.flush()
            os.fsync(file.fileno())

    def _prune(self, keep: int) -> None:
        for _, path in reversed(self._files()[keep:]):
            path.unlink(missing_ok=True)
