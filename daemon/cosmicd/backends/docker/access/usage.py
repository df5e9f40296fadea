"""Sampling the resource use of running containers."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from cosmic.protocol.errors import CosmicError
from cosmicd import aio
from cosmicd.backends.docker.access.cgroups import Cgroup
from cosmicd.backends.docker.engine.connection import Engine
from cosmicd.backends.host.nvidia import Driver, Report
from cosmicd.backends.interface.access import Process, Usage
from cosmicd.backends.shell import Shell
from cosmicd.backends.usage_line import USAGE, usage_from
from cosmicd.model.observation import Target

_DRIVER_WAIT_S = 1
_ASK_INSIDE_EVERY_S = 30
_ANSWER_S = 20


class UsageReader:
    """A sampler that reads each container's cgroup, or else runs usage.sh inside it."""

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
        for gone in [target for target, at in self._asked_at.items() if now - at > 600]:
            for cache in (self._cgroups, self._containers, self._asked_at, self._answers):
                cache.pop(gone, None)
        await aio.each(
            self._find_cgroup(target) for target in targets.keys() - self._cgroups.keys()
        )
        cgroups = {target: cgroup for target in targets if (cgroup := self._cgroups.get(target))}
        self._asked_at |= dict.fromkeys(cgroups, now)
        samples = await asyncio.to_thread(
            lambda: {target: cgroup.usage() for target, cgroup in cgroups.items()}
        )
        for target in targets.keys() & self._cgroups.keys() - cgroups.keys():
            samples[target] = self._answers.get(target)
            if target not in self._answers or now - self._asked_at[target] > _ASK_INSIDE_EVERY_S:
                self._asked_at[target], self._answers[target] = now, samples[target]
                aio.spawn(self._ask_inside(target))
        report = await self._driver.poll(_DRIVER_WAIT_S) if any(targets.values()) else Report()
        return {
            target: replace(
                usage,
                gpus=report.as_used_by(container, targets[target]),
                own_gpu_memory=report.memory_of(container),
            )
            for target, usage in samples.items()
            if usage and (container := self._containers.get(target))
        }

    async def _find_cgroup(self, target: Target) -> None:
        with suppress(CosmicError):
            container = await self._engine.container(self._engine.container_name(target))
            if container and container["State"]["Running"]:
                cgroup = await asyncio.to_thread(
                    Cgroup.of, container["State"]["Pid"], container["Id"]
                )
                self._cgroups[target], self._asked_at[target] = cgroup, time.monotonic()
                self._containers[target] = container["Id"]

    async def _ask_inside(self, target: Target) -> None:
        with suppress(CosmicError, OSError):
            shell = Shell(partial(self._run, target))
            line = await shell.run(
                "read its usage", f"{USAGE}usage", check=False, within_s=_ANSWER_S
            )
            if target in self._asked_at:
                self._answers[target] = usage_from(line)
