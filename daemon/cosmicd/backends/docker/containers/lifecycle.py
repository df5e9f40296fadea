"""Starting, observing and ending containers on Docker."""

import asyncio
import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

from docker.errors import APIError

from cosmic.protocol import errors
from cosmicd import aio
from cosmicd.backends.docker.checks import run_checks
from cosmicd.backends.docker.containers import shared_memory
from cosmicd.backends.docker.containers.networks import Networks
from cosmicd.backends.docker.containers.observer import Observer
from cosmicd.backends.docker.containers.starter import Starter
from cosmicd.backends.docker.engine.connection import ATTEMPT_LABEL, READER_LABEL, Engine, explain
from cosmicd.backends.docker.engine.helper import Helper
from cosmicd.backends.docker.gpu.claims import Claims
from cosmicd.backends.docker.gpu.probe import Probe
from cosmicd.backends.docker.rootfs.disks import Disks
from cosmicd.backends.docker.rootfs.snapshots import Snapshots
from cosmicd.backends.docker.storage.space import Space
from cosmicd.backends.docker.upkeep import Upkeep
from cosmicd.backends.host.layout import Layout
from cosmicd.backends.host.nvidia import Driver
from cosmicd.backends.interface.containers import DRIVER_WAIT_S, Check, Containers
from cosmicd.backends.interface.launch import GpuTaken, Launch, LaunchFailed
from cosmicd.model.node import Node
from cosmicd.model.observation import Observation, Target


class DockerContainers(Containers):
    def __init__(
        self,
        engine: Engine,
        layout: Layout,
        starter: Starter,
        claims: Claims,
        driver: Driver,
        networks: Networks,
        disks: Disks,
        snapshots: Snapshots,
        space: Space,
        helper: Helper,
        trial: Launch,
        upkeep: Upkeep,
    ) -> None:
        self._upkeep = upkeep
        self._parking = starter.parking
        self._engine = engine
        self._layout = layout
        self._starter = starter
        self._claims = claims
        self._driver = driver
        self._networks = networks
        self._disks = disks
        self._snapshots = snapshots
        self._space = space
        self._helper = helper
        self._observer = Observer(engine, layout, starter.parking)
        self._probe = Probe(starter, trial, self._remove_trial)

    async def info(self, driver_wait_s: float | None = DRIVER_WAIT_S) -> Node:
        held, host = await self._claims.held_by_others(), await self._engine.host()
        node = Node(
            cpus=os.cpu_count() or 1,
            memory=shared_memory.host_memory() - self._driver.memory_kept_for_system,
            free_disk=await self._space.free(),
            unenforced=host.unenforced,
            roots_files_are_locked=not host.rootless and os.getuid() != 0,
        )
        if driver_wait_s is None:
            return node
        report = await self._driver.poll(driver_wait_s)
        cards = report.gpus_excluding(self._claims.own_containers)
        gpus = tuple(replace(gpu, outsider=held.get(gpu.uuid, gpu.outsider)) for gpu in cards)
        return replace(node, gpus=gpus, driver_problem=report.problem, driver_silent=report.silent)

    def allow_gpu_resets(self, allowed: bool) -> None:
        self._driver.allow_resets(allowed)

    async def checks(self, drained: Collection[str]) -> list[Check]:
        return await run_checks(self._engine, self._driver, self._probe, self._space, drained)

    async def plan(self, launches: Sequence[Launch]) -> dict[str, Any]:
        return await self._starter.plan(launches[0])

    async def start(self, launches: Sequence[Launch]) -> bool:
        unstarted = [
            launch for launch in launches if not self._layout.record(launch.target).started
        ]
        try:
            if unstarted:
                await self._starter.start(unstarted)
        except (LaunchFailed, GpuTaken):
            await self._put_away([launch.target for launch in launches], launches[0].stays_up)
            raise
        return True

    async def observe(self, targets: Sequence[Target]) -> dict[Target, Observation]:
        return await self._observer.observe(targets)

    async def watch(self, changed: Callable[[], None]) -> None:
        await aio.first(
            self._observer.watch(changed, self._upkeep.note_parked_died), self._upkeep.run()
        )

    async def stop(self, target: Target, grace_s: float, keep_disk: bool = True) -> None:
        name = self._engine.container_name(target)
        if self._parking.is_launcher_alive(target) is None:
            await self._engine.find(lambda api: api.stop(name, timeout=round(grace_s)))
        else:
            await self._parking.halt(target, name, grace_s)

    async def release(self, targets: Sequence[Target], keep_disk: bool) -> None:
        job_id = targets[0].job_id
        await self._put_away(targets, keep_disk)
        for target in targets:
            await asyncio.to_thread(self._layout.trim_control, target)
        if len(targets) > 1:
            await self._networks.remove_for_shards(job_id)
            await shared_memory.remove(self._engine, job_id)
        await self._snapshots.release_capture(job_id)
        if keep_disk:
            self._upkeep.note_stopped()

    async def _put_away(self, targets: Sequence[Target], keep_disk: bool) -> None:
        """Remove an attempt's containers or, with `keep_disk`, park them or save their disks."""
        async with self._disks.turn(job_id := targets[0].job_id):
            if not keep_disk:
                await self._remove_containers(
                    job_id, lambda container: container["Labels"].get(READER_LABEL)
                )
                return
            await self._remove_containers(job_id, _may_hold_files)
            try:
                for target in targets:
                    await self._disks.keep(target)
            except APIError as error:
                raise errors.Unavailable(
                    f"Docker could not save the job's disk: {explain(error)}. "
                    "The disk is kept, and saving is tried again."
                ) from error

    async def _remove_containers(self, job_id: str, spare: Callable[[Any], object]) -> None:
        filters = self._engine.filter_for(job_id)
        containers = await self._engine.call(lambda api: api.containers(all=True, filters=filters))
        # Podman keeps a container while a helper shares its network, so helpers go first.
        for container in sorted(
            containers, key=lambda container: ATTEMPT_LABEL in container["Labels"]
        ):
            if not spare(container):
                await self._engine.remove_container(container["Id"])

    async def remove(self, job_id: str, was_prepared: bool = True) -> None:
        if not (was_prepared or self._layout.job(job_id).exists()):
            return
        # The lock is held until the images are gone too, or a clean-up could pin one again.
        async with self._disks.turn(job_id):
            await self._remove_containers(job_id, lambda container: False)
            await self._networks.remove_for_shards(job_id)
            await self._disks.remove(job_id)
        await self._helper.remove_folder(self._layout.job(job_id))
        self._upkeep.note_deleted()

    async def _remove_trial(self, trial: Launch) -> None:
        await self.remove(trial.target.job_id)
        await self._helper.remove_folder(self._layout.workspace(trial.workspace_id))


def _may_hold_files(listed: dict[str, Any]) -> bool:
    """Return whether a listed container is an attempt's own, or one that reads its files."""
    return bool(listed["Labels"].get(READER_LABEL)) or ATTEMPT_LABEL in listed["Labels"]
