"""Getting back the space of files that a stopped job has deleted or written over.

A file in a container's own layer frees its space at once. One in a saved disk is only hidden, so
that disk is written again as its base image and one layer.
"""

import asyncio
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cosmicd.backends.docker.containers.parking import Parking
from cosmicd.backends.docker.engine import scratch
from cosmicd.backends.docker.engine.connection import JOB_LABEL, SLOW_CALL_TIMEOUT_S, Engine
from cosmicd.backends.docker.rootfs import commits
from cosmicd.backends.docker.rootfs.disks import Disks
from cosmicd.backends.docker.storage.space import Space
from cosmicd.backends.host.layout import Layout
from cosmicd.backends.rootfs import layers
from cosmicd.backends.rootfs.listings import File, Listing, changes_between
from cosmicd.model.observation import Target

_LEAST_WASTE = 32 << 20
_DELETED = 2


def is_worth_rewriting(wasted: int, kept: int) -> bool:
    return wasted > max(_LEAST_WASTE, kept // 4)


@dataclass(frozen=True)
class Compaction:
    engine: Engine
    layout: Layout
    parking: Parking
    disks: Disks
    space: Space

    async def compact(self, target: Target) -> None:
        """Each run of a job is looked at once. If there is no room, it raises."""
        job = self.layout.job(target.job_id)
        folder, mark = job / "compaction", job / f"compacted.{target.shard}.{target.attempt}"
        if mark.exists() or not job.exists() or await self._is_in_use(target):
            return
        # With no parents, so that a job that has just been deleted gets no new folder.
        folder.mkdir(exist_ok=True)
        try:
            if (image := await self.disks.saved(target)) and await self._wastes(
                target, image, folder
            ):
                await self._rewrite(target, folder)
            mark.touch()
        finally:
            await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)

    async def _is_in_use(self, target: Target) -> bool:
        if self.layout.latest_attempt(target.job_id) != target.attempt:
            return True
        return await self.engine.container(self.engine.container_name(target)) is not None

    async def _size(self, image: Any) -> int:
        history = await self.engine.call(lambda api: api.history(image["Id"])) if image else ()
        return sum(each["Size"] for each in history)

    async def _base_of(self, image: Any, job_id: str) -> Any:
        """Of the images that would stay anyway, the one that has the most of its first layers."""
        stack, own, best = image["RootFS"]["Layers"], self.disks.repository(job_id), None
        for listed in await self.engine.images():
            # A template or another job may hold on to what this one made.
            is_held = any(not tag.startswith(own) for tag in listed["RepoTags"])
            if (listed["Labels"] or {}).get(JOB_LABEL) == job_id and not is_held:
                continue
            other = await self.engine.image(listed["Id"])
            theirs = (other and other["RootFS"].get("Layers")) or []
            is_longest = len(best["RootFS"]["Layers"] if best else ()) < len(theirs)
            if is_longest and stack[: len(theirs)] == theirs:
                best = other
        return best

    async def _list(self, image: Any, job_id: str, path: Path) -> Listing | None:
        return image and await layers.list_files(
            scratch.shell_on(self.engine, image["Id"], job_id), path
        )

    async def _wastes(self, target: Target, image: Any, folder: Path) -> bool:
        base = await self._base_of(image, target.job_id)
        if (own := await self._size(image) - await self._size(base)) <= _LEAST_WASTE:
            return False
        if not (now := await self._list(image, target.job_id, folder / "now")):
            return False
        before = await self._list(base, target.job_id, folder / "before")
        layered = before and before.takes_layers and now.takes_layers
        files = now.files_not_in(before) if before and layered else now.files()
        name = self.parking.name(target)
        touched = await self.engine.find(lambda api: api.diff(name), SLOW_CALL_TIMEOUT_S) or ()
        kinds = {os.fsencode(each["Path"]): each["Kind"] for each in touched}
        kept = await asyncio.to_thread(sum, (f.space for f in files if not _is_hidden(f, kinds)))
        return is_worth_rewriting(own - kept, kept)

    async def _rewrite(self, target: Target, folder: Path) -> None:
        job_id, tag = target.job_id, self.disks.tag(target)
        async with self.disks.turn(job_id):
            if await self._is_in_use(target):
                return
            await self.disks.save(target)
        if not (image := await self.disks.to_start_from(target)):
            return
        try:
            await self._build(image, job_id, f"{tag}-compact", folder)
            await self.space.flush_layers()
            async with self.disks.turn(job_id):
                now = await self.disks.saved(target)
                # A container that was made meanwhile holds on to the old layers anyway.
                if now and now["Id"] == image["Id"] and not await self._is_in_use(target):
                    await commits.tag(self.engine, f"{tag}-compact", tag)
        finally:
            await commits.untag(self.engine, f"{tag}-compact")
            await self.disks.remove_unused()

    async def _build(self, image: Any, job_id: str, name: str, folder: Path) -> None:
        base, config = await self._base_of(image, job_id), commits.config_of(image)
        now = await self._list(image, job_id, folder / "now")
        before = await self._list(base, job_id, folder / "before")
        if now and before and now.takes_layers and before.takes_layers:
            changes = await asyncio.to_thread(changes_between, [before], now)
            await self.space.check_room(changes.space, passing_copies=2)
            shell = scratch.shell_on(self.engine, image["Id"], job_id)
            layer = await layers.pack(shell, changes, folder / "layer", ())
            await scratch.bake(self.engine, base["Id"], [layer], job_id, name, config)
        elif now:
            await self.space.check_room(await asyncio.to_thread(now.space))
            async with scratch.container_on(
                self.engine, image["Id"], job_id, ["never-started"]
            ) as whole:
                await commits.from_tar(self.engine, lambda api: api.export(whole), name, config)


def _is_hidden(file: File, touched: dict[bytes, int]) -> bool:
    if file.path in touched:
        return file.kind != b"d"
    path = file.path
    while path := path.rpartition(b"/")[0]:
        if touched.get(path) == _DELETED:
            return True
    return False
