"""Parsing the output of guest/usage/usage.sh, which any process in the job could forge."""

import re

from cosmicd.backends.interface.access import Usage
from cosmicd.guest.scripts import script_text
from cosmicd.model.node import Gpu

ASK_GPUS = script_text("usage/ask_gpus.sh")
USAGE = ASK_GPUS + script_text("usage/usage.sh")
TICKS_PER_S = 100
MOST_BYTES = 4096

_USED = re.compile(rb"used (\d{1,12}\.\d{1,3})" + 4 * rb" (\d{1,18})" + b";")
# A Slurm job that 0.2.0 started has a script that leaves out the third field.
_GPU = re.compile(
    rb";([^,;]{1,30}), ([^,;]{1,30}), (?:([^,;.]{1,30}), )?([\d.]{1,20}), ([ -:<-~]{1,80})(?=;)"
)


def _bytes_of(mebibytes: bytes) -> int | None:
    return min(int(mebibytes) << 20, 1 << 50) if mebibytes.isdigit() else None


def usage_from(line: bytes) -> Usage | None:
    """Parse a line that usage.sh printed. Return None if it is malformed."""
    if not (used := _USED.match(line)):
        return None
    gpus = (
        Gpu(
            uuid="",
            name=name.decode(),
            index=0,
            driver=driver.decode(),
            load_percent=min(100, int(load)) if load.isdigit() else None,
            memory_used=_bytes_of(in_use),
            memory=_bytes_of(in_all),
        )
        for load, in_use, in_all, driver, name in _GPU.findall(line[:MOST_BYTES])
    )
    return Usage(
        at=float(used[1]),
        cpu_seconds=int(used[2]) / TICKS_PER_S,
        memory=min(int(used[3]) << 10, 1 << 50),
        bytes_read=int(used[4]),
        bytes_written=int(used[5]),
        gpus=tuple(gpus),
    )
