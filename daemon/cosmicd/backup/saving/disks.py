"""Saving root disks in a backup: interactive jobs' own, runs' environments, and templates."""

from dataclasses import dataclass, replace
from functools import partial

from cosmic.protocol.errors import Conflict
from cosmic.protocol.states import ENDED
from cosmicd.backends.interface.launch import Environment, Launch
from cosmicd.backup.catalog import Item
from cosmicd.backup.parts import Parts
from cosmicd.backup.records import DisksRecord, RootDisk
from cosmicd.backup.repository import Repository
from cosmicd.backup.saving.items import Items, digest_of
from cosmicd.controller.launches import image_of
from cosmicd.model.job import Job
from cosmicd.model.spec import IMPORTED_SNAPSHOT


@dataclass(frozen=True)
class DiskSaver:
    parts: Parts
    repository: Repository
    items: Items

    def item_for_own_disk(self, job: Job) -> Item | None:
        """Return the item for the disks that an interactive job has run on, if it has."""
        if not job.spec.keeps_disk or job.last_gpus is None:
            return None
        version = digest_of(job.attempt_number, job.ended_at) if job.status in ENDED else None
        return Item(kind="disk", owner=job.owner, name=job.id, version=version)

    async def own_disk(self, job: Job, item: Item) -> str:
        return await self.items.save(item, partial(self._disks_of, self.parts.launches.all_of(job)))

    async def environment(self, job: Job) -> str | None:
        """Save what a job starts from, if that was made here. Other images are only named."""
        if job.snapshot:
            name = job.id if job.snapshot == IMPORTED_SNAPSHOT else digest_of(job.snapshot)
            launch = replace(self.parts.launches.of(job), stays_up=False)
            read = partial(self._disks_of, [launch])
        elif job.pinned_image_id and await self._runs_in_a_build(job):
            name = digest_of(job.pinned_image_id)
            read = partial(self._image_of, job.owner, image_of(job))
        else:
            return None
        item = Item(kind="environment", owner=job.owner, name=name, version=name)
        return await self.items.save(item, read)

    async def _runs_in_a_build(self, job: Job) -> bool:
        spec = job.spec
        if spec.saved_template or spec.recipe or spec.requirements:
            return True
        if ":" in spec.image or "/" in spec.image:
            return False
        images = await self.parts.backend.environments.images(job.owner)
        return any(image.kind == "template" and image.name == spec.image for image in images)

    async def template(self, item: Item) -> None:
        environment = Environment(item.name, saved_template=True)
        async with (
            self.parts.scratch_launch(item.owner, environment) as launch,
            self.parts.backend.exports.environment_of(launch, launch.target.job_id) as disk,
        ):

            async def read() -> DisksRecord:
                root = RootDisk(config=disk.config, tar=await self.repository.save_tar(disk.root))
                return DisksRecord(disks={0: root}, image=self.parts.settings.default_image)

            await self.items.save(item.model_copy(update={"version": disk.base}), read)

    async def _image_of(self, owner: str, environment: Environment) -> DisksRecord:
        async with (
            self.parts.scratch_launch(owner, environment) as launch,
            self.parts.backend.exports.environment_of(launch, launch.target.job_id) as disk,
        ):
            root = RootDisk(config=disk.config, tar=await self.repository.save_tar(disk.root))
        return DisksRecord(disks={0: root}, image=environment.image)

    async def _disks_of(self, launches: list[Launch]) -> DisksRecord:
        exports, storage = self.parts.backend.exports, self.parts.backend.storage
        save, disks = self.repository.save_tar, {}
        for launch in launches:
            async with exports.disk_of(launch) as disk:
                if disk:
                    root = await save(disk.root)
                    paths = disk.config.volumes
                    volumes = [await save(storage.export_folder(launch, path)) for path in paths]
                    shard = launch.target.shard
                    disks[shard] = RootDisk(config=disk.config, tar=root, volumes=volumes)
        if not disks:
            raise Conflict("Its environment is no longer on this machine.")
        return DisksRecord(disks=disks, image=launches[0].environment.image)
