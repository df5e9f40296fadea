"""Which of the processes on a card make it busy."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

# A desktop's programs are in the driver's compute list as well as its graphics list, and so is a
# simulator or a renderer. These are the desktop's however much memory they hold.
_DISPLAY_SERVERS = (
    *("X", "Xorg", "Xwayland", "Xvnc", "gnome-*", "mutter*", "kwin*", "plasmashell", "cinnamon"),
    *("cosmic-comp", "Hyprland", "sway", "weston", "nxnode*", "rustdesk", "sunshine", "dcvagent"),
)
_INTERPRETER = re.compile(r"python[\d.]*|julia|R")
_MOST_FOR_A_WINDOW = 1 << 30


@dataclass(frozen=True)
class GpuProcess:
    """One that is in the driver's compute list."""

    pid: int
    command: str
    """Empty where it cannot be read."""
    memory: int | None
    draws: bool
    """Whether it is in the graphics list too."""
    container: str | None = None
    """The id of the one that it runs in, by its cgroup."""
    load_percent: int | None = None

    @property
    def program(self) -> str:
        # Browsers rewrite their first argument to hold all the others.
        return posixpath.basename(self.command.partition(" -")[0])[:60]

    def is_one_of(self, patterns: Iterable[str]) -> bool:
        """A pattern with a slash in it is for the whole path."""
        return any(fnmatchcase(self.command if "/" in p else self.program, p) for p in patterns)

    @property
    def is_display(self) -> bool:
        if self.is_one_of(_DISPLAY_SERVERS):
            return True
        small = (self.memory or 0) < _MOST_FOR_A_WINDOW
        return self.draws and small and not _INTERPRETER.fullmatch(self.program)


def container_of(pid: int) -> str | None:
    """Every engine puts the container's id in its cgroup's name."""
    with suppress(OSError):
        found = re.findall(r"[0-9a-f]{64}", Path(f"/proc/{pid}/cgroup").read_text())
        return found[-1] if found else None
    return None


def computing(processes: Iterable[GpuProcess], ignored: Sequence[str]) -> list[GpuProcess]:
    return [each for each in processes if not (each.is_display or each.is_one_of(ignored))]


def largest_of(processes: Iterable[GpuProcess]) -> str | None:
    """In words, if there is any."""
    if not (largest := max(processes, key=lambda each: each.memory or 0, default=None)):
        return None
    process = f"process {largest.pid}"
    return f"{largest.program} ({process})" if largest.program else process
