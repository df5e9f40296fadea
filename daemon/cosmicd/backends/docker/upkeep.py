"""Chores on the engine that no job waits for."""

import asyncio
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from docker.errors import APIError

from cosmic.protocol.errors import CosmicError
from cosmicd import aio
from cosmicd.backends.docker.containers.parking import Parking, is_parked
from cosmicd.backends.docker.engine.connection import INSTALLATION_LABEL, JOB_LABEL, Engine
from cosmicd.backends.docker.rootfs.compaction import Compaction
from cosmicd.backends.docker.rootfs.disks import Disks
from cosmicd.backends.host.layout import Layout
from cosmicd.model.observation import Target

_EVERY_S = 600
_SETTLE_S = 3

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
    """Background loops that revive parked containers, remove leftovers and compact disks."""

    engine: Engine
    layout: Layout
    parking: Parking
    disks: Disks
    compaction: Compaction
    _sweep_due: asyncio.Event = field(default_factory=asyncio.Event)
    _compaction_due: asyncio.Event = field(default_factory=asyncio.Event)
    _pauses_s: list[float] = field(default_factory=list)

    def note_parked_died(self) -> None:
        """Schedule sweeps, because a parked container has died."""
        # The engine announces a death well before its list shows it.
        self._pauses_s = [1, 5, 30]
        self._sweep_due.set()

    def note_deleted(self) -> None:
        """Schedule sweeps for the images that a deleted job may leave behind."""
        self._pauses_s = [5, 30, 120]
        self._sweep_due.set()

    def note_stopped(self) -> None:
        """Schedule a sweep and a compaction, because a job has stopped and kept its disk."""
        self._sweep_due.set()
        self._compaction_due.set()

    async def run(self) -> None:
        await aio.first(self._sweep_for_ever(), self._compact_for_ever())

    async def _sweep_for_ever(self) -> None:
        # The engine may still be making a container that the last daemon asked for.
        self._pauses_s = [5, 30]
        while True:
            self._sweep_due.clear()
            with _logging_failure("Looking for stray and ended containers"):
                await self.engine.remove_stray_helpers()
                await aio.each(map(self._revive, await self._ended_while_parked()))
            with _logging_failure("Looking for deleted jobs' images"):
                await self.disks.remove_strays()
            await aio.wait_at_most(
                self._pauses_s.pop(0) if self._pauses_s else _EVERY_S, self._sweep_due
            )

    def _target(self, job_id: str, shard: str) -> Target:
        return Target(job_id, self.layout.latest_attempt(job_id), int(shard))

    async def _ended_while_parked(self) -> list[Target]:
        filters = {"label": f"{INSTALLATION_LABEL}={self.engine.installation}"}
        return [
            self._target(container["Labels"][JOB_LABEL], container["Names"][0].rpartition("-")[2])
            for container in await self.engine.call(
                lambda api: api.containers(all=True, filters=filters)
            )
            if is_parked(container) and container["State"] != "running"
        ]

    async def _revive(self, target: Target) -> None:
        """Start a parked container that has ended, since a prune would remove it.

        If it cannot start, as when there is no driver, its disk is saved as an image instead.
        """
        name = self.parking.name(target)
        async with self.disks.turn(target.job_id):
            self.parking.disarm(target)
            try:
                await self.engine.find(lambda api: api.start(name))
            except APIError:
                if await self.engine.container(name):
                    await self.disks.save(target)

    async def _compact_for_ever(self) -> None:
        while True:
            # The pause leaves alone a job that is only being restarted.
            await asyncio.sleep(_SETTLE_S)
            self._compaction_due.clear()
            with _logging_failure("Looking for disks to compact"):
                for target in await self._saved_disks():
                    with _logging_failure(f"Compacting the disk of job {target.job_id}"):
                        await self.compaction.compact(target)
            await aio.wait_at_most(_EVERY_S, self._compaction_due)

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
