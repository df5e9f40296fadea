"""A folder that a job's results are fetched into. It notes which files came from which job."""

from __future__ import annotations

import filecmp
import json
import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from cosmic.client.job import Job
from cosmic.protocol.errors import Conflict
from cosmic.transfer import partials

RECORD = ".cosmic-results"
_CONFLICT_ADVICE = "Nothing was changed there. Name another folder, or add --force."


def _stamp(path: Path) -> str:
    """Return the file's size and modification time, which show whether it has changed."""
    status = path.lstat()
    return f"{status.st_size} {int(status.st_mtime)}"


def _is_same(new: Path, old: Path) -> bool:
    if new.is_symlink() or old.is_symlink():
        return new.is_symlink() and old.is_symlink() and os.readlink(new) == os.readlink(old)
    return filecmp.cmp(new, old, shallow=False)


class ResultsFolder:
    """A download folder that guards the user's own files, and the results of other jobs."""

    def __init__(self, path: Path, job: Job, force: bool) -> None:
        """Read the folder's record of earlier downloads.

        Raises `Conflict` if the folder has another job's results, unless `force` is set.
        """
        self._path, self._job, self._force = path, job, force
        if path.exists() and not path.is_dir():
            raise Conflict(f"{path} is a file. Name a folder for the results.")
        self._fetched: dict[str, str] = {}
        """The stamp that each file had when it was fetched from this job."""
        with suppress(FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
            record = json.loads((path / RECORD).read_bytes())
            if record["id"] in (job.id, job.moved_from):
                self._fetched = dict(record["files"])
            elif not force and any(os.path.lexists(path / name) for name in record["files"]):
                other = f"{record['id']}, named {record['name']} at the time"
                raise Conflict(
                    f"{path} has the results of another job, {other}. {_CONFLICT_ADVICE}"
                )

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """Yield a folder to unpack into, so that a refusal or broken download changes nothing."""
        (folder := self._path / partials.random_name()).mkdir(parents=True)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def take(self, staged: Path, names: Sequence[str]) -> dict[str, Path]:
        """Move the staged files into place: all of them, or none."""
        names = sorted(set(names) - {RECORD})
        if blocked := [name for name in names if self._is_blocked(name)]:
            raise Conflict(
                f"{self._path / blocked[0]} cannot be written: a folder stands where a file goes, "
                "or a file where a folder goes. Move that away, or name another folder."
            )
        if not self._force and (
            at_risk := [n for n in names if self._would_lose_user_data(staged / n, n)]
        ):
            more = f" and {len(at_risk) - 1:,} more" if at_risk[1:] else ""
            raise Conflict(
                f"The results of {self._job.name} would replace {self._path / at_risk[0]}{more}, "
                f"which did not come from that job or was changed here. {_CONFLICT_ADVICE}"
            )
        if names:
            # The record is written first, so that an interrupted move can be run again.
            files = self._fetched | {name: _stamp(staged / name) for name in names}
            record = {"id": self._job.id, "name": self._job.name, "files": files}
            (staged / RECORD).unlink(missing_ok=True)
            (staged / RECORD).write_text(json.dumps(record))
            (staged / RECORD).replace(self._path / RECORD)
        for folder, subfolders, files_in_it in os.walk(staged):
            name = os.path.relpath(folder, staged)
            if not (subfolders or files_in_it or self._is_blocked(f"{name}/{RECORD}")):
                (self._path / name).mkdir(parents=True, exist_ok=True)
        for name in names:
            (self._path / name).parent.mkdir(parents=True, exist_ok=True)
            (staged / name).replace(self._path / name)
        return {name: self._path / name for name in names}

    def _is_blocked(self, name: str) -> bool:
        """Return whether a folder is where this file goes, or a file where its folders go.

        A link counts as a file, so that nothing is written outside the folder.
        """
        parts = name.split("/")
        for depth in range(1, len(parts) + 1):
            try:
                is_folder = stat.S_ISDIR(self._path.joinpath(*parts[:depth]).lstat().st_mode)
            except FileNotFoundError:
                return False
            if is_folder == (depth == len(parts)):
                return True
        return False

    def _would_lose_user_data(self, new: Path, name: str) -> bool:
        """Return whether replacing the file of this name would lose something of the user's."""
        if not os.path.lexists(old := self._path / name):
            return False
        return _stamp(old) != self._fetched.get(name) and not _is_same(new, old)
