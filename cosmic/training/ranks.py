"""The processes of one distributed run, which must all resume from the same point.

Each numbers its states as they are assigned, and saves its own. They agree through the folder that
they share, so no process group is needed, and none can hang: rank 0 announces the next number to
save, and a run resumes from the newest number that every rank has.
"""

from __future__ import annotations

import os
import re
import time
from collections import defaultdict, deque
from contextlib import suppress
from pathlib import Path
from weakref import WeakKeyDictionary

from cosmic.training.snapshot import Damaged, Snapshot
from cosmic.training.store import Store


def check_world_size(folder: Path, run: str, size: int) -> None:
    """Refuse to resume from checkpoints that a different number of processes saved.

    Each rank has its own state, which cannot be redistributed. A fresh start would lose it.
    """
    pattern = re.compile(rf"{re.escape(run)}(?:\.rank\d+of(\d+))?\.\d+\.ckpt")
    sizes = {int(match[1] or 1) for match in map(pattern.fullmatch, os.listdir(folder)) if match}
    if sizes and size not in sizes and not (folder / f".{run}.complete").exists():
        raise RuntimeError(
            f"The checkpoints of {run} in {folder} were saved with a WORLD_SIZE of {max(sizes)}, "
            f"and it is now {size}. They are kept. Resume with as many processes as before, or "
            "set RESUME_FROM_CHECKPOINT=false to start afresh."
        )


class RankStore(Store):
    """The checkpoint files of one rank of a distributed run."""

    def __init__(
        self, folder: Path, run: str, keep: int, rank: int, size: int, interval_s: float
    ) -> None:
        super().__init__(folder, f"{run}.rank{rank}of{size}", keep)
        self._pattern = re.compile(rf"{re.escape(run)}\.rank(\d+)of{size}\.(\d+)\.ckpt")
        self._marker = folder / f".{run}.complete"
        self._announcement = folder / f".{run}.next"
        self._rank, self._size, self._interval_s = rank, size, interval_s
        self._numbers: WeakKeyDictionary[Snapshot, int] = WeakKeyDictionary()
        self._last_two: deque[Snapshot] = deque(maxlen=2)
        self._number = self._resumed_at = self._announced = 0
        self._assigned_at = self._due_at = time.monotonic()

    def _by_rank(self) -> dict[int, dict[int, Path]]:
        """Return the checkpoint files of all ranks, keyed by rank and then by number."""
        files: dict[int, dict[int, Path]] = defaultdict(dict)
        for match in filter(None, map(self._pattern.fullmatch, os.listdir(self.folder))):
            files[int(match[1])][int(match[2])] = self.folder / match[0]
        return files

    def _agreed_number(self, files: dict[int, dict[int, Path]]) -> int:
        """Return the newest checkpoint number that every saving rank has, or 0.

        Every rank saves its first state. So once rank 0 is past its first, a rank with no file is
        one that assigns no state, and it is ignored.
        """
        leader = files.get(0, {})
        if len(files) < self._size and max(leader, default=0) < 2:
            return 0
        return max(set(leader).intersection(*files.values()), default=0)

    def newest(self) -> tuple[Path, Snapshot] | None:
        files = self._by_rank()
        if not (number := self._agreed_number(files)):
            return None
        path = files.get(self._rank, files[0])[number]
        try:
            snapshot = Snapshot.read(path)
        except Damaged:
            with suppress(FileNotFoundError):
                path.replace(path.with_name(f".{path.name}.damaged"))
            raise RuntimeError(
                f"{path} is damaged, and is set aside. The other ranks cannot know, so run again: "
                "all will then resume from the checkpoint before it."
            ) from None
        self._number = self._resumed_at = number
        self._drop_after(number)
        return path, snapshot

    def _drop_after(self, agreed: int) -> None:
        """Delete this rank's checkpoints that are newer than `agreed`.

        Such a file could later be paired with another rank's file from a different attempt.
        """
        for number, path in self._files():
            if number > agreed:
                path.unlink(missing_ok=True)

    def begin_again(self) -> None:
        self._drop_after(0)

    def is_due(self, snapshot: Snapshot) -> bool:
        self._number += 1
        self._numbers[snapshot] = self._number
        self._last_two.append(snapshot)
        due = self._number == self._resumed_at + 1 or not self._interval_s
        with suppress(OSError):
            due = due or str(self._number) in self._announcement.read_text().split()
        now = time.monotonic()
        pace, self._assigned_at = now - self._assigned_at, now
        self._due_at = now if due else self._due_at
        if self._rank == 0 and now + pace - self._due_at >= self._interval_s:
            self._announce(self._number + 1)
        return due

    def save_for_other_ranks(self) -> None:
        """Save the last two states, since another rank may have stopped one short of this one."""
        saved = {number for number, _ in self._files()}
        for snapshot in self._last_two:
            if self._numbers[snapshot] not in saved:
                self.save(snapshot)

    def _announce(self, number: int) -> None:
        """Tell all ranks the number of the next state to save.

        The file is overwritten in place, which NFS shows at once. It keeps the previous number too,
        which a slower rank may still need.
        """
        with suppress(OSError):
            descriptor = os.open(self._announcement, os.O_WRONLY | os.O_CREAT, 0o666)
            with open(descriptor, "wb") as file:
                file.write(f"{self._announced:20} {number:20}".encode())
        self._announced = number

    def _number_for(self, snapshot: Snapshot) -> int:
        return self._numbers[snapshot]

    def mark_complete(self, attempt: str) -> None:
        if self._rank == 0:
            super().mark_complete(attempt)

    def _unmark(self) -> None:
        if self._rank == 0:
            super()._unmark()

    def _prune(self, keep: int) -> None:
        agreed = self._agreed_number(self._by_rank())
        for number, path in self._files()[keep:]:
            if number < agreed or not agreed:
                path.unlink(missing_ok=True)
