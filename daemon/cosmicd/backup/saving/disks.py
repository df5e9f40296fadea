"""Saving root disks in a backup: interactive jobs' own, runs' environments, and templates."""

import posixpath
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

from cosmic.protocol.errors import Conflict
from cosmic.protocol.states import ENDED, Status
from cosmic.transfer import archive, changing_files
from cosmic.transfer.tree import Versions
from cosmicd.backends.interface import Backend
from cosmicd.backends.interface.launch import Environment, Launch
from cosmicd.backup.catalog import Item
from cosmicd.backup.parts import Parts
from cosmicd.backup.records import DisksRecord, RootDisk
from cosmicd.backup.repository import Repository
from cosmicd.backup.saving.items import Items, digest_of
from cosmicd.controller.launches import image_of
from cosmicd.model.job import Job
from cosmicd.model.spec import IMPORTED_SNAPSHOT
from cosmicd.transfer.sent_files import FRESH_S, Sampled, versions_on_disk


class _NewFiles:
    """Notes the files on a disk that are new enough to be half written. Logs are always whole."""

    def __init__(self) -> None:
        self._since = time.time() - FRESH_S
        self._as_read: Versions = {}

    def watch(self, found: Iterator[archive.Member]) -> Iterator[archive.Member]:
        for member, data in found:
            is_new = self._since < member.mtime < time.time() + FRESH_S and not member.issparse()
            sampled = Sampled(data) if data and is_new else None
            yield member, sampled or data
            if sampled and not changing_files.is_log(member.name, sampled.start):
                self._as_read[posixpath.normpath(f"/{member.name}")] = (
                    member.size,
                    int(member.mtime),
                )

    async def changed(self, backend: Backend, launch: Launch) -> list[str]:
        """Return those that the running job has gone on writing."""
        if not self._as_read:
            return []
        now = await versions_on_disk(backend.access, launch.target, self._as_read)
        return sorted(path for path, version in now.items() if version != self._as_read.get(path))


@dataclass(frozen=True)
class DiskSaver:
    parts: Parts
    repository: Repository
    items: Items
    half_written: dict[str, list[str]] = field(default_factory=dict)
    """The files that were being written when a job's disk was read, by the job's id."""

    def item_for_own_disk(self, job: Job) -> Item | None:
        """Return the item for the disks that an interactive job has run on, if it has."""
        if not job.spec.keeps_disk or job.last_gpus is None:
            return None
        version = digest_of(job.attempt_number, job.ended_at) if job.status in ENDED else None
        return Item(kind="disk", owner=job.owner, name=job.id, version=version)

    async def own_disk(self, job: Job, item: Item) -> str:
        read = partial(
            self._disks_of, self.parts.launches.all_of(job), job.status is Status.RUNNING
        )
        return await self.items.save(item, read)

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

    async def _disks_of(self, launches: list[Launch], is_running: bool = False) -> DisksRecord:
        exports, storage = self.parts.backend.exports, self.parts.backend.storage
        save, disks = self.repository.save_tar, {}
        for launch in launches:
            new_files = _NewFiles()
            async with exports.disk_of(launch) as disk:
                if disk:
                    root = await save(disk.root, new_files.watch)
                    paths = disk.config.volumes
                    volumes = [await save(storage.export_folder(launch, path)) for path in paths]
                    shard = launch.target.shard
                    disks[shard] = RootDisk(config=disk.config, tar=root, volumes=volumes)
            if is_running and (torn := await new_files.changed(self.parts.backend, launch)):
                self.half_written.setdefault(launch.target.job_id, []).extend(torn)
        if not disks:
            raise Conflict("Its environment is no longer on this machine.")
        return DisksRecord(disks=disks, image=launches[0].environment.image)
