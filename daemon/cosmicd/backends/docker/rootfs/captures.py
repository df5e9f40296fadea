"""Capturing a running job's root disk, at the cost of what has changed since the last time.

The first capture is a commit, with a listing of the files beside it. A later one is that image and
one layer with all that differs from the listing. A large layer is made part of the image.
"""

import asyncio
import json
import shutil
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from docker.errors import APIError

from cosmicd.backends.docker.access.process import PipedProcess
from cosmicd.backends.docker.engine.connection import Engine, explain, moment
from cosmicd.backends.docker.rootfs import commits, image_layers
from cosmicd.backends.docker.rootfs.compaction import is_worth_rewriting
from cosmicd.backends.docker.rootfs.disks import Disks
from cosmicd.backends.docker.storage.space import Space
from cosmicd.backends.host import durability
from cosmicd.backends.host.layout import Layout, make_folder
from cosmicd.backends.interface.launch import Launch, Progress
from cosmicd.backends.rootfs import layers
from cosmicd.backends.rootfs.layers import DiskChanged
from cosmicd.backends.rootfs.listings import Changes, Listing, changes_between
from cosmicd.backends.rootfs.stack import Stack
from cosmicd.backends.shell import Shell

_TRIES = 5
_LARGEST_LOOSE_LAYER = 16 << 20
"""The largest layer that is not made part of the image.

Each job that starts from such a layer unpacks it, and has a copy while it runs.
"""


@dataclass(frozen=True)
class Baseline:
    """The image that a container was last captured as."""

    container: str
    image: str
    size: int
    wasted: int = 0
    """The bytes in the image that later layers hide."""


class Capture:
    """One capture of one container. The caller holds the job's lock, `Disks.turn`."""

    def __init__(
        self,
        engine: Engine,
        layout: Layout,
        disks: Disks,
        space: Space,
        source: Launch,
        container: Any,
        progress: Progress,
    ) -> None:
        self._engine = engine
        self._disks = disks
        self._space = space
        self._source = source
        self._container = container
        self._progress = progress
        self._control = layout.control(source.target)
        self._folder = folder_of(layout, source.target.job_id)
        self._tag = tag_of(disks, source.target.job_id)
        self._title = f"Taking a snapshot of {source.name}"
        self._created_at = moment(container["Created"]) or 0

    async def take(self) -> tuple[Stack, str]:
        """Capture the root disk. Return it with a name that is stable until the disk changes."""
        make_folder(self._folder, 0o700)
        try:
            for tries_left in range(_TRIES - 1, 0, -1):
                with suppress(DiskChanged):
                    return await self._try_capture(tries_left)
                self._progress(f"Waiting for the install in {self._source.name} to end")
                await self._wait_until_settled()
            return await self._try_capture(tries_left=0)
        except DiskChanged as change:
            raise change.as_refusal(self._source.name) from change
        finally:
            for name in ("now", "later"):
                (self._folder / name).unlink(missing_ok=True)

    async def _try_capture(self, tries_left: int) -> tuple[Stack, str]:
        """Try one capture. Raises `DiskChanged` if it may have caught an install half done."""
        baseline, current = await asyncio.gather(self._baseline(), self._list("now"))
        if not (baseline and current):
            return await self._commit(current, tries_left)
        before = [Listing(path) for path in sorted(self._folder.glob("listing.*"))]
        changes = await asyncio.to_thread(changes_between, before, current)
        if not changes:
            return Stack(baseline.image), baseline.image
        outdated_own = (
            file for file in changes.outdated if file.changed_at >= int(self._created_at)
        )
        wasted = baseline.wasted + sum(file.space for file in outdated_own)
        size = baseline.size + changes.space
        if not current.takes_layers or is_worth_rewriting(wasted, size - wasted):
            return await self._commit(current, tries_left)
        layer = await self._layer(changes, current)
        if layers.packed_size(layer) <= _LARGEST_LOOSE_LAYER:
            return Stack(baseline.image, layers=(layer,)), f"{baseline.image}+{layer.name}"
        return await self._bake(
            replace(baseline, size=size, wasted=wasted), layer, current, tries_left
        )

    @property
    def _shell(self) -> Shell:
        container = self._container["Id"]
        return Shell(
            lambda argv: PipedProcess.start(self._engine, container, self._control, argv, True)
        )

    async def _list(self, name: str) -> Listing | None:
        return await layers.list_files(self._shell, self._folder / name)

    async def _baseline(self) -> Baseline | None:
        """Return the last capture of this container, if its image still exists, and tag it again.

        The image may have outlasted a stop, kept by the tag of a job that runs from it.
        """
        try:
            baseline = Baseline(**json.loads((self._folder / "baseline.json").read_text()))
        except (FileNotFoundError, ValueError):
            return None
        if baseline.container != self._container["Id"] or not await self._engine.image(
            baseline.image
        ):
            return None
        await commits.tag(self._engine, baseline.image, self._tag)
        return baseline

    async def _check_settled(self, current: Listing) -> None:
        await layers.check_settled(self._shell, current, self._folder / "later")

    async def _wait_until_settled(self) -> None:
        for _ in range(30):
            current = await self._list("now")
            await asyncio.sleep(1)
            if current:
                with suppress(DiskChanged):
                    return await self._check_settled(current)

    async def _layer(self, changes: Changes, current: Listing) -> Path:
        """Pack the changes as a layer, or reuse an equal one."""
        folder = self._folder / "layers" / changes.digest
        if folder.exists():
            return folder
        self._progress(self._title)
        await self._space.check_room(changes.space, passing_copies=2)
        await asyncio.to_thread(shutil.rmtree, folder.parent, ignore_errors=True)
        folder.parent.mkdir(exist_ok=True)
        mounts = [mount.target for mount in self._source.mounts]
        packing = layers.pack(self._shell, changes, folder.with_name("new"), mounts)
        layer = await self._space.copying(packing, self._title, changes.space, self._progress)
        if changes.installed_file:
            await self._check_settled(current)
        layer.rename(folder)
        return folder

    async def _bake(
        self, baseline: Baseline, layer: Path, current: Listing, tries_left: int
    ) -> tuple[Stack, str]:
        """Make a large layer part of the baseline's image."""
        image, job_id = await self._engine.image(baseline.image), self._source.target.job_id
        if len(image["RootFS"]["Layers"]) >= commits.MAX_LAYERS:
            return await self._commit(current, tries_left)
        config = commits.config_of(image)
        baking = image_layers.bake(self._engine, baseline.image, [layer], job_id, self._tag, config)
        await self._space.copying(baking, self._title, layers.packed_size(layer), self._progress)
        return await self._adopt(baseline, [current])

    async def _commit(self, current: Listing | None, tries_left: int) -> tuple[Stack, str]:
        self._progress(self._title)
        size = await self._space.size_of(self._container["Id"])
        await self._space.check_room(size)
        await layers.wait_for_next_ctime(current)
        try:
            committing = commits.commit(self._engine, self._container, self._tag)
            await self._space.copying(committing, self._title, size, self._progress)
        except APIError as error:
            # A file that shrinks while it is read breaks the archive.
            if not tries_left or "no space" in explain(error):
                raise
            raise DiskChanged from error
        try:
            if current:
                await self._check_settled(current)
        except DiskChanged:
            await commits.untag(self._engine, self._tag)
            raise
        # `current` is from before the commit, so whatever changed during it shows the next time.
        listings = [current, Listing(self._folder / "later")] if current else []
        return await self._adopt(Baseline(self._container["Id"], "", size), listings)

    async def _adopt(self, baseline: Baseline, listings: list[Listing]) -> tuple[Stack, str]:
        """Make the image that was just tagged the new baseline."""
        image = str((await self._engine.image(self._tag))["Id"])
        await asyncio.to_thread(self._store, replace(baseline, image=image), listings)
        await self._disks.remove_unused()
        return Stack(image), image

    def _store(self, baseline: Baseline, listings: list[Listing]) -> None:
        """Replace the stored baseline and its listings.

        A crash at any point leaves either no baseline, or one that matches its listings.
        """
        file = self._folder / "baseline.json"
        for path in (file, *self._folder.glob("listing.*")):
            path.unlink(missing_ok=True)
        shutil.rmtree(self._folder / "layers", ignore_errors=True)
        for number, listing in enumerate(listings):
            listing.path.rename(self._folder / f"listing.{number}")
        if listings:
            durability.flush(self._folder)
            file.write_text(json.dumps(asdict(baseline)))


def folder_of(layout: Layout, job_id: str) -> Path:
    """Return the folder with a job's baseline, its listings and its latest layer."""
    return layout.job(job_id) / "captured"


def tag_of(disks: Disks, job_id: str) -> str:
    """Return the tag on the image of a job's latest capture."""
    return f"{disks.repository(job_id)}:taken"
