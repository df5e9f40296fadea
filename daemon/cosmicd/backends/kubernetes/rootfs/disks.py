"""A pod's root disk, which keep_disk.sh keeps on its volume: its scripts, and what they report."""

import re
import time
from dataclasses import dataclass

from cosmic.rules.units import format_duration
from cosmicd.backends.interface.launch import Launch
from cosmicd.backends.rootfs.layers import APPLY
from cosmicd.guest.scripts import script_text

KEEPER = "keep_disk.sh"
REPORT = script_text("kubernetes/disk_state.sh")
UNRESTORED = (
    "Its saved disk could not be unpacked, and `cosmicac jobs logs` says why. `jobs start --fresh` "
    "starts it from its image, with /workspace, and sets that disk aside."
)
USE_GNU_TOOLS = (
    "To keep its whole disk, use an image with GNU's tar, findutils and coreutils, and flock, as "
    "Debian's have."
)
UNPACK = f"apply_layers() (\n{APPLY})\n{script_text('kubernetes/unpack.sh')}"
_SCRIPTS = {
    name.rpartition("/")[2]: script_text(name).encode()
    for name in (f"kubernetes/{KEEPER}", "rootfs/pack_layer.sh")
}
_LINE = re.compile(rb"^disk (kept|failed|unable) (\d{1,9})$", re.MULTILINE)
_LASTING = "/workspace, /cosmic and pip's installs"


def control_files_for(launch: Launch) -> dict[str, bytes]:
    """Return the control files that a pod needs to save and restore its root disk."""
    return _SCRIPTS | ({"fresh": b""} if launch.environment.fresh else {})


@dataclass(frozen=True)
class DiskState:
    """A pod's report on saving its root disk."""

    result: str
    """One of "kept", "failed", or "unable" if the image lacks the tools."""
    saved_at: float

    @staticmethod
    def read(text: bytes, said_at: float) -> "DiskState | None":
        """Parse the last disk report in `text`, which the pod wrote at `said_at`.

        The pod reports how many seconds ago it saved, so the two clocks need not agree.
        """
        reports = _LINE.findall(text)
        return (
            DiskState(reports[-1][0].decode(), said_at - int(reports[-1][1])) if reports else None
        )

    @property
    def warning(self) -> str | None:
        """The warning to show while the pod runs, if any."""
        return {
            "unable": f"Only {_LASTING} will last from stop to start, or go with --from. "
            f"{USE_GNU_TOOLS}",
            "failed": "Its disk could not be saved on its volume, at least once. If `df /cosmic` "
            "in the job shows that full, make room before you stop it.",
        }.get(self.result)


def loss(
    last_heard: DiskState | None,
    at_end: DiskState | None,
    ended_at: float,
    out_of_memory: bool = False,
) -> str | None:
    """Return a notice of what an attempt that ran lost from its disk, or None if nothing.

    `at_end` is None for a pod that was killed before it could report.
    """
    known = at_end or last_heard
    if known and known.result == "unable":
        return f"Only {_LASTING} were kept, since its image lacks GNU's tools."
    if at_end and at_end.result == "kept":
        return None
    cause = "Its disk could not be saved" if at_end else "Its pod went before its disk was saved"
    if out_of_memory and not at_end:
        cause = "One process ran out of memory, for which Kubernetes kills the whole pod at once"
    when = "since it was last saved"
    if known:
        moment = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(known.saved_at))
        span = format_duration(max(1, round(ended_at - known.saved_at)))
        when = f"in the {span} after {moment}"
    return f"{cause}. What changed on it {when} is lost, but for /workspace and /cosmic."
