"""The thread that writes checkpoints.

Python runs signal handlers only in the main thread. So neither Ctrl-C nor the error that torch
raises when a DataLoader worker dies can cut a write short here.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from queue import Empty, SimpleQueue

from cosmic.training.notices import say
from cosmic.training.snapshot import Snapshot

_RETRY_S = 10.0
_LONGEST_WAIT_S = 3600.0


class Saver:
    """A background writer that saves the latest snapshot once per interval, or on request."""

    def __init__(
        self, save: Callable[[Snapshot], None], interval_s: float, saved: Snapshot | None
    ) -> None:
        self.latest = saved
        self._saved = saved
        self._save, self._interval_s = save, interval_s
        self._due = 0.0
        self._stopped = False
        # Each item wakes the thread. One that is a queue also asks for a save, and its outcome.
        self._requests: SimpleQueue[SimpleQueue[Exception | None] | None] = SimpleQueue()
        threading.Thread(target=self._run, name="cosmic-saver", daemon=True).start()

    def offer(self, snapshot: Snapshot) -> None:
        """Schedule a snapshot for the end of the interval, replacing any that is still unsaved."""
        self.latest = snapshot
        self._requests.put(None)
        if self._stopped:
            self.flush()

    def hurry(self) -> None:
        """Write each snapshot at once from now on. A signal handler may call this."""
        self._interval_s = self._due = 0.0
        self._requests.put(None)

    def flush(self) -> None:
        """Return once the latest snapshot is on the disk, or raise why it is not."""
        if self._stopped:
            error = self._write()
        else:
            outcome: SimpleQueue[Exception | None] = SimpleQueue()
            self._requests.put(outcome)
            error = outcome.get()
        if error:
            raise error

    def stop(self) -> None:
        """End the thread. Call `flush` first.

        Any later snapshot is written by the thread that offers it.
        """
        self._stopped = True
        self._requests.put(None)

    def _run(self) -> None:
        while True:
            wait_s = _LONGEST_WAIT_S
            if self.latest is not self._saved:
                wait_s = min(wait_s, max(0, self._due - time.monotonic()))
            try:
                outcome = self._requests.get(timeout=wait_s)
            except Empty:
                outcome = None
            if outcome:
                outcome.put(self._write())
            elif self._stopped:
                return
            elif time.monotonic() >= self._due and (error := self._write()):
                say(f"warning: {error} Training goes on, and the save will be tried again.")

    def _write(self) -> Exception | None:
        snapshot = self.latest
        if snapshot is None or snapshot is self._saved:
            return None
        try:
            self._save(snapshot)
        except Exception as error:
            self._due = time.monotonic() + _RETRY_S
            return error
        self._saved = snapshot
        self._due = time.monotonic() + self._interval_s
        return None
