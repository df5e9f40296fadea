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
def _tried_again_later(chore: str) -> Iterator[None]:
    try:
        yield
    except (CosmicError, APIError, OSError) as error:
        log.info("%s is put off: %s", chore, error)


@dataclass
class Upkeep:
    engine: Engine
    layout: Layout
    parking: Parking
    disks: Disks
    compaction: Compaction
    _to_sweep: asyncio.Event = field(default_factory=asyncio.Event)
    _to_compact: asyncio.Event = field(default_factory=asyncio.Event)
    _pauses_s: list[float] = field(default_factory=list)

    def note_parked_died(self) -> None:
        # The engine announces a death well before its list shows it.
        self._pauses_s = [1, 5, 30]
        self._to_sweep.set()

    def note_deleted(self) -> None:
        self._pauses_s = [5, 30, 120]
        self._to_sweep.set()

    def note_stopped(self) -> None:
        self._to_sweep.set()
        self._to_compact.set()

    async def run(self) -> None:
        await aio.first(self._sweep_for_ever(), self._compact_for_ever())

    async def _sweep_for_ever(self) -> None:
        # The engine may still be making a container that the last daemon asked for.
        self._pauses_s = [5, 30]
        while True:
            self._to_sweep.clear()
            with _tried_again_later("Looking for stray and ended containers"):
                await self.engine.remove_stray_helpers()
                await aio.each(map(self._revive, await self._ended_while_parked()))
            with _tried_again_later("Looking for deleted jobs' images"):
                await self.disks.remove_strays()
            await aio.wait_at_most(
                self._pauses_s.pop(0) if self._pauses_s else _EVERY_S, self._to_sweep
            )

    def _target(self, job_id: str, shard: str) -> Target:
        return Target(job_id, self.layout.latest_attempt(job_id), int(shard))

    async def _ended_while_parked(self) -> list[Target]:
        ours = {"label": f"{INSTALLATION_LABEL}={self.engine.installation}"}
        return [
            self._target(each["Labels"][JOB_LABEL], each["Names"][0].rpartition("-")[2])
            for each in await self.engine.call(lambda api: api.containers(all=True, filters=ours))
            if is_parked(each) and each["State"] != "running"
        ]

    async def _revive(self, target: Target) -> None:
        """A prune would remove it. One that cannot start, as with no driver, is saved instead."""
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
            # A job that is only being restarted is left alone.
            await asyncio.sleep(_SETTLE_S)
            self._to_compact.clear()
            with _tried_again_later("Looking for disks to compact"):
                for target in await self._saved_disks():
                    with _tried_again_later(f"Compacting the disk of job {target.job_id}"):
                        await self.compaction.compact(target)
            await aio.wait_at_most(_EVERY_S, self._to_compact)

    async def _saved_disks(self) -> list[Target]:
        pattern = re.compile(rf"{self.disks.repository('')}(\w+):(?:latest|(\d+))")
        ours = {"label": f"{INSTALLATION_LABEL}={self.engine.installation}"}
        tags = (tag for each in await self.engine.images(filters=ours) for tag in each["RepoTags"])
        return [
            self._target(each[1], each[2] or "0") for each in map(pattern.fullmatch, tags) if each
        ]
