"""Exporting root disks from the engine as tars, and importing them."""

import asyncio
import platform
import shutil
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any

from cosmic.protocol.errors import Conflict, Incompatible, Invalid
from cosmicd import aio
from cosmicd.backends.docker.containers.request import image_volumes
from cosmicd.backends.docker.engine import throwaway
from cosmicd.backends.docker.engine.connection import ATTEMPT_LABEL, SCRUBBED_LABEL, Engine
from cosmicd.backends.docker.images.catalog import Images
from cosmicd.backends.docker.rootfs import commits, image_layers
from cosmicd.backends.docker.rootfs.disks import Disks
from cosmicd.backends.docker.rootfs.snapshots import Snapshots
from cosmicd.backends.docker.storage.folder_tars import unpacking_errors
from cosmicd.backends.docker.storage.space import Space
from cosmicd.backends.host import durability
from cosmicd.backends.host.layout import Layout, make_folder, write_file
from cosmicd.backends.interface.exports import ExportedDisk, Exports, FillLayer
from cosmicd.backends.interface.launch import ContainerRef, Launch, LaunchFailed, quietly
from cosmicd.backends.rootfs import layers
from cosmicd.model.exported import DiskConfig

_HAS_GNU_TAR = "tar --version | grep -q GNU && command -v xargs"


@dataclass(frozen=True)
class DockerExports(Exports):
    engine: Engine
    layout: Layout
    disks: Disks
    snapshots: Snapshots
    images: Images
    space: Space

    @asynccontextmanager
    async def disk_of(self, launch: Launch) -> AsyncIterator[ExportedDisk | None]:
        target, holder, saved = launch.target, None, None
        if launch.stays_up:
            async with self.disks.turn(target.job_id):
                if loss := await self.disks.loss(target):
                    raise Conflict(
                        f"{loss} Restore or import a copy of it, or run "
                        f"`cosmicac jobs start {launch.name} --fresh` to go on without."
                    )
                holder, saved = await self.disks.holder(target), await self.disks.saved(target)
        if holder:
            with self.disks.reading(target.job_id):
                image = await self.engine.image(holder["Image"])
                yield self._exported(launch, holder["Id"], image, is_snapshot=False)
        elif image := saved or await self._snapshot_of(launch):
            async with throwaway.container(self.engine, image["Id"], target.job_id) as container:
                yield self._exported(launch, container, image, is_snapshot=not saved)
        else:
            yield None

    @asynccontextmanager
    async def environment_of(self, source: Launch, scratch_id: str) -> AsyncIterator[ExportedDisk]:
        await self.snapshots.capture_for_job(source, scratch_id, quietly)
        # `snapshot_for` is avoided, since its scrubbing would give an unchanged image a new id each
        # time.
        image = await self.engine.image(self.snapshots.tag_for_job(scratch_id))
        loose = layers.layers_in(self.layout.layers(scratch_id))
        async with throwaway.container(self.engine, image["Id"], scratch_id) as container:
            disk = self._exported(source, container, image, is_snapshot=True)
            yield replace(disk, base=image["Id"], layers=loose)

    async def image_of(self, container: ContainerRef) -> str | None:
        if saved := await self.disks.saved(container.target):
            return str(saved["Id"])
        snapshot = await self.snapshots.snapshot_for(container.target.job_id)
        return snapshot.image if snapshot else None

    async def image_named(self, owner: str, name: str) -> str | None:
        image = await self.images.usable(name, owner)
        return str(image["Id"]) if image else None

    async def _takes_layers(self, image: str) -> bool:
        described = await self.engine.image(image)
        # Nothing can be changed under a volume.
        if not described or described["Config"].get("Volumes"):
            return False
        argv = ["/bin/sh", "-c", _HAS_GNU_TAR]
        async with throwaway.container(self.engine, image, "", argv) as container:
            has_room = len(described["RootFS"]["Layers"]) < commits.MAX_LAYERS
            return has_room and await self.engine.run(container, 60) == 0

    async def read_basis(self, image: str) -> AsyncGenerator[bytes, None]:
        if not await self._takes_layers(image):
            raise Incompatible("No layer can be added to the image.")
        async with throwaway.container(self.engine, image) as container:
            async for chunk in self.engine.stream(lambda api: api.export(container, 1 << 20)):
                yield chunk

    async def _snapshot_of(self, launch: Launch) -> Any:
        """Return the image that the job's shards start from, if no other machine can pull it."""
        job_id = launch.target.job_id
        if launch.target.shard:
            return None
        if snapshot := await self.snapshots.snapshot_for(job_id):
            return await self.engine.image(
                (await self.snapshots.merge_layers(job_id, snapshot)).image
            )
        if launch.environment.saved_template or launch.environment.recipe:
            try:
                return await self.images.obtain(launch, quietly)
            except LaunchFailed:
                # The image is gone, and the imported job reports that as this one would.
                return None
        return None

    def _exported(
        self, launch: Launch, container: str, image: Any, is_snapshot: bool
    ) -> ExportedDisk:
        config = image["Config"]
        volumes = image_volumes(
            self.engine, launch, () if is_snapshot else config.get("Volumes") or ()
        )
        described = DiskConfig(
            is_snapshot=is_snapshot,
            architecture=platform.machine(),
            user=config.get("User") or "",
            env=config.get("Env") or [],
            volumes=[volume["Target"] for volume in volumes],
        )
        return ExportedDisk(
            described, self.engine.stream(lambda api: api.export(container, 1 << 20))
        )

    def _image_for(self, container: ContainerRef, config: DiskConfig) -> tuple[str, dict[str, Any]]:
        """Return the tag and the config for the image of an imported disk."""
        if config.architecture != platform.machine():
            raise Invalid(
                f"The job's disk is for {config.architecture!r}, and this machine is "
                f"{platform.machine()}. Import it on a machine like the one that it came from."
            )
        target = container.target
        name = (
            self.snapshots.tag_for_job(target.job_id)
            if config.is_snapshot
            else self.disks.tag(target)
        )
        return name, {
            "User": config.user or "0",
            "Env": config.env,
            "Volumes": {path: {} for path in config.volumes},
            "Labels": {**self.engine.labels(target.job_id), ATTEMPT_LABEL: str(target.attempt)},
        }

    async def put_disk(
        self, container: ContainerRef, config: DiskConfig, root: AsyncIterator[bytes]
    ) -> None:
        name, image_config = self._image_for(container, config)
        chunks = aio.iterate_from_thread(root)
        with unpacking_errors():
            await commits.from_tar(self.engine, lambda api: chunks, name, image_config)
            await self._finish_disk(container, config)

    async def _finish_disk(self, container: ContainerRef, config: DiskConfig) -> None:
        """Flush an imported image, and record that the job has run on it unless it is a snapshot.

        By that record, `Disks.loss` tells a disk that Docker has lost from one that never was.
        """
        if not config.is_snapshot:
            make_folder(control := self.layout.control(container.target), 0o755)
            write_file(control / "record", b"started\n", 0o644)
        await self.space.flush_layers()

    async def import_disk_delta(
        self, container: ContainerRef, config: DiskConfig, basis: str, changes: FillLayer | None
    ) -> None:
        name, image_config = self._image_for(container, config)
        job_id = container.target.job_id
        if not (base_image := await self.engine.image(basis)):
            raise Incompatible("The image that the changes were for has been removed.")
        # A commit keeps any variable or label that it is not given.
        unset = {entry.partition("=")[0] for entry in base_image["Config"].get("Env") or ()}
        unset -= {entry.partition("=")[0] for entry in config.env}
        image_config["Env"] = [*config.env, *(f"{variable}=" for variable in sorted(unset))]
        image_config["Labels"][SCRUBBED_LABEL] = ""
        with unpacking_errors():
            if changes is None:
                await commits.tag(self.engine, basis, name)
                await self._finish_disk(container, config)
                return
            make_folder(folder := self.layout.job(job_id) / "arriving", 0o755)
            await changes(folder)
            try:
                await image_layers.bake(self.engine, basis, [folder], job_id, name, image_config)
            except Conflict as error:
                raise Incompatible(str(error)) from error
            await asyncio.to_thread(shutil.rmtree, folder)
            await self._finish_disk(container, config)

    async def add_layer(self, container: ContainerRef, fill: FillLayer) -> None:
        with unpacking_errors():
            make_folder(chain := self.layout.layers(container.target.job_id), 0o755)
            make_folder(folder := chain / f"{len(layers.layers_in(chain)):03}", 0o755)
            write_file(folder / "mounts", b"", 0o644)
            await fill(folder)
            await asyncio.to_thread(durability.flush, chain)
