"""Reading a container's usage from its cgroup files, which is far cheaper than the engine."""

import os
import re
import time
from contextlib import suppress
from pathlib import Path

from cosmicd.backends.interface.access import Usage
from cosmicd.model.observation import HighWater

_ROOT = "/sys/fs/cgroup"


def _read(path: str) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, 1 << 16)
    finally:
        os.close(descriptor)


def _total(pattern: bytes, text: bytes) -> int:
    return sum(map(int, re.findall(pattern, text)))


class Cgroup:
    """The cgroup of one container, in version 1 or 2."""

    def __init__(self, folders: dict[str, str]) -> None:
        """Take each controller's folder. Version 2 has one folder for all, under the empty name."""
        self._folders = folders

    @staticmethod
    def of(pid: int, container_id: str, root: str = _ROOT) -> "Cgroup | None":
        """Find the cgroup of the container that process `pid` runs in.

        Returns None if the engine is on another machine, or gives containers no cgroup of their
        own.
        """
        folders: dict[str, str] = {}
        with suppress(OSError):
            for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines():
                _, names, path = line.split(":", 2)
                if container_id in path:
                    folders |= {name: f"{root}/{name}{path}" for name in names.split(",")}
        cgroup = Cgroup(folders)
        return cgroup if cgroup.usage() else None

    def usage(self) -> Usage | None:
        with suppress(OSError, KeyError, ValueError):
            return self._usage_v1() if "memory" in self._folders else self._usage_v2()
        return None

    def _read_optional(self, controller: str, name: str) -> bytes:
        with suppress(FileNotFoundError, KeyError):
            return _read(f"{self._folders[controller]}/{name}")
        return b""

    def _usage_v1(self) -> Usage:
        memory, io = (
            self._folders["memory"],
            self._read_optional("blkio", "blkio.throttle.io_service_bytes_recursive"),
        )
        cache = _total(rb"\ntotal_(?:in)?active_file (\d+)", _read(f"{memory}/memory.stat"))
        return Usage(
            at=time.monotonic(),
            cpu_seconds=int(self._read_optional("cpuacct", "cpuacct.usage") or 0) / 1e9,
            memory=max(0, int(_read(f"{memory}/memory.usage_in_bytes")) - cache),
            high_water=HighWater(int(_read(f"{memory}/memory.max_usage_in_bytes")), cache),
            bytes_read=_total(rb" Read (\d+)", io),
            bytes_written=_total(rb" Write (\d+)", io),
        )

    def _usage_v2(self) -> Usage:
        folder, io = self._folders[""], self._read_optional("", "io.stat")
        cache = _total(rb"\n(?:in)?active_file (\d+)", _read(f"{folder}/memory.stat"))
        peak = self._read_optional("", "memory.peak")
        return Usage(
            at=time.monotonic(),
            cpu_seconds=_total(rb"usage_usec (\d+)", _read(f"{folder}/cpu.stat")) / 1e6,
            memory=max(0, int(_read(f"{folder}/memory.current")) - cache),
            high_water=HighWater(int(peak), cache) if peak else None,
            bytes_read=_total(rb" rbytes=(\d+)", io),
            bytes_written=_total(rb" wbytes=(\d+)", io),
        )
