"""The Docker back end: containers' lives, and the parts that serve the rest of the interface."""

import asyncio
import itertools
import os
import socket
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from operator import methodcaller
from typing import Any

from docker.errors import APIError

from cosmic import archive, errors
from cosmic.states import Reason
from cosmicd import aio
from cosmicd.backends import nvidia
from cosmicd.backends.docker import inside, terminal
from cosmicd.backends.docker.archives import Archives
from cosmicd.backends.docker.checks import NO_TOOLKIT, TOOLKIT_FIX, run_checks
from cosmicd.backends.docker.claims import Claims
from cosmicd.backends.docker.disks import Disks
from cosmicd.backends.docker.engine import (
    READER_LABEL,
    Engine,
    explain,
)
from cosmicd.backends.docker.helper import Helper
from cosmicd.backends.docker.images import Images
from cosmicd.backends.docker.networks import Networks, network_for
from cosmicd.backends.docker.observer import Observer
from cosmicd.backends.docker.ports import Ports
from cosmicd.backends.docker.process import PipedProcess, exec_exit_code
from cosmicd.backends.docker.pulled import Pulled
from cosmicd.backends.docker.request import (
    container_request,
    host_memory,
)
from cosmicd.backends.docker.snapshots import DockerSnapshots
from cosmicd.backends.docker.space import Space
from cosmicd.backends.environment import control_files
from cosmicd.backends.interface import (
    Activity,
    Backend,
    Check,
    DiskUsage,
    Feature,
    GpuTaken,
    Image,
    Launch,
    LaunchFailed,
    Node,
    Observation,
    Process,
    Progress,
    Size,
    Snapshots,
    Spare,
    Target,
    Terminal,
)
from cosmicd.backends.layout import Layout
from cosmicd.backends.logfile import LogFile


class DockerBackend(Backend):
    name = "docker"
    lacks = {Feature.IMAGE_FILES: "Docker takes no image file. Use a name, like ubuntu:24.04."}

    def __init__(
        self,
        engine: Engine,
        layout: Layout,
        images: Images,
        networks: Networks,
        pulled: Pulled,
        claims: Claims,
    ) -> None:
        self._engine = engine
        self._layout = layout
        self._images = images
        self._claims = claims
        self._disks = Disks(engine, layout)
        self._helper = Helper(engine)
        self._ports = Ports(engine, layout, self._helper)
        self._archives = Archives(engine, layout, self._disks, self._helper)
        self._networks = networks
        self._space = Space(engine, layout, self._helper, pulled)
        self._observer = Observer(engine, layout)
        self._snapshots = DockerSnapshots(engine, layout, self._disks, images)

    def snapshots(self) -> Snapshots:
        return self._snapshots

    async def info(self) -> Node:
        held = await self._claims.held_by_others()
        node = Node(
            cpus=os.cpu_count() or 1, memory=host_memory(), free_disk=await self._space.free()
        )
        try:
            gpus = await asyncio.to_thread(nvidia.inventory)
        except nvidia.NoDriver as error:
            return replace(node, driver_problem=str(error))
        gpus = [replace(gpu, outsider=held.get(gpu.uuid, gpu.outsider)) for gpu in gpus]
        return replace(node, gpus=tuple(gpus))

    async def checks(self) -> list[Check]:
        return await run_checks(self._engine, self._helper, self._layout.root)

    async def images(self, owner: str) -> list[Image]:
        return await self._images.offered(owner)

    async def disk_usage(self) -> DiskUsage:
        return await self._space.usage()

    async def remove_spare(self, spare: Spare) -> bool:
        if spare.kind == "image":
            return await self._space.remove_image(spare.name)
        await self._helper.remove_folder(self._layout.cache(spare.name))
        await self._networks.remove(spare.name)
        return True

    async def activity(self, launch: Launch) -> Activity | None:
        name = self._engine.container_name(launch.target)
        with suppress(APIError, KeyError, nvidia.NoDriver):
            stats = await self._engine.call(
                lambda api: api.stats(name, stream=False, one_shot=True)
            )
            gpus = await asyncio.to_thread(nvidia.inventory) if launch.gpus else []
            idle = {gpu.uuid for gpu in gpus if gpu.load_percent == 0}
            if used := stats["cpu_stats"]["cpu_usage"]["total_usage"]:
                return Activity(used / 1e9, not idle.issuperset(launch.gpus))
        return None

    async def plan(self, launches: Sequence[Launch]) -> dict[str, Any]:
        launch = launches[0]
        request = container_request(self._engine, self._layout, launch, launch.image)
        return {**request, "EnvironmentFile": launch.env}

    async def prepare(self, launch: Launch, progress: Progress) -> str | None:
        await self._image_for(launch, progress)
        return await self._disks.loss(launch.target) if launch.stays_up else None

    async def _image_for(self, launch: Launch, progress: Progress) -> Any:
        try:
            root = await self._snapshots.root_of(launch)
            return root or await self._images.obtain(launch, progress)
        except APIError as error:
            message = f"Docker cannot use the image {launch.image}: {explain(error)}"
            raise LaunchFailed(Reason.IMAGE_PULL, message) from error

    async def start(self, launches: Sequence[Launch]) -> bool:
        unstarted = [each for each in launches if not self._layout.record(each.target).started]
        try:
            if unstarted:
                await self._start(unstarted)
        except (LaunchFailed, GpuTaken):
            await self._remove_containers(launches[0].target.job_id, spare_readers=True)
            raise
        return True

    async def _start(self, launches: Sequence[Launch]) -> None:
        names = [self._engine.container_name(each.target) for each in launches]
        try:
            async with self._claims.claimed([gpu for each in launches for gpu in each.gpus]):
                for launch, name in zip(launches, names, strict=True):
                    if await self._engine.container(name) is None:
                        await self._create(launch, name)
                await aio.each(self._engine.call(methodcaller("start", name)) for name in names)
        except APIError as error:
            # A daemon that was killed a moment ago may have its own request still under way.
            if error.status_code == 409 or explain(error).startswith("No such container"):
                raise errors.Unavailable(f"Docker is busy: {explain(error)}") from error
            raise _start_failed(explain(error)) from error
        except (OSError, nvidia.NoDriver) as error:
            raise _start_failed(str(error)) from error
        await aio.each(map(self._await_launcher, launches, names))

    async def _await_launcher(self, launch: Launch, name: str) -> None:
        for turn in itertools.count(1):
            ended = turn % 50 == 0 and not await self._engine.is_running(name)
            if self._layout.record(launch.target).started:
                return
            if ended:
                raise LaunchFailed(
                    Reason.START_FAILED,
                    f"The image {launch.image} cannot run /bin/sh, which every job needs. "
                    "Use an image that has one, built for this machine's processor.",
                )
            await asyncio.sleep(0.004)

    async def _create(self, launch: Launch, name: str) -> None:
        image = await self._image_for(launch, lambda news: None)
        await self._networks.ensure(network_for(self._engine, launch))
        self._layout.make_data_folders(launch)
        self._layout.make_control(launch, control_files(launch, user_pip=False, install=False))
        await inside.furnish(self._layout, launch)
        nodes = await asyncio.to_thread(nvidia.device_nodes, launch.gpus) if launch.gpus else []
        volumes = image["Config"].get("Volumes") or ()
        request = container_request(self._engine, self._layout, launch, image["Id"], volumes, nodes)
        await self._engine.create(request, name)

    async def observe(self, targets: Sequence[Target]) -> dict[Target, Observation]:
        return await self._observer.observe(targets)

    async def watch(self, changed: Callable[[], None]) -> None:
        await self._observer.watch(changed)

    async def stop(self, target: Target, grace_s: float) -> None:
        name = self._engine.container_name(target)
        await self._engine.find(lambda api: api.stop(name, timeout=round(grace_s)))

    async def release(self, targets: Sequence[Target], keep_disk: bool) -> None:
        job_id = targets[0].job_id
        try:
            for target in targets if keep_disk else ():
                await self._disks.save(target)
        except APIError as error:
            raise errors.Unavailable(
                f"Docker could not save the job's disk: {explain(error)}. "
                "The disk is kept, and saving is tried again."
            ) from error
        await self._remove_containers(job_id, spare_readers=True)
        for target in targets:
            self._layout.trim_control(target)
        if len(targets) > 1:
            await self._networks.remove_for_shards(job_id)
        await self._snapshots.forget_taken(job_id)
        if keep_disk:
            await self._disks.remove_unused()

    async def _remove_containers(self, job_id: str, spare_readers: bool = False) -> None:
        ours = self._engine.filter_for(job_id)
        for each in await self._engine.call(lambda api: api.containers(all=True, filters=ours)):
            if not (spare_readers and each["Labels"].get(READER_LABEL)):
                await self._engine.remove_container(each["Id"])

    async def remove(self, job_id: str) -> None:
        await self._remove_containers(job_id)
        await self._networks.remove_for_shards(job_id)
        await self._disks.remove(job_id)
        await self._helper.remove_folder(self._layout.job(job_id))

    async def fill_workspace(self, workspace_id: str, members: Iterator[archive.Member]) -> None:
        await self._layout.fill_workspace(workspace_id, members)

    def storage_path(self, job_id: str) -> str:
        return str(self._layout.job(job_id))

    async def remove_workspace(self, workspace_id: str) -> None:
        await self._helper.remove_folder(self._layout.workspace(workspace_id))

    def log(self, target: Target) -> LogFile:
        return self._layout.log(target)

    async def exec(self, target: Target, argv: Sequence[str], as_root: bool = False) -> Process:
        name, control = self._engine.container_name(target), self._layout.control(target)
        return await PipedProcess.start(self._engine, name, control, argv, as_root)

    async def open_terminal(self, target: Target, argv: Sequence[str], size: Size) -> Terminal:
        name = self._engine.container_name(target)
        return await terminal.open_terminal(self._engine, name, argv, size)

    async def resize_terminal(self, handle: str, size: Size) -> None:
        await terminal.resize_terminal(self._engine, handle, size)

    async def terminal_exit_code(self, handle: str) -> int | None:
        return await exec_exit_code(self._engine, handle)

    async def dial(self, target: Target, host: str, port: int) -> socket.socket:
        return await self._ports.dial(target, host, port)

    def read_archive(self, launch: Launch, path: str) -> AsyncGenerator[bytes, None]:
        return self._archives.read(launch, path)

    async def write_archive(self, launch: Launch, folder: str, tar: AsyncIterator[bytes]) -> None:
        await self._archives.write(launch.target, folder, tar)


def _start_failed(cause: str) -> LaunchFailed:
    fix = "Mend that, then run `cosmicac jobs start`."
    if NO_TOOLKIT in cause:
        cause, fix = "it cannot give a container a GPU", TOOLKIT_FIX
    return LaunchFailed(Reason.START_FAILED, f"Docker could not start the job: {cause}.\n{fix}")
