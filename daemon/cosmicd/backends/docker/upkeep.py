"""Chores on the engine that no job waits for."""

import asyncio
import logging
import re
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from docker.errors import APIError

from cosmic.protocol.errors import CosmicError
from cosmicd import aio
from cosmicd.backends.docker.containers.parking import Parking, is_parked
from cosmicd.backends.docker.containers.request import method_of
from cosmicd.backends.docker.engine.connection import INSTALLATION_LABEL, JOB_LABEL, Engine, moment
from cosmicd.backends.docker.gpu.grants import Method
from cosmicd.backends.docker.rootfs.compaction import Compaction
from cosmicd.backends.docker.rootfs.disks import Disks
from cosmicd.backends.docker.rootfs.pins import Pins
from cosmicd.backends.host.layout import Layout
from cosmicd.model.observation import Target

_EVERY_S = 600
_SETTLE_S = 3
_START_TRIES = 3
_PARKED_UNSAVED_S = 300
"""How long a job stays stopped before its disk is copied. A quick restart copies nothing."""

log = logging.getLogger(__name__)


@contextmanager
def _logging_failure(chore: str) -> Iterator[None]:
    """Log a chore's failure and go on, since the next round tries it again."""
    try:
        yield
    except (CosmicError, APIError, OSError) as error:
        log.info("%s is put off: %s", chore, error)


@dataclass
class Upkeep:
    """Background loops that keep stopped jobs' disks safe and small, and remove leftovers."""

    engine: Engine
    layout: Layout
    parking: Parking
    disks: Disks
    pins: Pins
    compaction: Compaction
    _cleanup_due: asyncio.Event = field(default_factory=asyncio.Event)
    _copies_due: asyncio.Event = field(default_factory=asyncio.Event)
    _pauses_s: list[float] = field(default_factory=list)
    _failed_starts: Counter[Target] = field(default_factory=Counter)

    def note_parked_died(self) -> None:
        """Schedule clean-ups, because a parked container has died."""
        # The engine announces a death well before its list shows it.
        self._pauses_s = [1, 5, 30]
        self._cleanup_due.set()

    def note_deleted(self) -> None:
        """Schedule clean-ups for the images that a deleted job may leave behind."""
        self._pauses_s = [5, 30, 120]
        self._cleanup_due.set()

    def note_stopped(self) -> None:
        """Schedule a clean-up and a round of copies, because a stopped job has kept its disk."""
        self._cleanup_due.set()
        self._copies_due.set()

    async def run(self) -> None:
        await aio.first(self._clean_up_for_ever(), self._copy_for_ever())

    async def _clean_up_for_ever(self) -> None:
        # The engine may still be making a container that the last daemon asked for.
        self._pauses_s = [5, 30]
        while True:
            self._cleanup_due.clear()
            with _logging_failure("Looking for stray and ended containers"):
                await self.engine.remove_stray_helpers()
                await self._revive_all()
            with _logging_failure("Pinning saved disks"):
                await self.pins.update(await self._saved_disks())
            with _logging_failure("Looking for deleted jobs' images"):
                await self.disks.remove_strays()
            await aio.wait_at_most(
                self._pauses_s.pop(0) if self._pauses_s else _EVERY_S, self._cleanup_due
            )

    def _target(self, job_id: str, shard: str) -> Target:
        return Target(job_id, self.layout.latest_attempt(job_id), int(shard))

    async def _parked(self) -> dict[Target, Any]:
        """Return the engine's entry for each parked container."""
        filters = {"label": f"{INSTALLATION_LABEL}={self.engine.installation}"}
        listed = await self.engine.call(lambda api: api.containers(all=True, filters=filters))
        return {
            self._target(entry["Labels"][JOB_LABEL], entry["Names"][0].rpartition("-")[2]): entry
            for entry in filter(is_parked, listed)
        }

    async def _revive_all(self) -> None:
        """Start the parked containers that have ended, since a prune would remove them.

        Just after a boot, the driver or a mount may not be ready, so a failure is tried again.
        """
        parked = await self._parked()
        ended = [target for target, entry in parked.items() if entry["State"] != "running"]
        failed = [target for target in ended if not await self._revive(target)]
        self._failed_starts = Counter(
            {target: self._failed_starts[target] + 1 for target in failed}
        )
        for failures in set(self._failed_starts.values()):
            if failures < _START_TRIES:
                self._pauses_s.insert(0, 2 * failures)
            else:
                self._copies_due.set()

    async def _revive(self, target: Target) -> bool:
        name = self.parking.name(target)
        async with self.disks.turn(target.job_id):
            if await self.parking.has_sick_card(name):
                return False
            self.parking.disarm(target)
            with suppress(APIError):
                await self.engine.find(lambda api: api.start(name))
                return True
        return False

    async def _copy_for_ever(self) -> None:
        """Save and compact disks, one at a time, so that the machine's jobs are not slowed."""
        while True:
            # The pause leaves alone a job that is only being restarted.
            await asyncio.sleep(_SETTLE_S)
            self._copies_due.clear()
            with _logging_failure("Looking for disks to copy"):
                for target, entry in (await self._parked()).items():
                    with _logging_failure(f"Saving the disk of job {target.job_id}"):
                        if await self._needs_saving(target, entry["Id"]):
                            await self.disks.save_in_background(target)
                            self._cleanup_due.set()
                for target in await self._saved_disks():
                    with _logging_failure(f"Compacting the disk of job {target.job_id}"):
                        if await self.compaction.compact(target):
                            self._cleanup_due.set()
            await aio.wait_at_most(_EVERY_S, self._copies_due)

    async def _needs_saving(self, target: Target, container_id: str) -> bool:
        """Return whether a parked container is due to be replaced by an image.

        One with GPUs or the user's mounts may not start after a reboot, and a prune would then
        remove it. One with CDI devices seldom does, since their spec is written late in the boot.
        """
        if self._failed_starts[target] >= _START_TRIES:
            return True
        if not (container := await self.engine.container(container_id)):
            return False
        if method_of(container) in (Method.CDI, Method.CDI_BY_INDEX):
            return True
        binds = (mount for mount in container["HostConfig"]["Mounts"] if mount["Type"] == "bind")
        has_mounts = any(
            not Path(bind["Source"]).is_relative_to(self.layout.root) for bind in binds
        )
        parked_s = time.time() - (moment(container["State"]["StartedAt"]) or 0)
        return bool(method_of(container) or has_mounts) and parked_s > _PARKED_UNSAVED_S

    async def _saved_disks(self) -> list[Target]:
        pattern = re.compile(rf"{self.disks.repository('')}(\w+):(?:latest|(\d+))")
        filters = {"label": f"{INSTALLATION_LABEL}={self.engine.installation}"}
        tags = (
            tag for image in await self.engine.images(filters=filters) for tag in image["RepoTags"]
        )
        return [
            self._target(match[1], match[2] or "0")
            for match in map(pattern.fullmatch, tags)
            if match
        ]
