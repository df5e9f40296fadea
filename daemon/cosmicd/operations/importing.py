"""Importing an exported job, and telling the sending machine what it can leave out."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from cosmic.protocol.errors import Conflict, CosmicError, Incompatible, Invalid
from cosmic.rules.units import format_size
from cosmic.transfer import archive
from cosmicd import aio, tar_streams
from cosmicd.backends.host.layout import make_folder
from cosmicd.backends.interface import Backend
from cosmicd.backends.interface.launch import ContainerRef
from cosmicd.backends.rootfs import layers
from cosmicd.controller.launches import Launches
from cosmicd.guest.paths import WORKSPACE
from cosmicd.model import exported
from cosmicd.model.config.fields import describe
from cosmicd.model.config.job_config import JobConfig, is_image_file
from cosmicd.model.exported import DiskConfig, ExportedJob, MoveManifest, RemoteInventory
from cosmicd.model.job import Job, new_id
from cosmicd.model.node import Feature
from cosmicd.model.spec import IMPORTED_SNAPSHOT, Needs, Origin, Spec
from cosmicd.model.transitions import lifecycle
from cosmicd.operations import linking
from cosmicd.operations.exporting import FOLDERS, without_mounts
from cosmicd.operations.jobs import Jobs
from cosmicd.operations.mounts import check_mounts_exist
from cosmicd.operations.unclaimed_uploads import remove_upload
from cosmicd.scheduler import admission, moves
from cosmicd.scheduler.policy import Policy
from cosmicd.settings import Settings
from cosmicd.store.store import Store
from cosmicd.tar_streams import Chunks
from cosmicd.transfer import sealed_tar, tar_deltas
from cosmicd.transfer.held_contents import HeldContents
from cosmicd.transfer.uploads import Uploads

Model = TypeVar("Model", bound=BaseModel)

_MAX_JSON_BYTES = 64 << 20
_RECENT_JOBS = 200
_MOST_LAYERS = 100


@dataclass(frozen=True)
class Importing:
    """Creates jobs from exports."""

    store: Store
    backend: Backend
    settings: Settings
    policy: Policy
    launches: Launches
    jobs: Jobs
    uploads: Uploads
    spool: Path

    async def lacking(self, owner: str, config: JobConfig) -> dict[str, list[str]]:
        """Return the config's secrets and mount sources that `owner` does not have here."""
        mounts = []
        for mount in config.mounts:
            try:
                await check_mounts_exist(self.policy.mounts(owner, [mount]), self.policy)
            except CosmicError:
                mounts.append(mount.source)
        return {"secrets": self.policy.secrets_lacking(owner, config.secrets), "mounts": mounts}

    async def holdings(self, owner: str, departure: MoveManifest) -> RemoteInventory:
        """Return the image and file contents that are here already, and so need not be sent."""
        earlier = self._earlier_copies(owner, departure)
        contents = await asyncio.to_thread(self._held_contents(owner, departure).sizes)
        for job in earlier:
            is_same = job.origin and departure.base and job.origin.base == departure.base
            image = await self.backend.exports.image_of(self.launches.ref(job)) if is_same else None
            if job.origin and image and image == job.origin.image:
                return RemoteInventory(basis=image, copy_of_base=departure.base, contents=contents)
        async for basis in self._bases(owner, departure):
            with suppress(Incompatible):
                index = await self._index_of(basis)
                return RemoteInventory.model_construct(basis=basis, files=index, contents=contents)
        return RemoteInventory(contents=contents)

    def _held_contents(self, owner: str, departure: MoveManifest | None) -> HeldContents:
        copies = self.store.copies_of(owner, departure.job_id) if departure else []
        trees = (self.uploads.frozen.made_from(owner, job.workspace_id) for job in copies[::-1])
        tree = next(filter(None, trees), None)
        return HeldContents(self.uploads.contents.of(owner), tree.files if tree else None)

    def _earlier_copies(self, owner: str, departure: MoveManifest) -> list[Job]:
        """Return the earlier copies of the job that this import will replace."""
        return moves.replaced_by(departure, self.store.copies_of(owner, departure.job_id))

    async def _bases(self, owner: str, departure: MoveManifest) -> AsyncIterator[str]:
        """Yield the local images that are likely to share much with the job's disk, best first.

        Each is looked for only when it is asked for, since a cluster fetches an image to do that.
        """
        exports = self.backend.exports
        for job in self.store.copies_of(owner, departure.job_id)[::-1]:
            if image := await exports.image_of(self.launches.ref(job)):
                yield image
        recent = self.store.owned_by(owner, _RECENT_JOBS)[::-1]
        alike = [job for job in recent if moves.has_same_image(job, departure)][:3]
        firsts = [attempt for job in alike for attempt in self.store.attempts(job.id)[:1]]
        for image in dict.fromkeys(filter(None, (attempt.image_id for attempt in firsts))):
            yield image
        names = [departure.built_on or departure.image]
        if not exports.takes_whole_disks:
            names.append(self.settings.default_image)
        for name in dict.fromkeys(names):
            if image := await exports.image_named(owner, name):
                yield image

    async def _is_offered(self, owner: str, departure: MoveManifest, basis: str) -> bool:
        async for image in self._bases(owner, departure):
            if image == basis:
                return True
        return False

    async def import_(
        self,
        owner: str,
        file: AsyncIterator[bytes],
        name: str | None,
        mounts: bool,
        other_mounts: Sequence[str] = (),
    ) -> Job:
        """Create a job from an export. It does not start.

        Until the job is stored, its files are recorded as an upload with the same id, so that
        housekeeping removes them after a crash.
        """
        exports, reader = self.backend.exports, sealed_tar.Reader(self.while_there_is_room(file))
        manifest = _parsed(ExportedJob, await reader.whole("job.json", _MAX_JSON_BYTES))
        job = self._draft(owner, manifest, _config_of(manifest, name, mounts, other_mounts))
        departure = manifest.departure
        self.store.workspaces.add(job.id, owner)
        try:
            await self.store.synced()
            async with self.uploads.contents.protected_from_sweep(owner):
                disk = await self._put_all(job, manifest, reader)
            if disk and not job.spec.user:
                job = lifecycle.with_notices(job, exports.notice_for(disk))
            await reader.end()
            if departure and departure.is_environment:
                image = await exports.image_of(self.launches.ref(job))
                job = replace(job, origin=Origin(departure.job_id, True, departure.base, image))
            await self.backend.storage.flush(self.launches.refs(job))
            self.store.workspaces.set_uploaded(job.id, manifest.uploaded)
            for earlier in self._earlier_copies(owner, departure) if departure else ():
                self.jobs.supersede(earlier)
        except BaseException:
            # If the engine is down, housekeeping removes it later.
            with suppress(CosmicError):
                await aio.run_shielded(remove_upload(self.store, self.backend, job.id))
            raise
        return linking.add_imported(self.store, job, manifest.record, joins_sweep=not name)

    def _draft(self, owner: str, manifest: ExportedJob, config: JobConfig) -> Job:
        try:
            self.policy.mounts(owner, config.mounts)
        except CosmicError as error:
            raise type(error)(f"{error} Import it with --no-mounts.") from error
        # Quotas, secrets and GPUs are checked when it is started, and can be put right by then.
        spec = admission.spec_of(owner, config, self.settings, self.policy, None, Needs())
        spec, notice = self._suited(self.policy.renewed(owner, spec), manifest)
        job_id, now = new_id(), time.time()
        job = Job(
            id=job_id,
            owner=owner,
            name=config.name or f"job-{job_id[:6]}",
            workspace_id=job_id,
            spec=spec,
            container_ids=tuple(new_id() for _ in range(spec.shards)),
            created_at=now,
            queued_at=now,
            snapshot=IMPORTED_SNAPSHOT if manifest.has_snapshot else None,
        )
        if departure := manifest.departure:
            origin = Origin(departure.job_id, departure.is_environment)
            job = replace(job, origin=origin, queue_after_move=departure.was_queued)
        job = lifecycle.with_imported_attempt(job, manifest.attempt, manifest.has_run, now)
        return lifecycle.with_notices(job, notice)

    def _suited(self, spec: Spec, manifest: ExportedJob) -> tuple[Spec, str | None]:
        """Return the spec as this back end can run it, and any notice. Raise if it never could."""
        if spec.entrypoint:
            self.policy.require(Feature.ENTRYPOINTS, "entrypoint")
        has_disk = manifest.has_snapshot or (spec.keeps_disk and manifest.has_run)
        if is_image_file(spec.image) and not has_disk:
            self.policy.require(Feature.IMAGE_FILES, "image")
        if spec.user and not self.policy.supports(Feature.ANY_UID):
            notice = f"It ran as the user {spec.user}, and on {self.backend.name} it does not."
            return replace(spec, user=None), notice
        return spec, None

    async def _put_all(
        self, job: Job, manifest: ExportedJob, reader: sealed_tar.Reader
    ) -> DiskConfig | None:
        """Store the disks, logs and folders of an export, in the order in which they arrive.

        Return the config of a disk, if there is one.
        """
        first_shard, disk = without_mounts(self.launches.ref(job)), None
        if manifest.departure and manifest.departure.is_environment:
            disk = await self._put_disk(first_shard, manifest, reader)
            if await reader.next_name() == "workspace.tar":
                await self._put_folder(first_shard, WORKSPACE, manifest, reader, "workspace.tar")
            return disk
        for container in self.launches.refs(job):
            shard = container.target.shard
            if await reader.next_name() == f"disk-{shard}.json":
                disk = await self._put_disk(without_mounts(container), manifest, reader)
            log = self.backend.storage.log(container.target)
            await _receive_file(reader.stream(f"log-{shard}"), log.path)
        for stream, path in FOLDERS.items():
            await self._put_folder(first_shard, path, manifest, reader, stream)
        return disk

    async def _put_disk(
        self, container: ContainerRef, manifest: ExportedJob, reader: sealed_tar.Reader
    ) -> DiskConfig:
        exports, shard = self.backend.exports, container.target.shard
        departure = manifest.departure
        config = _parsed(DiskConfig, await reader.whole(f"disk-{shard}.json", _MAX_JSON_BYTES))
        if config.basis is None:
            root = reader.stream(f"disk-{shard}.tar")
            await self.put_whole_disk(container, config, manifest.config.get("image"), root)
        elif departure and await self._is_offered(container.owner, departure, config.basis):
            differs = await reader.next_name() == f"changes-{shard}-files.tar"
            changes = partial(_receive_layer, reader, f"changes-{shard}") if differs else None
            await exports.import_disk_delta(container, config, config.basis, changes)
        else:
            raise Incompatible("The image that the changes were for is not here.")
        for number in range(_MOST_LAYERS):
            if await reader.next_name() == f"layer-{number}-files.tar":
                fill = partial(_receive_layer, reader, f"layer-{number}")
                await exports.add_layer(container, fill)
        for number, path in enumerate(config.volumes):
            await self._put_folder(
                container, path, manifest, reader, f"volume-{shard}-{number}.tar"
            )
        return config

    async def put_whole_disk(
        self, container: ContainerRef, config: DiskConfig, image: str | None, root: Chunks
    ) -> None:
        """Store a full root disk, as changes to a local image if the back end needs that."""
        exports, owner = self.backend.exports, container.owner
        names = () if exports.takes_whole_disks else (image, None)
        for name in names:
            if basis := await exports.image_named(owner, name or self.settings.default_image):
                return await self.put_changes(container, config, basis, root)
        return await exports.put_disk(container, config, root)

    async def put_changes(
        self, container: ContainerRef, config: DiskConfig, basis: str, root: Chunks
    ) -> None:
        """Store a full root disk as changes to the image `basis`, or raise `Incompatible`."""
        changes = tar_deltas.DiskChanges(await self._index_of(basis), self.spool)
        fill = partial(_write_changes, changes, root)
        await self.backend.exports.import_disk_delta(container, config, basis, fill)

    async def _index_of(self, image: str) -> tar_deltas.Index:
        async with tar_streams.reading(self.backend.exports.read_basis(image)) as reader:
            return await asyncio.to_thread(tar_deltas.index_of, reader)

    async def _put_folder(
        self,
        container: ContainerRef,
        path: str,
        manifest: ExportedJob,
        reader: sealed_tar.Reader,
        stream: str,
    ) -> None:
        tar = reader.stream(stream)
        if manifest.refers_to_contents:
            contents = self._held_contents(container.owner, manifest.departure)
            tar = tar_streams.transformed(
                tar, partial(tar_deltas.resolve_references, contents=contents)
            )
        await self.backend.storage.import_folder(container, path, tar)

    async def while_there_is_room(self, file: AsyncIterator[bytes]) -> Chunks:
        """Pass the chunks through, and raise Conflict if free space falls below min_free_disk."""
        unchecked, floor = sealed_tar.PART_BYTES, self.settings.min_free_disk
        async for chunk in file:
            if (unchecked := unchecked + len(chunk)) > sealed_tar.PART_BYTES:
                unchecked, free = 0, await self.backend.storage.free_disk()
                if free is not None and free < floor:
                    raise Conflict(
                        f"It does not fit: {format_size(floor)} of the disk must stay free. "
                        "Nothing of it was kept. `cosmicac disk` shows what uses the space."
                    )
            yield chunk


def _config_of(
    manifest: ExportedJob, name: str | None, mounts: bool, other_mounts: Sequence[str]
) -> JobConfig:
    """Return an export's config, in which each of `other_mounts` replaces any at its target."""
    overrides = {**({"name": name} if name else {}), **({} if mounts else {"mounts": []})}
    try:
        config = JobConfig.model_validate(manifest.config | overrides)
        others = JobConfig.model_validate({"mounts": other_mounts}).mounts
    except ValidationError as error:
        raise Invalid(describe(error.errors())) from error
    targets = {mount.target for mount in others}
    kept = [mount for mount in config.mounts if mount.target not in targets]
    return config.model_copy(update={"mounts": [*kept, *others]})


async def _write_changes(changes: tar_deltas.DiskChanges, root: Chunks, folder: Path) -> None:
    """Write the differences between the disk `root` and its base image to `folder`, as a layer."""

    def write(reader: archive.ChunkReader) -> None:
        with (folder / "files.tar").open("wb") as file:
            file.writelines(changes.tar(reader))
        (folder / "retyped").write_bytes(changes.retyped())
        (folder / "removed").write_bytes(changes.removed())

    await asyncio.to_thread(write, tar_streams.Reader(root))


async def _receive_layer(reader: sealed_tar.Reader, prefix: str, folder: Path) -> None:
    for name in layers.FILES:
        if await reader.next_name() == f"{prefix}-{name}":
            await _receive_file(reader.stream(f"{prefix}-{name}"), folder / name)


async def _receive_file(chunks: AsyncIterator[bytes], path: Path) -> None:
    try:
        make_folder(path.parent, 0o755)
        with path.open("wb") as file:
            async for chunk in chunks:
                await asyncio.to_thread(file.write, chunk)
        path.chmod(0o644)
    except OSError as error:
        raise Conflict(f"It could not be written: {error.strerror}.") from error


def _parsed(model: type[Model], text: bytes) -> Model:
    try:
        fields = json.loads(text)
        if isinstance(fields, dict) and fields.get("format", exported.FORMAT) != exported.FORMAT:
            raise Invalid("The file was exported by a newer cosmicac. Upgrade this one.")
        return model.model_validate(fields)
    except (ValueError, RecursionError) as error:
        raise Invalid(
            f"The file's description of the job is not valid: {str(error)[:300]}"
        ) from error
