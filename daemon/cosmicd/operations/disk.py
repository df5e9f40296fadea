"""What fills the disk, and freeing what nobody needs."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from pydantic import BaseModel, Field

from cosmicd.backends.interface import Backend
from cosmicd.backends.interface.storage import DiskUsage, ImageUsage, Reclaimable, TemplateUsage
from cosmicd.model.accounts import User
from cosmicd.model.job import Job, Upload
from cosmicd.operations.unclaimed_uploads import remove_upload
from cosmicd.operations.volumes import Volumes
from cosmicd.store.store import Store
from cosmicd.transfer.uploads import Uploads

_EMPTY_FOLDERS_BYTES = 8 << 10


class JobDisk(BaseModel):
    id: str
    name: str
    user: str
    bytes: int


class KeptDisk(BaseModel):
    """A frozen workspace or snapshot that jobs can share. It is deleted with the last of them."""

    kind: Literal["workspace", "environment"]
    user: str
    bytes: int
    held_by: list[str] = Field(description="The names of those jobs, or of their sweeps.")


class UserDisk(BaseModel):
    user: str
    bytes: int = Field(description="Their jobs, what those keep, templates, volumes and uploads.")
    cache_bytes: int
    upload_bytes: int = Field(description="Uploads that are under way, or that made no job.")
    content_bytes: int = Field(description="The store that has each uploaded file once.")


class VolumeDisk(BaseModel):
    name: str
    user: str
    bytes: int | None = Field(description="None if it has too many files to count.")


class ImageDisk(BaseModel):
    name: str
    bytes: int
    in_use: bool
    held_by: list[str] = Field(description="The jobs and sweeps that ran in it, or are to.")


class DiskView(BaseModel):
    free: int | None
    floor: int = Field(description="With less free than this, new jobs wait.")
    users: list[UserDisk]
    jobs: list[JobDisk]
    kept: list[KeptDisk] = Field(description="Frozen workspaces, and snapshots for `from`.")
    templates: list[TemplateUsage]
    volumes: list[VolumeDisk]
    images: list[ImageDisk] = Field(description="Those that cosmicac pulled or built. For admins.")


async def disk_view(
    store: Store, backend: Backend, uploads: Uploads, volumes: Volumes, caller: User, floor: int
) -> DiskView:
    """Report disk usage: the caller's own, or everyone's for an admin."""
    used, node = await backend.storage.disk_usage(), await backend.containers.info(None)
    visible = store.owned_by(None if caller.admin else caller.name, None)
    # A shared workspace counts once, for the oldest of its jobs.
    workspaces = dict(used.workspaces)
    jobs = [
        JobDisk(
            id=job.id,
            name=job.name,
            user=job.owner,
            bytes=used.jobs.get(job.id, 0) + workspaces.pop(job.workspace_id, 0),
        )
        for job in visible
    ]
    shared, users_of_images = _shared_disks(store, used, visible), store.jobs_by_image()
    totals = Counter({user: size for user, size in used.caches.items() if _may_see(caller, user)})
    templates = [template for template in used.templates if _may_see(caller, template.user)]
    for job_disk in jobs:
        totals[job_disk.user] += job_disk.bytes
    for template in templates:
        totals[template.user] += template.bytes
    for shared_item in shared:
        totals[shared_item.user] += shared_item.bytes
    unclaimed: Counter[str] = Counter()
    for upload, size in (await _unclaimed(store, uploads, used, caller)).items():
        unclaimed[upload.owner] += size
        totals[upload.owner] += used.workspaces.get(upload.id, 0)
    owners = [owner for owner in uploads.contents.owners() if _may_see(caller, owner)]
    stored = {owner: await uploads.contents.bytes_of(owner) for owner in owners}
    totals.update(stored)
    visible_volumes = [
        volume for volume in store.accounts.volumes.values() if _may_see(caller, volume.owner)
    ]
    volume_disks = [
        VolumeDisk(name=volume.name, user=volume.owner, bytes=size)
        for volume, size in zip(visible_volumes, await volumes.sizes(visible_volumes), strict=True)
    ]
    for volume in volume_disks:
        totals[volume.user] += volume.bytes or 0
    return DiskView(
        free=node.free_disk,
        floor=floor,
        users=[
            UserDisk(
                user=user,
                bytes=size,
                cache_bytes=used.caches.get(user, 0),
                upload_bytes=unclaimed[user],
                content_bytes=stored.get(user, 0),
            )
            for user, size in totals.most_common()
        ],
        jobs=sorted(jobs, key=lambda job: -job.bytes),
        kept=shared,
        templates=templates,
        volumes=volume_disks,
        images=[
            _image_disk(image, visible, users_of_images.get(image.id or "", set()))
            for image in used.images
            if caller.admin
        ],
    )


def _names(jobs: Iterable[Job]) -> list[str]:
    return list(dict.fromkeys(job.sweep or job.name for job in jobs))


def _image_disk(image: ImageUsage, jobs: Sequence[Job], users: set[str]) -> ImageDisk:
    held_by = _names(job for job in jobs if job.id in users)
    in_use = image.in_use or bool(held_by)
    return ImageDisk(name=image.name, bytes=image.bytes, in_use=in_use, held_by=held_by)


def _shared_disks(store: Store, used: DiskUsage, jobs: Sequence[Job]) -> list[KeptDisk]:
    """Return the sizes of frozen workspaces and snapshots, grouped by the jobs that hold them."""
    by_id = {job.id: job for job in jobs}
    by_tree: defaultdict[str, list[Job]] = defaultdict(list)
    for job in jobs:
        if frozen := store.file_lists.frozen_of(job.workspace_id):
            by_tree[frozen[1]].append(job)
    parts = [("workspace", used.frozen.get(name, 0), runs) for name, runs in by_tree.items()]
    parts += [
        ("environment", part.bytes, [by_id[job_id] for job_id in by_id.keys() & part.job_ids])
        for part in used.snapshots
    ]
    sizes: Counter[tuple[Any, str, tuple[str, ...]]] = Counter()
    for kind, size, holders in parts:
        if holders and size:
            sizes[kind, holders[0].owner, tuple(sorted(_names(holders)))] += size
    return [
        KeptDisk(kind=kind, user=user, bytes=size, held_by=list(names))
        for (kind, user, names), size in sizes.most_common()
    ]


async def _unclaimed(
    store: Store, uploads: Uploads, used: DiskUsage, caller: User
) -> dict[Upload, int]:
    """Return the uploads that no job has claimed, each with the bytes that only it holds."""
    visible = [
        upload for upload in store.workspaces.unclaimed_uploads() if _may_see(caller, upload.owner)
    ]
    sizes = dict(used.workspaces)
    for owner in {upload.owner for upload in visible}:
        listed = {
            upload.id: store.file_lists.of(upload.id) for upload in visible if upload.owner == owner
        }
        lists = {
            upload_id: file_list.list_id for upload_id, file_list in listed.items() if file_list
        }
        sizes |= await uploads.contents.bytes_of_unclaimed(owner, lists)
    return {upload: sizes.get(upload.id, 0) for upload in visible}


def _may_see(caller: User, owner: str) -> bool:
    return caller.admin or owner == caller.name


def _busy_users(store: Store) -> set[str]:
    return {job.owner for job in store.live.values()}


async def reclaimable(
    store: Store, backend: Backend, uploads: Uploads, caller: User, with_models: bool
) -> list[Reclaimable]:
    """List what can be pruned: our unneeded images, unclaimed uploads, and idle users' caches."""
    used, busy = await backend.storage.disk_usage(), _busy_users(store)
    wanted, needed = {job.spec.image for job in store.live.values()}, store.jobs_by_image()
    items = [
        Reclaimable("image", image.name, image.bytes, _describe_image(image.name))
        for image in used.images
        if caller.admin
        and not (image.in_use or image.id in needed)
        and not wanted & {image.name, image.name.removesuffix(":latest")}
    ]
    items += [
        Reclaimable("upload", upload.id, size, f"Files that {upload.owner} sent, which made no job")
        for upload, size in (await _unclaimed(store, uploads, used, caller)).items()
        if upload.id not in uploads.receiving
        and (upload.complete or store.file_lists.of(upload.id))
    ]
    for user, size in used.caches.items():
        if user in busy or not _may_see(caller, user):
            continue
        if packages := size - (models := used.models.get(user, 0)):
            what = "Cached packages and layers, which are fetched again when needed"
            items.append(Reclaimable("cache", user, packages, what))
        if with_models and models > _EMPTY_FOLDERS_BYTES:
            what = "Downloaded models, data sets and all else in ~/.cache"
            items.append(Reclaimable("models", user, models, what))
    return items


def _describe_image(name: str) -> str:
    is_built = name.startswith(("cosmicac-built:", "sha256:"))
    return f"An image that cosmicac {'built' if is_built else 'pulled'}, and no job has"


async def prune(
    store: Store, backend: Backend, uploads: Uploads, caller: User, previewed: list[Reclaimable]
) -> list[Reclaimable]:
    """Remove the previewed items that are still reclaimable, and return those that were removed."""
    requested, removed = {(item.kind, item.name) for item in previewed}, []
    for item in await reclaimable(store, backend, uploads, caller, with_models=True):
        now_in_use = item.kind in ("cache", "models") and item.name in _busy_users(store)
        if (
            (item.kind, item.name) in requested
            and not now_in_use
            and await _remove(store, backend, item)
        ):
            removed.append(item)
    return removed


async def _remove(store: Store, backend: Backend, item: Reclaimable) -> bool:
    if item.kind == "upload":
        return await remove_upload(store, backend, item.name)
    return await backend.storage.reclaim(item)
