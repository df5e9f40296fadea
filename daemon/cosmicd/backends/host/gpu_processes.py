"""Which of the processes on a card make it busy."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

# A desktop's programs are in the driver's compute list as well as its graphics list, and so is a
# simulator or a renderer. The programs below count as the desktop's, whatever memory they hold.
_DISPLAY_SERVERS = (
    *("X", "Xorg", "Xwayland", "Xvnc", "gnome-*", "mutter*", "kwin*", "plasmashell", "cinnamon"),
    *("cosmic-comp", "Hyprland", "sway", "weston", "nxnode*", "rustdesk", "sunshine", "dcvagent"),
)
_INTERPRETER = re.compile(r"python[\d.]*|julia|R")
_MAX_WINDOW_MEMORY = 1 << 30


@dataclass(frozen=True)
class GpuProcess:
    """A process in the driver's compute list."""

    pid: int
    command: str
    """The process's command, or empty if it cannot be read."""
    memory: int | None
    draws: bool
    """Whether the process is in the driver's graphics list too."""
    container: str | None = None
    """The id of the container that the process runs in, taken from its cgroup."""
    load_percent: int | None = None

    @property
    def program(self) -> str:
        # Browsers rewrite their first argument to hold all the others.
        return posixpath.basename(self.command.partition(" -")[0])[:60]

    def is_one_of(self, patterns: Iterable[str]) -> bool:
        """Return whether the program matches a pattern. One with a slash matches the whole path."""
        return any(
            fnmatchcase(self.command if "/" in pattern else self.program, pattern)
            for pattern in patterns
        )

    @property
    def is_display(self) -> bool:
        """Whether the process is part of a desktop, and so does not make the card busy."""
        if self.is_one_of(_DISPLAY_SERVERS):
            return True
        small = (self.memory or 0) < _MAX_WINDOW_MEMORY
        return self.draws and small and not _INTERPRETER.fullmatch(self.program)


def container_of(pid: int) -> str | None:
    """Return the id of a process's container, which every engine puts in the cgroup's name."""
    with suppress(OSError):
        ids = re.findall(r"[0-9a-f]{64}", Path(f"/proc/{pid}/cgroup").read_text())
        return ids[-1] if ids else None
    return None


def computing(processes: Iterable[GpuProcess], ignored: Sequence[str]) -> list[GpuProcess]:
    """Return the processes that make a card busy: all but the desktop's and the `ignored` ones."""
    return [
        process for process in processes if not (process.is_display or process.is_one_of(ignored))
    ]


def largest_of(processes: Iterable[GpuProcess]) -> str | None:
    """Describe the process that holds the most memory, or return None if there are none."""
    if not (largest := max(processes, key=lambda process: process.memory or 0, default=None)):
        return None
    process = f"process {largest.pid}"
    return f"{largest.program} ({process})" if largest.program else process
