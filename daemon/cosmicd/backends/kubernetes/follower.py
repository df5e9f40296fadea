"""One lasting connection into a running pod, which copies its log out and carries messages.

The kubelet's logs would not do: they are rotated, hold back lines that end in a carriage return,
and go with a preempted pod. The same connection lets shards begin and reads the job's activity, at
no cost in requests to the API server.
"""

import asyncio
import math
import re
import time
from collections.abc import Callable
from pathlib import Path

from cosmic.protocol.errors import CosmicError
from cosmicd import aio
from cosmicd.backends.cluster.access import PROBE
from cosmicd.backends.interface.access import Process, Usage
from cosmicd.backends.kubernetes.access.process import PodProcess
from cosmicd.backends.kubernetes.api.connection import Api
from cosmicd.backends.kubernetes.manifests.pod_secrets import AS_JOB_USER
from cosmicd.backends.kubernetes.rootfs import disks
from cosmicd.backends.record import Record
from cosmicd.backends.usage_line import USAGE, usage_from
from cosmicd.failures import report
from cosmicd.guest.scripts import script_text
from cosmicd.model.observation import CommandExit

_SAVE_TIMER = script_text("kubernetes/save_timer.sh")
_SCRIPT = PROBE + AS_JOB_USER + disks.REPORT + _SAVE_TIMER + script_text("kubernetes/follow.sh")
_FIRST_PAUSE_S = 0.15
_MAX_PAUSE_S = 15.0
_PROBE_S = 20


async def copy_log(process: Process, log: Path, copied: Callable[[], None] = lambda: None) -> None:
    """Append the process's stdout to `log`, and call `copied` after each write."""
    with log.open("ab", buffering=0) as file:
        while data := await process.read(1):
            file.write(data)
            copied()


class Follower:
    """Runs follow.sh in a pod, reconnects as needed, and holds what that last reported."""

    def __init__(
        self,
        api: Api,
        pod: str,
        node: str,
        log: Path,
        save_every_s: float,
        changed: Callable[[], None],
    ) -> None:
        self.node = node
        self.ready = self.calls_daemon = self.uses_checkpoints = False
        self.disk: disks.DiskState | None = None
        self._save_every_s = save_every_s
        self.started_at: float | None = None
        self.command_exit: CommandExit | None = None
        self.usage: Usage | None = None
        self._log = log
        self._changed = changed
        self._process: Process | None = None
        self.may_start = False
        self._hurried = asyncio.Event()
        self._has_update = asyncio.Event()
        self._probes = asyncio.Queue[bytes](1)
        self._following = aio.spawn(self._follow(api, pod))

    async def _follow(self, api: Api, pod: str) -> None:
        pause_s = _FIRST_PAUSE_S
        while True:
            try:
                numbers = self._log.stat().st_size, math.ceil(self._save_every_s)
                argv = ["/bin/sh", "-c", _SCRIPT, "cosmicac", *map(str, numbers), f"{USAGE}usage"]
                self._process = process = await PodProcess.start(api, pod, "job", argv)
                try:
                    process.detach()
                    pause_s = _FIRST_PAUSE_S
                    async with aio.running(self._listen(process), self._send_updates(process)):
                        await copy_log(process, self._log, self._has_update.set)
                finally:
                    self._process = None
                    process.close()
            except (CosmicError, OSError):
                pass  # its container has yet to start, or has ended
            except Exception as error:
                report(f"Following the pod {pod}", error)
            self._hurried.clear()
            await aio.wait_at_most(pause_s := min(1.3 * pause_s, _MAX_PAUSE_S), self._hurried)

    def hurry(self) -> None:
        """Try to connect again now, without waiting out the pause."""
        self._hurried.set()

    def _reported_state(self) -> object:
        """Return the reported state whose changes the reconciler must hear of."""
        disk = self.disk and self.disk.result
        flags = self.ready, self.calls_daemon, self.uses_checkpoints
        return flags, self.started_at, self.command_exit, disk

    async def _listen(self, process: Process) -> None:
        """Update this object from the status lines on follow.sh's stderr."""
        rest = b""
        while data := await process.read(2):
            *lines, rest = (rest[-4096:] + data).split(b"\n")
            before = self._reported_state()
            self.ready |= b"ready" in lines
            self.calls_daemon |= b"calls" in lines
            self.uses_checkpoints |= b"resumable" in lines
            for line in lines:
                self.command_exit = Record.read(line).command_exit or self.command_exit
                # The pod reports whole seconds ago, so the two clocks need not agree.
                if ago := re.fullmatch(rb"started (\d{0,9}).*", line):
                    self.started_at = self.started_at or time.time() - max(0, int(ago[1] or 0) - 1)
                self.disk = disks.DiskState.read(line, time.time()) or self.disk
                self.usage = usage_from(line) or self.usage
                if line.startswith(b"probed") and self._probes.empty():
                    self._probes.put_nowait(line)
            if self._reported_state() != before:
                self._changed()

    async def _send_updates(self, process: Process) -> None:
        """Keep telling follow.sh how much of the log is here, and whether the job may begin."""
        while True:
            self._has_update.clear()
            await process.write(
                (b"go\n" if self.may_start else b"") + b"taken %d\n" % self._log.stat().st_size
            )
            await asyncio.sleep(0.05)
            await self._has_update.wait()

    def allow_start(self) -> None:
        """Allow a shard that is waiting for the others to begin its command."""
        if not self.may_start:
            self.may_start = True
            self._has_update.set()

    async def probe(self) -> bytes:
        """Return the pod's answer to an activity probe, or b"" if none comes."""
        if self._process is None:
            return b""
        if not self._probes.empty():
            self._probes.get_nowait()
        await self._process.write(b"probe\n")
        return bytes(await aio.first(self._probes.get(), asyncio.sleep(_PROBE_S, b"")))

    async def end(self) -> None:
        self._following.cancel()
        await asyncio.wait([self._following])
