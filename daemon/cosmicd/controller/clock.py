"""Wall-clock time that keeps time limits correct when the system clock is changed."""

import json
import time
from pathlib import Path

from cosmicd.store.store import Store

_SMALLEST_JUMP_S = 2.0


def _boot_time() -> float:
    """Return when the machine booted, by the current wall clock. Only a clock jump changes this."""
    while True:
        before, now, after = (
            time.clock_gettime(clock)
            for clock in (time.CLOCK_BOOTTIME, time.CLOCK_REALTIME, time.CLOCK_BOOTTIME)
        )
        if after - before < 0.1:
            return now - after


class Clock:
    """A wall clock that shifts the stored times of unfinished jobs when the system clock jumps.

    A jump while the daemon is down is noticed too, unless the machine has rebooted since.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        boot, self._boot_time = json.loads(store.setting("clock") or "[null, 0]")
        if boot != self._boot:
            self._boot_time = _boot_time()
            store.set_setting("clock", json.dumps([self._boot, self._boot_time]))

    def now(self) -> float:
        """Return the current time, after correcting the stored times for any jump.

        Call this before reading the jobs whose times will be compared with the result.
        """
        boot_time = _boot_time()
        if abs(jump_s := boot_time - self._boot_time) > _SMALLEST_JUMP_S:
            self._store.shift_times(jump_s, "clock", json.dumps([self._boot, boot_time]))
            self._boot_time = boot_time
        return time.time()
