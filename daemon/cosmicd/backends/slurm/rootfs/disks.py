"""Environments on Slurm: SIF files, layers that are mounted over them, and jobs' own overlays.

An overlay that goes through FUSE can store a file's ctime a second later than the running job saw
it. A snapshot after a stop then copies that file again, which costs only space.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from cosmic.protocol.errors import Conflict
from cosmic.protocol.states import Reason
from cosmicd import aio
from cosmicd.backends.cluster import captures
from cosmicd.backends.cluster.disks import Builder, Disks
from cosmicd.backends.cluster.stacks import BASELINE, Stacks
from cosmicd.backends.host import durability
from cosmicd.backends.host.layout import Layout, make_folder
from cosmicd.backends.interface.environments import Image
from cosmicd.backends.interface.launch import (
    Launch,
    LaunchFailed,
    Progress,
    image_has_changed,
)
from cosmicd.backends.rootfs import layers
from cosmicd.backends.rootfs.layers import RootShell
from cosmicd.backends.rootfs.listings import Listing
from cosmicd.backends.rootfs.stack import Stack, digest_of
from cosmicd.backends.shell import Shell
from cosmicd.backends.slurm.access.entering import SlurmAccess
from cosmicd.backends.slurm.access.processes import start_here
from cosmicd.backends.slurm.attempts import Attempts
from cosmicd.backends.slurm.choices import Chooser
from cosmicd.backends.slurm.gpu_probe import GpuProbe
from cosmicd.backends.slurm.rootfs.builders import Builders
from cosmicd.backends.slurm.rootfs.images import Images
from cosmicd.backends.slurm.rootfs.squashing import Squasher
from cosmicd.model.node import Gpu
from cosmicd.model.observation import Target

_SMALL_LAYER = 16 << 20
"""The size up to which the next capture replaces a layer. A larger one is built upon."""
_MAX_OWN_LAYERS = 6
_RENEW_MARK_S = 20


@dataclass(frozen=True)
class SlurmDisks(Disks):
    layout: Layout
    attempts: Attempts
    stacks: Stacks
    sifs: Images
    chooser: Chooser
    builders: Builders
    squasher: Squasher
    access: SlurmAccess
    probe: GpuProbe

    async def cards_for(self, launch: Launch, progress: Progress) -> list[Gpu]:
        if not launch.allocation.gpu_count:
            return []
        return await self.probe.cards_for(launch, await self.chooser.choose(launch), progress)

    def images(self) -> list[Image]:
        return self.sifs.offered()

    @asynccontextmanager
    async def builder(self, launch: Launch, progress: Progress) -> AsyncIterator[Builder]:
        await self.identify(launch, progress)
        async with self.builders.open(launch) as builder:
            yield builder

    async def identify(self, launch: Launch, progress: Progress) -> str | None:
        await self.sifs.obtain(launch, self.builders.setup_for(launch), progress)
        wanted, image_id = launch.environment, await asyncio.to_thread(self.known_id, launch)
        if wanted.image_id in (None, image_id):
            return image_id
        if not (wanted.layers or wanted.pip_layer):
            raise image_has_changed(launch)
        raise LaunchFailed(
            Reason.IMAGE_PULL,
            f"Its environment was made on {self.sifs.file_for(wanted.image)} as that was then "
            f"({wanted.image_id}), and the file has been replaced. Put it back, or set up anew.",
        )

    def known_id(self, launch: Launch) -> str | None:
        return self.sifs.id_of(launch.environment.image)

    async def make_ready(self, launch: Launch, progress: Progress) -> str | None:
        # What Slurm could never run is refused before an image is converted for it.
        await self.chooser.choose(launch)
        await self.identify(launch, progress)
        return None

    async def finish_layer(self, launch: Launch, folder: Path) -> None:
        await self.squasher.from_tar(launch, folder)

    def has_run(self, job_id: str) -> bool:
        attempts = range(self.layout.latest_attempt(job_id), 0, -1)
        return any(self.layout.record(Target(job_id, attempt)).started for attempt in attempts)

    def _active_attempt(self, job_id: str) -> Target | None:
        """Return the job's attempt that has begun on its node and not ended, if any."""
        target = Target(job_id, self.layout.latest_attempt(job_id))
        events, is_released = self.attempts.events(target), not self.attempts.noted(target, "env")
        return target if events.node and not (events.ended or is_released) else None

    async def capture(self, source: Launch, began: Stack, progress: Progress) -> Stack:
        job_id = source.target.job_id
        running = await asyncio.to_thread(self._active_attempt, job_id)
        if not (source.stays_up or running):
            return began
        stack = replace(began, image_id=await self.identify(source, progress))
        if (overlay := self.layout.job(job_id) / "overlay.0.img").exists():
            async with self._shell_on(source, overlay) as (shell, is_in_use):
                stack = await self._with_changes(source, stack, shell, is_in_use, progress)
        folder = str(self.layout.job(job_id) / "pip")
        pip = await captures.pip_layer(self.stacks, Shell(start_here), source.owner, folder)
        return replace(stack, pip=pip or began.pip)

    @asynccontextmanager
    async def _shell_on(
        self, source: Launch, overlay: Path
    ) -> AsyncIterator[tuple[RootShell, bool]]:
        """Open a shell on a job's disk, and say whether the job is using that disk.

        The shell is in the job if that runs. Otherwise it is on the login node, and a marker file
        makes shard.sh wait until it is closed.
        """

        async def renew() -> None:
            while True:
                await asyncio.sleep(_RENEW_MARK_S)
                mark.touch()

        mark = overlay.with_name("overlay.being-read")
        while True:
            mark.touch()
            try:
                if not (
                    target := await asyncio.to_thread(self._active_attempt, source.target.job_id)
                ):
                    bare = replace(source, mounts=())
                    async with aio.running(renew()), self.builders.open(bare, overlay) as builder:
                        yield builder.shell, False
                    return
            finally:
                mark.unlink(missing_ok=True)
            record = self.layout.record(target)
            if record.started and not record.signalled:
                yield partial(self.access.run_into_file, target), True
                return
            await asyncio.sleep(1)

    async def _with_changes(
        self, source: Launch, began: Stack, shell: RootShell, is_in_use: bool, progress: Progress
    ) -> Stack:
        """Return the job's baseline stack, plus a layer of what has changed since."""
        job_id, scratch = source.target.job_id, self.stacks.new_layer()
        async with aio.running(self._baseline(source, began)) as (baseline,):
            current = await layers.list_files(shell, scratch / "now")
            found: tuple[Stack, Listing] = await baseline
        below, before = found
        if not (current and current.takes_layers):
            raise Conflict(
                f"The disk of {source.name} could not be read. Its image needs GNU's tar and "
                "findutils, as Debian's have."
            )
        if not (changes := await captures.changes_since(before, current)):
            return below
        layer_id = digest_of(job_id, below.digest, changes.digest)

        async def check_settled() -> None:
            progress(f"Compressing the snapshot of {source.name}")
            # Two listings of an unused disk can differ: Apptainer makes mount points for each.
            if is_in_use and changes.installed_file:
                await layers.check_settled(shell, current, scratch / "later")

        if not self.stacks.layer(layer_id).exists():
            await layers.wait_for_next_ctime(current)
            folder = self.stacks.new_layer(changes.space)
            await self.squasher.from_disk(source, shell, changes, folder, check_settled)
            await self.stacks.keep(folder, layer_id)
        stack = replace(below, layers=(*below.layers, self.stacks.layer(layer_id)))
        if changes.space > _SMALL_LAYER:
            await self._keep_listing(job_id, stack, current, beside=began)
            await self.stacks.put(stack, BASELINE, job_id)
        return stack

    def _listing_of(self, job_id: str, stack: Stack) -> Listing:
        return Listing(self.layout.job(job_id) / "listings" / stack.digest)

    async def _keep_listing(self, job_id: str, stack: Stack, now: Listing, beside: Stack) -> None:
        """Store `now` as the listing of `stack`, and delete all others but that of `beside`."""
        kept, first = (self._listing_of(job_id, listed).path for listed in (stack, beside))
        make_folder(kept.parent, 0o755)
        for file in set(kept.parent.iterdir()) - {first}:
            file.unlink()
        await asyncio.to_thread(durability.flush, now.path)
        now.path.rename(kept)

    async def _baseline(self, source: Launch, began: Stack) -> tuple[Stack, Listing]:
        """Return the stack that the next capture is compared with, and its listing.

        That is the last large capture, or what the job began with once too many layers have piled
        up.
        """
        job_id = source.target.job_id
        for stack in filter(None, (self.stacks.get(BASELINE, job_id), began)):
            is_short = len(stack.layers) - len(began.layers) < _MAX_OWN_LAYERS
            if is_short and (listing := self._listing_of(job_id, stack)).path.exists():
                return stack, listing
        async with self.builders.open(replace(source, mounts=())) as builder:
            listed = await layers.list_files(builder.shell, self.stacks.new_layer() / "began")
        if not listed:
            raise Conflict(f"The files of {began.image} could not be listed. It needs findutils.")
        await self._keep_listing(job_id, began, listed, beside=began)
        return began, self._listing_of(job_id, began)
