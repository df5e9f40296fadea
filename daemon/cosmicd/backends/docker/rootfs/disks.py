"""Interactive jobs' root disks, kept between attempts.

A disk stays in its container, which is parked. It is saved as a tagged image, and its container
removed, for other GPUs or limits, for another job, where containers cannot be parked, and in the
background if the container might not start after a reboot.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from cosmic.protocol.errors import Unavailable
from cosmicd import aio
from cosmicd.backends.docker.containers.parking import PARKED, Parking, can_be_parked
from cosmicd.backends.docker.engine.connection import (
    ATTEMPT_LABEL,
    BUILT_FOR_LABEL,
    HELPER_LABEL,
    INSTALLATION_LABEL,
    JOB_LABEL,
    SLOW_CALL_TIMEOUT_S,
    Engine,
)
from cosmicd.backends.docker.rootfs import commits
from cosmicd.backends.docker.storage.space import Space
from cosmicd.backends.host.layout import Layout
from cosmicd.backends.interface.launch import Progress, quietly
from cosmicd.model.observation import Target

_COPYING = "Copying the job's disk"
_COPY_OF_LABEL = "cosmicac.copy-of"


def _is_no_build_stage(labels: Mapping[str, str]) -> bool:
    """Return whether an image's labels show that it is not a stage of a Dockerfile.

    Stages have no tag, even while they are being built, so they are left for `disk prune`.
    """
    return bool(labels.get(JOB_LABEL)) or BUILT_FOR_LABEL not in labels


class Disks:
    """The root disks of interactive jobs, each in a parked container or a saved image."""

    def __init__(self, engine: Engine, layout: Layout, space: Space, parking: Parking) -> None:
        self._space = space
        self._engine = engine
        self._layout = layout
        self._parking = parking
        self._locks = aio.Locks()
        self._deleted = layout.root / "deleted"
        self._readers: Counter[str] = Counter()

    def repository(self, job_id: str) -> str:
        """Return the repository of a job's images. Every tag in it is removed with the job."""
        return f"cosmicac-disk-{self._engine.installation}-{job_id}"

    def tag(self, target: Target) -> str:
        return f"{self.repository(target.job_id)}:{target.shard or 'latest'}"

    def turn(self, job_id: str) -> asyncio.Lock:
        """Return the lock held while a job's container is started, parked, committed or removed."""
        return self._locks[job_id]

    async def saved(self, target: Target) -> Any:
        """Return the description of the disk's saved image, or None if there is none."""
        return await self._engine.image(self.tag(target))

    async def to_start_from(self, target: Target) -> Any:
        """Return the disk's saved image, if any, cleared of the NVIDIA toolkit's files."""
        return await commits.scrubbed(self._engine, self.tag(target))

    async def holder(self, target: Target) -> Any:
        """Return the container with the disk's latest state, if any. It may be running the job."""
        # The search is by label, not name: a restored store does not know of the latest attempts.
        filters = self._engine.filter_for(target.job_id)
        for listed in await self._engine.call(
            lambda api: api.containers(all=True, filters=filters)
        ):
            is_this_shard = any(name.endswith(f"-{target.shard}") for name in listed["Names"] or ())
            if is_this_shard and not listed["Labels"].get(HELPER_LABEL):
                container = await self._engine.container(listed["Id"])
                if container and (
                    self._layout.record(target).started or not self.is_new(container, target)
                ):
                    return container
        return None

    def is_new(self, container: Any, target: Target) -> bool:
        """Return whether the container was created for this attempt, and not kept from another."""
        if container["Config"]["Labels"][ATTEMPT_LABEL] != str(target.attempt):
            return False
        return not can_be_parked(container) or self._parking.was_created_for(target)

    def is_begun(self, container: Any, target: Target) -> bool:
        """Return whether this attempt has already taken the container over."""
        has_name = container["Name"] == f"/{self._engine.container_name(target)}"
        return bool(has_name and self._layout.control(target).exists())

    def last_run(self, target: Target) -> int:
        """Return the number of the latest attempt that started, up to `target`, or else 0."""
        numbers = range(target.attempt, 0, -1)
        return next(
            (n for n in numbers if self._layout.record(replace(target, attempt=n)).started), 0
        )

    async def loss(self, target: Target) -> str | None:
        """Return a message that says what is lost of the job's last disk, or None if nothing is."""
        if not (last := self.last_run(target)) or await self.holder(target):
            return None
        image = await self.saved(target)
        if image and image["Config"]["Labels"][ATTEMPT_LABEL] == str(last):
            return None
        lost = "installed since its disk was last copied" if image else "installed in it"
        return (
            f"This job's disk was removed from Docker, so what you {lost} is gone. "
            "/workspace is intact."
        )

    async def keep(self, target: Target) -> None:
        """Park an ended attempt's container, or else save its disk. The caller holds `turn`."""
        name = self._engine.container_name(target)
        if (container := await self.holder(target)) is None and await self._engine.container(name):
            # The container may be starting just now. Only once it is stopped is it known never to
            # have run.
            self._parking.disarm(target)
            await self._engine.find(lambda api: api.stop(name, timeout=0))
            container = await self.holder(target)
        if container is None:
            await self._engine.remove_container(name)
        elif not can_be_parked(container):
            await self.save(target)
        elif PARKED not in container["Name"]:
            await self._parking.park(target, container["Id"])

    async def save(self, target: Target, progress: Progress = quietly) -> None:
        """Move the disk from its container into an image. The caller holds `turn`."""
        if (container := await self.holder(target)) is None:
            return
        before, labels = await self.saved(target), self._labels_for_copy(target, container)
        if not (before and before["Config"]["Labels"].items() >= labels.items()):
            progress(_COPYING)
            size = await self._space.size_of(container["Id"])
            await self._space.check_room(size)
            saving = commits.commit(self._engine, container, self.tag(target), labels)
            await self._space.copying(saving, _COPYING, size, progress)
        # The container, which is the only other copy, is about to be removed.
        if not await self.saved(target):
            raise Unavailable("Docker lost the copy of the job's disk. It is made again.")
        await self._space.flush_layers()
        await self._engine.remove_container(container["Id"])
        await self.remove_unused()

    def _labels_for_copy(self, target: Target, container: Any) -> dict[str, str]:
        last = self.last_run(target)
        return {ATTEMPT_LABEL: str(last), _COPY_OF_LABEL: f"{container['Id']} {last}"}

    @contextmanager
    def reading(self, job_id: str) -> Iterator[None]:
        """Keep `save_in_background` from removing a job's container while it is being read."""
        self._readers[job_id] += 1
        try:
            yield
        finally:
            self._readers -= Counter([job_id])

    async def save_in_background(self, target: Target) -> None:
        """Save a parked container's disk without holding `turn`, so that no start has to wait.

        If the job does start meanwhile, the copy is thrown away.
        """
        job_id, name = target.job_id, self._parking.name(target)
        if (container := await self._engine.container(name)) is None:
            return
        labels, copy = self._labels_for_copy(target, container), f"{self.tag(target)}-copy"
        await self._space.check_room(await self._space.size_of(container["Id"]), passing_copies=1)
        try:
            await commits.commit(self._engine, container, copy, labels)
            await self._space.flush_layers()
            async with self.turn(job_id):
                is_parked = await self._engine.container(name) is not None
                has_not_run = self._layout.latest_attempt(job_id) == target.attempt
                if is_parked and has_not_run and not self._readers[job_id]:
                    await commits.tag(self._engine, copy, self.tag(target))
                    await self.save(target)
        finally:
            await commits.untag(self._engine, copy)
            await self.remove_unused()

    async def remove_unused(
        self, may_start: Callable[[Mapping[str, str]], bool] = _is_no_build_stage
    ) -> None:
        """Remove the untagged images that `may_start` accepts, whichever of our jobs made them."""
        unused = {"label": f"{INSTALLATION_LABEL}={self._engine.installation}", "dangling": True}
        tried: set[str] = set()
        # On the containerd store, removing an image can bring its parent into this list.
        while True:
            listed = await self._engine.images(filters=unused)
            if not (
                image_ids := {
                    candidate["Id"] for candidate in listed if may_start(candidate["Labels"])
                }
                - tried
            ):
                return
            tried |= image_ids
            for image in image_ids:
                await commits.untag(self._engine, image)

    async def remove_strays(self) -> None:
        """Remove the images that deleted jobs have left behind.

        The engine may have refused a removal, or finished a killed daemon's commit after the job
        was deleted.
        """
        prefix = self.repository("")
        filters = {"label": f"{INSTALLATION_LABEL}={self._engine.installation}"}
        jobs_with_images = set()
        for image in await self._engine.images(filters=filters):
            jobs_with_images.add(image["Labels"].get(JOB_LABEL, ""))
            for name in (name for name in image["RepoTags"] if name.startswith(prefix)):
                jobs_with_images.add(job_id := name[len(prefix) :].split(":")[0])
                if self._is_deleted(job_id):
                    await commits.untag(self._engine, name)
        # Only deleted jobs' untagged images go, since a commit that is under way has no tag yet
        # either.
        await self.remove_unused(lambda labels: self._is_deleted(labels.get(JOB_LABEL, "")))
        await asyncio.to_thread(self._drop_old_marks, jobs_with_images)

    def _is_deleted(self, job_id: str) -> bool:
        """Return whether a job has a deletion mark and no folder.

        Both are needed: a folder can be missing for other reasons, and a restored store can bring a
        job back.
        """
        return (self._deleted / job_id).is_file() and not self._layout.job(job_id).exists()

    def _drop_old_marks(self, jobs_with_images: Collection[str]) -> None:
        """Remove deletion marks that are older than any commit, once the job has no image."""
        for mark in self._deleted.glob("*"):
            is_old = time.time() - mark.stat().st_mtime > 2 * SLOW_CALL_TIMEOUT_S
            if is_old and mark.name not in jobs_with_images:
                mark.unlink()

    async def remove(self, job_id: str) -> None:
        """Remove a job's images and volumes. The caller holds `turn`.

        A deletion mark is left for `remove_strays`.
        """
        # The mark is optional, because a job must be deletable on a full disk.
        with suppress(OSError):
            self._deleted.mkdir(exist_ok=True)
            (self._deleted / job_id).touch()
        repository, filters = self.repository(job_id), self._engine.filter_for(job_id)
        for image in await self._engine.images(name=repository):
            for name in image["RepoTags"]:
                if name.startswith(f"{repository}:"):
                    await commits.untag(self._engine, name)
        await self.remove_unused()
        volumes = await self._engine.call(lambda api: api.volumes(filters=filters))
        for volume in volumes["Volumes"] or ():
            await self._remove_volume(volume["Name"])

    async def _remove_volume(self, name: str) -> None:
        await self._engine.find(lambda api: api.remove_volume(name), SLOW_CALL_TIMEOUT_S)
