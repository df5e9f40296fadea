"""Making a stopped job from what was exported, and telling another machine what need not be."""

import asyncio
import json
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from cosmic.protocol.errors import Conflict, CosmicError, Incompatible, Invalid
from cosmic.rules.units import format_size
from cosmic.transfer import archive
from cosmicd import aio
from cosmicd.backends.interface import Backend
from cosmicd.backends.interface.launch import ContainerRef
from cosmicd.backends.rootfs import layers
from cosmicd.controller.launches import Launches
from cosmicd.guest.paths import WORKSPACE
from cosmicd.model import exported, lifecycle
from cosmicd.model.config.fields import describe
from cosmicd.model.config.job_config import JobConfig
from cosmicd.model.exported import Departure, DiskConfig, ExportedJob, Holdings
from cosmicd.model.job import IMPORTED_SNAPSHOT, Copy, Job, Needs, new_id
from cosmicd.operations.creation import Creation
from cosmicd.operations.exporting import FOLDERS, Chunks, rewritten, without_mounts
from cosmicd.operations.jobs import Jobs
from cosmicd.operations.mounts import check_mounts_exist
from cosmicd.operations.unclaimed_uploads import remove_upload
from cosmicd.scheduler import admission, moves
from cosmicd.scheduler.policy import Policy
from cosmicd.settings import Settings
from cosmicd.store.store import Store
from cosmicd.transfer import files, sealed_tar, tar_deltas
from cosmicd.transfer.held_contents import HeldContents
from cosmicd.transfer.uploads import Uploads

Model = TypeVar("Model", bound=BaseModel)

_MAX_JSON_BYTES = 64 << 20
_RECENT_JOBS = 200
_MOST_LAYERS = 100


@dataclass(frozen=True)
class Importing:
    store: Store
    backend: Backend
    settings: Settings
    policy: Policy
    launches: Launches
    creation: Creation
    jobs: Jobs
    uploads: Uploads
    spool: Path

    async def lacking(self, owner: str, config: JobConfig) -> dict[str, list[str]]:
        """The config's secrets and the sources of its mounts that the owner cannot have here."""
        mounts = []
        for each in config.mounts:
            try:
                await check_mounts_exist(self.policy.mounts(owner, [each]), self.policy)
            except CosmicError:
                mounts.append(each.source)
        return {"secrets": self.policy.secrets_lacking(owner, config.secrets), "mounts": mounts}

    async def holdings(self, owner: str, departure: Departure) -> Holdings:
        exports, earlier = self.backend.exports, self._earlier_copies(owner, departure)
        contents = await asyncio.to_thread(self._held_contents(owner, departure).sizes)
        bases = await self._bases(owner, departure)
        for copy in (job.spec.copy for job in earlier):
            if copy and departure.base and copy.base == departure.base and copy.image in bases:
                return Holdings(basis=copy.image, copy_of_base=copy.base, contents=contents)
        for basis in bases:
            if await exports.takes_changes(basis):
                index = await self._index_of(basis)
                return Holdings.model_construct(basis=basis, files=index, contents=contents)
        return Holdings(contents=contents)

    def _held_contents(self, owner: str, departure: Departure | None) -> HeldContents:
        copies = self.store.copies_of(owner, departure.job_id) if departure else []
        trees = (self.uploads.frozen.made_from(owner, job.workspace_id) for job in copies[::-1])
        tree = next(filter(None, trees), None)
        return HeldContents(self.uploads.contents.of(owner), tree.files if tree else None)

    def _earlier_copies(self, owner: str, departure: Departure) -> list[Job]:
        """Those that a new one is to replace."""
        return moves.replaced_by(departure, self.store.copies_of(owner, departure.job_id))

    async def _bases(self, owner: str, departure: Departure) -> list[str]:
        """The images here that are likely to have much of the job's disk, the best first."""
        copies = self.store.copies_of(owner, departure.job_id)[::-1]
        found = [await self.backend.exports.image_of(self.launches.ref(job)) for job in copies]
        recent = self.store.owned_by(owner, _RECENT_JOBS)[::-1]
        for job in [e for e in recent if moves.began_alike(e, departure)][:3]:
            found += [each.image_id for each in self.store.attempts(job.id)[:1]]
        found.append(await self.backend.exports.image_named(owner, departure.image))
        return list(dict.fromkeys(filter(None, found)))

    async def import_(
        self, owner: str, file: AsyncIterator[bytes], name: str | None, mounts: bool
    ) -> Job:
        """Until the job is stored, its files are an upload of the same id, which a crash leaves."""
        exports, reader = self.backend.exports, sealed_tar.Reader(self._while_there_is_room(file))
        described = _parsed(ExportedJob, await reader.whole("job.json", _MAX_JSON_BYTES))
        job, departure = self._draft(owner, described, name, mounts), described.departure
        self.store.add_workspace(job.id, owner)
        try:
            await self.store.synced()
            async with self.uploads.contents.kept_whole(owner):
                await self._put_all(job, described, reader)
            await reader.end()
            if departure and departure.is_environment:
                image = await exports.image_of(self.launches.ref(job))
                copy = Copy(departure.job_id, True, departure.base, image)
                job = replace(job, spec=replace(job.spec, copy=copy))
            await exports.flush()
            self.store.set_uploaded(job.id, described.uploaded)
            for earlier in self._earlier_copies(owner, departure) if departure else ():
                self.jobs.supersede(earlier)
        except BaseException:
            # If the engine is down, housekeeping removes it later.
            with suppress(CosmicError):
                await aio.to_the_end(remove_upload(self.store, self.backend, job.id))
            raise
        return self.creation.add_imported(job)

    def _draft(self, owner: str, described: ExportedJob, name: str | None, mounts: bool) -> Job:
        changed = {**({"name": name} if name else {}), **({} if mounts else {"mounts": []})}
        try:
            config = JobConfig.model_validate(described.config | changed)
        except ValidationError as error:
            raise Invalid(describe(error.errors())) from error
        try:
            # Quotas, secrets and GPUs are checked when it is started, and can be put right by then.
            spec = admission.spec_of(owner, config, self.settings, self.policy, None, Needs())
            spec = self.policy.renewed(owner, spec)
        except CosmicError as error:
            fix = " Import it with --no-mounts." if str(error).startswith("mounts:") else ""
            raise type(error)(f"{error}{fix}") from error
        if departure := described.departure:
            copy = Copy(departure.job_id, departure.is_environment)
            spec = replace(spec, copy=copy, moving=departure.was_queued)
        job_id, now = new_id(), time.time()
        job = Job(
            id=job_id,
            owner=owner,
            name=config.name or f"job-{job_id[:6]}",
            workspace_id=job_id,
            spec=replace(spec, snapshot=IMPORTED_SNAPSHOT if described.has_snapshot else None),
            container_ids=tuple(new_id() for _ in range(spec.shards)),
            created_at=now,
            queued_at=now,
        )
        return lifecycle.imported(job, described.attempt, described.has_run, now)

    async def _put_all(self, job: Job, described: ExportedJob, reader: sealed_tar.Reader) -> None:
        own = without_mounts(self.launches.ref(job))
        if described.departure and described.departure.is_environment:
            await self._put_disk(own, described, reader)
            if await reader.next_name() == "workspace.tar":
                await self._put_folder(own, WORKSPACE, described, reader, "workspace.tar")
            return
        for container in self.launches.refs(job):
            shard = container.target.shard
            if await reader.next_name() == f"disk-{shard}.json":
                await self._put_disk(without_mounts(container), described, reader)
            await self.backend.exports.put_log(
                container, described.has_run, reader.stream(f"log-{shard}")
            )
        for stream, path in FOLDERS.items():
            await self._put_folder(own, path, described, reader, stream)

    async def _put_disk(
        self, container: ContainerRef, described: ExportedJob, reader: sealed_tar.Reader
    ) -> None:
        exports, shard, departure = (
            self.backend.exports,
            container.target.shard,
            described.departure,
        )
        config = _parsed(DiskConfig, await reader.whole(f"disk-{shard}.json", _MAX_JSON_BYTES))
        if config.basis is None:
            root = reader.stream(f"disk-{shard}.tar")
            await self._put_whole_disk(container, config, described, root)
        elif departure and config.basis in await self._bases(container.owner, departure):
            differs = await reader.next_name() == f"changes-{shard}-files.tar"
            changes = partial(_receive_layer, reader, f"changes-{shard}") if differs else None
            await exports.put_disk_on(container, config, config.basis, changes)
        else:
            raise Incompatible("The image that the changes were for is not here.")
        for number in range(_MOST_LAYERS):
            if await reader.next_name() == f"layer-{number}-files.tar":
                fill = partial(_receive_layer, reader, f"layer-{number}")
                await exports.add_layer(container, fill)
        for number, path in enumerate(config.volumes):
            await self._put_folder(
                container, path, described, reader, f"volume-{shard}-{number}.tar"
            )

    async def _put_whole_disk(
        self, container: ContainerRef, config: DiskConfig, described: ExportedJob, root: Chunks
    ) -> None:
        exports, owner = self.backend.exports, container.owner
        names = () if exports.takes_whole_disks else (described.config.get("image"), None)
        for name in names:
            if basis := await exports.image_named(owner, name or self.settings.default_image):
                changes = tar_deltas.DiskChanges(await self._index_of(basis), self.spool)
                fill = partial(_write_changes, changes, root)
                return await exports.put_disk_on(container, config, basis, fill)
        return await exports.put_disk(container, config, root)

    async def _index_of(self, image: str) -> tar_deltas.Index:
        async with files.reading(self.backend.exports.files_of(image)) as reader:
            return await asyncio.to_thread(tar_deltas.index_of, reader)

    async def _put_folder(
        self,
        container: ContainerRef,
        path: str,
        described: ExportedJob,
        reader: sealed_tar.Reader,
        stream: str,
    ) -> None:
        tar = reader.stream(stream)
        if described.refers_to_contents:
            contents = self._held_contents(container.owner, described.departure)
            tar = rewritten(tar, partial(tar_deltas.made_whole, contents=contents))
        await self.backend.exports.put_folder(container, path, tar)

    async def _while_there_is_room(self, file: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        unchecked, floor = sealed_tar.PART_BYTES, self.settings.min_free_disk
        async for chunk in file:
            if (unchecked := unchecked + len(chunk)) > sealed_tar.PART_BYTES:
                unchecked, free = 0, await self.backend.storage.free_disk()
                if free is not None and free < floor:
                    raise Conflict(
                        f"The job does not fit: {format_size(floor)} of the disk must stay free. "
                        "Nothing was imported. `cosmicac disk` shows what uses the space."
                    )
            yield chunk


async def _write_changes(changes: tar_deltas.DiskChanges, root: Chunks, folder: Path) -> None:
    def write(reader: archive.ChunkReader) -> None:
        with (folder / "files.tar").open("wb") as file:
            file.writelines(changes.tar(reader))
        (folder / "retyped").write_bytes(changes.retyped())
        (folder / "removed").write_bytes(changes.removed())

    await asyncio.to_thread(write, files.Reader(root))


async def _receive_layer(reader: sealed_tar.Reader, prefix: str, folder: Path) -> None:
    for name in layers.FILES:
        if await reader.next_name() == f"{prefix}-{name}":
            with (folder / name).open("wb") as file:
                async for chunk in reader.stream(f"{prefix}-{name}"):
                    await asyncio.to_thread(file.write, chunk)
            (folder / name).chmod(0o644)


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
