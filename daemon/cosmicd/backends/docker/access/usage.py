"""What running containers use."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from cosmic.protocol.errors import CosmicError
from cosmicd import aio
from cosmicd.backends.docker.access.cgroups import Cgroup
from cosmicd.backends.docker.engine.connection import Engine
from cosmicd.backends.host.nvidia import Driver, Report
from cosmicd.backends.interface.access import Process, Usage
from cosmicd.backends.usage_line import USAGE, usage_from
from cosmicd.model.observation import Target

_DRIVER_WAIT_S = 1
_ASK_INSIDE_EVERY_S = 30
_ANSWER_S = 20


class UsageReader:
    def __init__(
        self,
        engine: Engine,
        driver: Driver,
        run: Callable[[Target, Sequence[str]], Awaitable[Process]],
    ) -> None:
        self._engine = engine
        self._driver = driver
        self._run = run
        self._cgroups: dict[Target, Cgroup | None] = {}
        self._containers: dict[Target, str] = {}
        self._asked_at: dict[Target, float] = {}
        self._answers: dict[Target, Usage | None] = {}

    async def read(self, targets: Mapping[Target, Sequence[str]]) -> dict[Target, Usage]:
        now = time.monotonic()
        for gone in [each for each, at in self._asked_at.items() if now - at > 600]:
            for known in (self._cgroups, self._containers, self._asked_at, self._answers):
                known.pop(gone, None)
        await aio.each(self._find(each) for each in targets.keys() - self._cgroups.keys())
        cgroups = {each: found for each in targets if (found := self._cgroups.get(each))}
        self._asked_at |= dict.fromkeys(cgroups, now)
        seen = await asyncio.to_thread(lambda: {t: each.usage() for t, each in cgroups.items()})
        for target in targets.keys() & self._cgroups.keys() - cgroups.keys():
            seen[target] = self._answers.get(target)
            if target not in self._answers or now - self._asked_at[target] > _ASK_INSIDE_EVERY_S:
                self._asked_at[target], self._answers[target] = now, seen[target]
                aio.spawn(self._ask_inside(target))
        report = await self._driver.look(_DRIVER_WAIT_S) if any(targets.values()) else Report()
        return {
            target: replace(
                usage,
                gpus=report.as_used_by(container, targets[target]),
                own_gpu_memory=report.memory_of(container),
            )
            for target, usage in seen.items()
            if usage and (container := self._containers.get(target))
        }

    async def _find(self, target: Target) -> None:
        with suppress(CosmicError):
            found = await self._engine.container(self._engine.container_name(target))
            if found and found["State"]["Running"]:
                cgroup = await asyncio.to_thread(Cgroup.of, found["State"]["Pid"], found["Id"])
                self._cgroups[target], self._asked_at[target] = cgroup, time.monotonic()
                self._containers[target] = found["Id"]

    async def _ask_inside(self, target: Target) -> None:
        with suppress(CosmicError, OSError):
            process = await self._run(target, ["/bin/sh", "-c", f"{USAGE}usage"])
            try:
                line = await aio.within(_ANSWER_S, "The job", process.read(1))
                await aio.within(_ANSWER_S, "The job", process.wait())
            finally:
                process.close()
            if target in self._asked_at:
                self._answers[target] = usage_from(line)
