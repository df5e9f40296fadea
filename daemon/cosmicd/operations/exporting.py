"""Exporting a job as one stream, for a file or another machine.

docs/reference/disks.md describes the format.
"""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from cosmic.protocol.errors import Conflict, CosmicError
from cosmic.protocol.states import ENDED, Status
from cosmic.transfer import archive
from cosmicd import aio, tar_streams
from cosmicd.backends.interface import Backend
from cosmicd.backends.interface.exports import ExportedDisk
from cosmicd.backends.interface.launch import ContainerRef
from cosmicd.backends.rootfs import layers
from cosmicd.controller.launches import Launches
from cosmicd.guest.paths import CHECKPOINT_DIR, OUTPUT_DIR, WORKSPACE
from cosmicd.logs.job_logs import Logs
from cosmicd.model import exported, job_record
from cosmicd.model.exported import ExportedJob, MoveManifest, RemoteInventory
from cosmicd.model.job import DesiredState, Job, new_id
from cosmicd.operations.unclaimed_uploads import remove_upload
from cosmicd.scheduler import moves
from cosmicd.scheduler.policy import Policy
from cosmicd.store.store import Store
from cosmicd.tar_streams import Chunks
from cosmicd.transfer import files, sealed_tar, tar_deltas
from cosmicd.transfer.uploads import Uploads

Streams = AsyncGenerator[tuple[str, Chunks], None]

FOLDERS = {"workspace.tar": WORKSPACE, "output.tar": OUTPUT_DIR, "checkpoints.tar": CHECKPOINT_DIR}
_ENVIRONMENT_FIELDS = ("name", "image", "requirements", "env", "mounts", "user", "entrypoint")


def without_mounts(container: ContainerRef) -> ContainerRef:
    """Return the container with no mounts, since those belong to the machine and not the job."""
    return replace(container, mounts=())


async def _sealed(streams: Streams) -> Chunks:
    """Pack named streams into one sealed tar (see `sealed_tar`)."""
    writer = sealed_tar.Writer()
    async with aclosing(streams):
        async for name, chunks in streams:
            async with aclosing(chunks):
                async for part in writer.stream(name, chunks):
                    yield part
    yield await writer.end()


async def _read(path: Path) -> Chunks:
    with path.open("rb") as file:
        while block := await asyncio.to_thread(file.read, archive.BLOCK):
            yield block


@dataclass(frozen=True)
class Exporting:
    """Produces the export of a whole job, or of only its environment."""

    store: Store
    backend: Backend
    policy: Policy
    launches: Launches
    logs: Logs
    uploads: Uploads
    spool: Path
    """The folder that holds a large file while its digest is computed."""

    async def departure(
        self, job: Job, is_environment: bool, series: str | None = None
    ) -> MoveManifest:
        """Describe the job, or only its environment, for the machine that will receive it.

        That machine takes the environments of one `series` for versions of one another.
        """
        if not is_environment:
            moves.check_can_leave(job, self.store.live.values())
            return await self._departure(job)
        async with self._environment_of(job) as disk:
            return await self._departure(job, disk, series)

    async def _departure(
        self, job: Job, environment: ExportedDisk | None = None, series: str | None = None
    ) -> MoveManifest:
        return MoveManifest(
            job_id=f"series-{series}" if series else job.id,
            attempt=job.attempt_number,
            is_environment=environment is not None,
            was_queued=not environment and (job.queue_after_move or job.status is Status.QUEUED),
            image=job.spec.image,
            built_on=await self.uploads.base_image_of(job.owner, job.spec.recipe),
            requirements=list(job.spec.requirements),
            base=environment.base if environment else None,
        )

    def whole(self, job: Job, held: RemoteInventory | None = None) -> Chunks:
        """Export a job that has stopped or ended.

        `held` is what the receiving machine already has, which is left out.
        """
        if job.status not in ENDED or job.desired_state is not DesiredState.STOP:
            raise Conflict(
                f"{job.name} is {job.status.lower()}, and only a job that has stopped or ended can "
                f"be exported. Run `cosmicac jobs stop {job.name}` first."
            )
        return _sealed(self._streams_of(job, held))

    def environment(
        self,
        job: Job,
        held: RemoteInventory,
        with_workspace: bool,
        unmounted: Sequence[str],
        series: str | None,
    ) -> Chunks:
        """Export what `--from` uses of a job in any state, as a stopped job that has not run."""
        return _sealed(self._environment_streams(job, held, with_workspace, unmounted, series))

    async def _streams_of(self, job: Job, held: RemoteInventory | None) -> Streams:
        launches = self.launches.all_of(job)
        manifest = ExportedJob(
            config=job_record.exported_config_of(job),
            attempt=min(job.attempt_number, exported.MAX_ATTEMPT),
            has_run=job.has_run or job.last_gpus is not None,
            has_snapshot=launches[0].environment.has_snapshot
            or job.spec.saved_template
            or job.spec.recipe is not None,
            uploaded=await asyncio.to_thread(
                dict, await self.uploads.fingerprints(job.workspace_id)
            ),
            record=exported.record_of(job),
            departure=await self._departure(job) if held else None,
            refers_to_contents=bool(held and held.contents),
        )
        held = held or RemoteInventory()
        await self.uploads.fill(job.workspace_id)
        async with AsyncExitStack() as open_disks:
            # Until the first byte is sent, a refusal can still be an ordinary error.
            disks = [
                await open_disks.enter_async_context(self.backend.exports.disk_of(launch))
                for launch in launches
            ]
            yield "job.json", sealed_tar.once(json.dumps(manifest.model_dump()).encode())
            for shard, (launch, disk) in enumerate(zip(launches, disks, strict=True)):
                if disk:
                    for stream in self._disk_streams(shard, disk, held):
                        yield stream
                    for number, path in enumerate(disk.config.volumes):
                        yield f"volume-{shard}-{number}.tar", self._folder(launch, path, held)
                log = await self.logs.of(job, shard)
                yield f"log-{shard}", self.logs.stream(job.id, shard, log.start, follow=False)
        for name, path in FOLDERS.items():
            yield name, self._folder(without_mounts(launches[0]), path, held)

    @asynccontextmanager
    async def _environment_of(self, job: Job) -> AsyncIterator[ExportedDisk]:
        """Take a temporary snapshot of the job's environment.

        It is recorded as an unclaimed upload, so that it is removed even after a crash.
        """
        moves.check_has_environment(job)
        exports = self.backend.exports
        self.store.workspaces.add(scratch_id := new_id(), job.owner)
        try:
            async with exports.environment_of(self.launches.of(job), scratch_id) as disk:
                yield disk
        finally:
            with suppress(CosmicError):
                await aio.run_shielded(remove_upload(self.store, self.backend, scratch_id))

    async def _environment_streams(
        self,
        job: Job,
        held: RemoteInventory,
        with_workspace: bool,
        unmounted: Sequence[str],
        series: str | None,
    ) -> Streams:
        config = {k: v for k, v in job_record.config_of(job).items() if k in _ENVIRONMENT_FIELDS}
        config["mounts"] = [mount for mount in config["mounts"] if mount["target"] not in unmounted]
        await self.uploads.fill(job.workspace_id)
        async with self._environment_of(job) as disk:
            manifest = ExportedJob(
                config=config,
                attempt=0,
                has_run=False,
                has_snapshot=True,
                departure=await self._departure(job, disk, series),
                refers_to_contents=bool(held.contents),
            )
            yield "job.json", sealed_tar.once(json.dumps(manifest.model_dump()).encode())
            for stream in self._disk_streams(0, disk, held):
                yield stream
        if with_workspace:
            source, _ = files.without_mounts_under(self.launches.ref(job), WORKSPACE)
            yield "workspace.tar", self._folder(source, WORKSPACE, held)

    def _disk_streams(
        self, shard: int, disk: ExportedDisk, held: RemoteInventory
    ) -> Iterator[tuple[str, Chunks]]:
        """Yield a shard's disk as streams: all of it, or its changes from an image in `held`."""
        has_base = disk.base is not None and disk.base == held.copy_of_base
        basis = held.basis if has_base or held.files else None
        config = disk.config.model_copy(update={"basis": basis})
        yield f"disk-{shard}.json", sealed_tar.once(config.model_dump_json().encode())
        if basis is None:
            yield f"disk-{shard}.tar", disk.root
        elif not has_base:
            changes = tar_deltas.DiskChanges(held.files, self.spool)
            yield f"changes-{shard}-files.tar", tar_streams.transformed(disk.root, changes.tar)
            yield f"changes-{shard}-retyped", sealed_tar.once(changes.retyped())
            yield f"changes-{shard}-removed", sealed_tar.once(changes.removed())
        for number, folder in enumerate(disk.layers):
            for name in (file for file in layers.FILES if (folder / file).exists()):
                yield f"layer-{number}-{name}", _read(folder / name)

    def _folder(self, container: ContainerRef, path: str, held: RemoteInventory) -> Chunks:
        """Return a tar of a folder, with references in place of the contents that `held` has."""
        tar = self.backend.storage.export_folder(container, path)
        deduplicate = partial(tar_deltas.with_references, contents=held.contents, spool=self.spool)
        return tar_streams.transformed(tar, deduplicate) if held.contents else tar
