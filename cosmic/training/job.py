"""`CosmicJob`."""

from __future__ import annotations

import atexit
import math
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from cosmic.training import generators, places
from cosmic.training.metrics import MetricsFile
from cosmic.training.notices import say
from cosmic.training.ranks import RankStore, check_world_size
from cosmic.training.saver import Saver
from cosmic.training.snapshot import Snapshot
from cosmic.training.state import State
from cosmic.training.store import Store, sync
from cosmic.training.termination import Termination


class CosmicJob:
    """A training run that goes on, after an eviction or a crash, from its last `state`.

    `name` tells it from other runs; by default the script and its arguments do. The latest state
    is written every `save_interval_s`, and the newest `keep` checkpoints stay.
    """

    def __init__(
        self, name: str | None = None, *, save_interval_s: float = 60, keep: int = 3
    ) -> None:
        if not save_interval_s >= 0 or keep < 1:
            raise ValueError("Give a save_interval_s of 0 or more, and a keep of 1 or more.")
        self.job_id = os.environ.get("COSMIC_JOB_ID")
        self.name = places.run_name(name)
        self.output_dir = places.folder("COSMIC_OUTPUT_DIR", "output")
        self.checkpoint_dir = places.folder("COSMIC_CHECKPOINT_DIR", "checkpoints")
        self._attempt = os.environ.get("COSMIC_ATTEMPT", "")
        self._pid = os.getpid()
        self._rank, ranks = places.rank_and_size()
        if places.told_to_resume() is not False:
            check_world_size(self.checkpoint_dir, self.name, ranks)
        self._store: Store
        if ranks > 1:
            self._store = RankStore(
                self.checkpoint_dir, self.name, keep, self._rank, ranks, save_interval_s
            )
            save_interval_s = math.inf  # On a timer, the ranks would save different states.
        else:
            self._store = Store(self.checkpoint_dir, self.name, keep)
        self._closed = self._completed = self._uses_start_epoch = False

        told_to_resume = places.told_to_resume()
        resumed = self._find_checkpoint(told_to_resume, named=name is not None)
        self.is_resumed = resumed is not None
        self._checkpoint = resumed.state() if resumed else {}
        self._start_epoch = resumed.epoch + 1 if resumed and resumed.epoch is not None else 0
        self._generators = resumed.generators if resumed else None
        self._restore_on_checkpoint = resumed is not None and not resumed.uses_start_epoch
        self._state = State(resumed, self._assign)

        is_retry = told_to_resume and self._store.completed_in() is None
        self._metrics = MetricsFile(
            self.output_dir / "metrics.jsonl",
            self.checkpoint_dir / ".metrics-writer",
            self.name,
            redo_from=resumed.metrics_offset if resumed else 0 if is_retry else None,
        )
        self._saver = Saver(self._save, save_interval_s, resumed)
        self._termination = Termination(self._saver.hurry)
        if not self._termination.watching:
            # Only the main thread can catch SIGTERM, so the end will come without notice.
            self._saver.hurry()
        atexit.register(self.close)

    def _find_checkpoint(self, told: bool | None, named: bool) -> Snapshot | None:
        completed_in = self._store.completed_in()
        # An attempt that was evicted after `complete` has only the end of its script left to do.
        finishing = told and not (completed_in and completed_in == self._attempt)
        newest = None
        if told is not False and (completed_in is None or finishing):
            newest = self._store.newest()
        if newest is None:
            self._store.begin_again()
            others = self.checkpoint_dir.glob(f"{places.script_name()}-*.ckpt")
            if told and not named and completed_in is None and any(others):
                say(
                    "this script has checkpoints only for other runs, so it starts afresh. If its "
                    'arguments change between attempts, name the run: CosmicJob(name="...").'
                )
            return None
        path, snapshot = newest
        after = "" if snapshot.epoch is None else f" after epoch {snapshot.epoch}"
        hint = "" if told else " Set RESUME_FROM_CHECKPOINT=false to start afresh."
        say(f"resuming{after} from {path}.{hint}")
        return snapshot

    @property
    def start_epoch(self) -> int:
        """The first epoch to train: the checkpoint's "epoch" plus one, or 0.

        The first read also restores the random generators. If that were done sooner, the script's
        setup would draw from them: building a model would advance them, and generated data would
        differ from the first attempt's.
        """
        if not self._uses_start_epoch:
            self._uses_start_epoch = True
            self._restore_on_checkpoint = False
            self.restore_generators()
        return self._start_epoch

    @property
    def checkpoint(self) -> dict[str, Any]:
        """The state that this run resumed from, with its tensors on the CPU. Otherwise empty."""
        # If a script never reads `start_epoch`, this is its last call to us before its loop.
        if self._restore_on_checkpoint:
            self.restore_generators()
        return self._checkpoint

    def restore_generators(self) -> None:
        """Put the global random generators back as they were at the checkpoint, if there is one."""
        if self._generators:
            generators.restore(self._generators)

    @property
    def state(self) -> State:
        """The latest training state.

        Assigning a dict copies it at once, together with the random generators' states.
        """
        return self._state

    @state.setter
    def state(self, state: Mapping[str, Any]) -> None:
        self._assign(state)

    def _assign(self, state: Mapping[str, Any]) -> None:
        self._termination.exit_if_signalled()
        self._restore_on_checkpoint = False
        with self._termination.held(linger=True):
            snapshot = Snapshot.take(state, self._uses_start_epoch, self._metrics.offset())
            self._state = State(snapshot, self._assign)
            due = self._store.is_due(snapshot)
            self._saver.offer(snapshot)
            if due:
                self._flush_or_warn()

    def _flush_or_warn(self) -> bool:
        try:
            self._saver.flush()
        except OSError as error:
            say(f"warning: {error}")
            return False
        return True

    def log(self, values: Mapping[str, Any] | None = None, /, **more: Any) -> None:
        """Append a line to metrics.jsonl. A dict can carry names such as "val/loss".

        Of several ranks, only rank 0 writes.
        """
        with self._termination.held():
            if self._rank == 0:
                self._metrics.append({**(values or {}), **more})

    def save_checkpoint(self, state: Mapping[str, Any] | None = None) -> None:
        """Write `state`, or else the one last assigned, and wait for the disk. Raises OSError."""
        if state is not None:
            self._assign(state)
        if self._saver.latest is None:
            raise RuntimeError("There is nothing to save yet. First assign job.state = {...}.")
        with self._termination.held(linger=state is not None):
            self._saver.flush()

    def _save(self, snapshot: Snapshot) -> None:
        # A power cut must not leave a checkpoint that is ahead of its metrics.
        with suppress(OSError):
            sync(self._metrics.path)
        try:
            self._store.save(snapshot)
        except OSError as error:
            raise OSError(
                error.errno,
                f"No checkpoint could be written in {self.checkpoint_dir}: {error.strerror}. "
                "Make room there, or check that it can be written.",
            ) from error

    def complete(self) -> None:
        """Save the final state, and let the script's next run start afresh."""
        with self._termination.held():
            if not self._completed:
                self._completed = True
                places.note_completed()
            try:
                self._saver.flush()
                self._store.mark_complete(self._attempt)
            except OSError as error:
                # The script has yet to write its results, which matter more.
                say(f"warning: the run is not marked complete. {error}")

    def close(self) -> None:
        """Save any unsaved state. This runs when the `with` block ends, or else at exit."""
        if self._closed or os.getpid() != self._pid:
            return
        with self._termination.held():
            if self._flush_or_warn() and self._termination.noticed and self._saver.latest:
                say("told to stop; the latest state is saved.")
            with suppress(OSError):
                if not self._completed:
                    self._store.save_for_other_ranks()
            self._closed = True
            self._saver.stop()
            self._store.unlock()
            self._termination.close()
            atexit.unregister(self.close)

    def __enter__(self) -> CosmicJob:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.close()
        # An error that follows the signal is its effect, such as a DataLoader's dead workers.
        if not isinstance(error, SystemExit):
            self._termination.exit_if_signalled()
