"""A job's environment, kept for other jobs and as templates.

Each job that needs a snapshot has a tag on its image and hard links to its layers, so both are
removed with the last such job.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

from docker.errors import APIError

from cosmic.protocol.errors import CosmicError, NotFound
from cosmic.protocol.states import Reason
from cosmicd.backends.docker.containers.parking import Parking
from cosmicd.backends.docker.engine.connection import JOB_LABEL, Engine, explain, is_transient_error
from cosmicd.backends.docker.images.catalog import Images
from cosmicd.backends.docker.rootfs import captures, commits, image_layers
from cosmicd.backends.docker.rootfs.disks import Disks
from cosmicd.backends.docker.storage.space import Space
from cosmicd.backends.host import durability
from cosmicd.backends.host.layout import Layout
from cosmicd.backends.interface.launch import Launch, LaunchFailed, NoRoom, Progress
from cosmicd.backends.rootfs import layers
from cosmicd.backends.rootfs.stack import Stack
from cosmicd.model.observation import Target


class Snapshots:
    """The snapshots that jobs start from, and the templates that users save."""

    def __init__(
        self,
        engine: Engine,
        layout: Layout,
        disks: Disks,
        images: Images,
        space: Space,
        parking: Parking,
    ) -> None:
        self._space = space
        self._engine = engine
        self._layout = layout
        self._disks = disks
        self._images = images
        self._parking = parking

    def tag_for_job(self, job_id: str) -> str:
        """Return the tag on the image of the snapshot that a job starts from."""
        return f"{self._disks.repository(job_id)}:given"

    async def snapshot_for(self, job_id: str) -> Stack | None:
        """Return the snapshot that a job starts from, or None if it has none here."""
        image = await commits.scrubbed(self._engine, self.tag_for_job(job_id))
        if not image:
            return None
        return Stack(image["Id"], layers=layers.layers_in(self._layout.layers(job_id)))

    async def root_of(self, launch: Launch) -> Stack | None:
        """Return what a job starts from in place of its image: its saved disk, or its snapshot."""
        if launch.stays_up and (disk := await self._disks.to_start_from(launch.target)):
            return Stack(disk["Id"])
        if not launch.environment.has_snapshot:
            return None
        if snapshot := await self.snapshot_for(launch.target.job_id):
            return snapshot
        message = (
            f"The snapshot that {launch.name} ran in has been removed from Docker. "
            "Create the job again with --from."
        )
        raise LaunchFailed(Reason.START_FAILED, message)

    async def fit_to(self, launch: Launch, stack: Stack) -> Stack:
        """Return `stack` in a form that the job can start from.

        The launcher unpacks layers itself. If it is not root, or could write into a mount, the
        layers are first made part of the image.
        """
        mounts = [mount.target for mount in launch.mounts]
        user = stack.layers and (await self._engine.image(stack.image))["Config"].get("User")
        is_root = (launch.environment.user or user or "0").partition(":")[0] in ("0", "root")
        if is_root and all(layers.suits(layer, mounts) for layer in stack.layers):
            return stack
        return await self.merge_layers(launch.target.job_id, stack)

    async def merge_layers(self, job_id: str, snapshot: Stack) -> Stack:
        """Make the layers of a job's snapshot part of its image.

        This is safe to repeat, since a layer that is applied twice does no harm.
        """
        if not snapshot.layers:
            return snapshot
        await self._save_as_image(snapshot, self.tag_for_job(job_id))
        await self._space.flush_layers()
        layers.link_layers((), self._layout.layers(job_id))
        return Stack((await self._engine.image(self.tag_for_job(job_id)))["Id"])

    async def _save_as_image(self, stack: Stack, name: str) -> None:
        if not stack.layers:
            await commits.tag(self._engine, stack.image, name)
            return
        config = commits.config_of(await self._engine.image(stack.image))
        job_id = config["Labels"][JOB_LABEL]
        await image_layers.bake(self._engine, stack.image, stack.layers, job_id, name, config)

    async def _give(self, job_id: str, stack: Stack) -> None:
        layers.link_layers(stack.layers, self._layout.layers(job_id))
        await asyncio.to_thread(durability.flush, self._layout.layers(job_id))
        await commits.tag(self._engine, stack.image, self.tag_for_job(job_id))

    async def capture_for_job(self, source: Launch, job_id: str, progress: Progress) -> str:
        return await self._capture(source, partial(self._give, job_id), progress)

    async def share(self, holder_id: str, job_id: str) -> None:
        if not (stack := await self.snapshot_for(holder_id)):
            message = "The first run's snapshot was removed from Docker. Rerun it with --from JOB."
            raise LaunchFailed(Reason.SNAPSHOT, message)
        await self._give(job_id, stack)

    async def release_capture(self, job_id: str) -> None:
        """Release an ended job's last capture, which then stays only while other jobs use it."""
        await commits.untag(self._engine, captures.tag_of(self._disks, job_id))
        if captures.folder_of(self._layout, job_id).exists():
            await self._disks.remove_unused()

    async def save_template(self, source: Launch, name: str, progress: Progress) -> None:
        tag = f"{self._images.saved_by(source.owner)}:{name}"
        await self._capture(source, lambda stack: self._save_as_image(stack, tag), progress)
        await self._space.flush_layers()
        self._images.note_saved(source.owner, name)
        await self._disks.remove_unused()

    async def remove_template(self, owner: str, name: str) -> None:
        tag = f"{self._images.saved_by(owner)}:{name}"
        was_known = self._images.forget_saved(owner, name)
        if not await self._engine.image(tag):
            if was_known:
                return
            raise NotFound(f"There is no saved template {name!r}. `cosmicac disk` lists them.")
        try:
            # Forced, the name goes even while a job runs on the image.
            await self._engine.call(lambda api: api.remove_image(tag, force=True))
        except APIError:
            # Docker reports a failure if another removal took one of the layers first.
            if await self._engine.image(tag):
                raise
        await self._disks.remove_unused()

    async def _capture(
        self, source: Launch, keep: Callable[[Stack], Awaitable[None]], progress: Progress
    ) -> str:
        """Capture the root disk of `source`, pass it to `keep`, and return the snapshot's name."""
        try:
            async with self._disks.turn(job_id := source.target.job_id):
                # The job may have been started again during the wait for the lock.
                latest = max(source.target.attempt, self._layout.latest_attempt(job_id))
                source = replace(source, target=replace(source.target, attempt=latest))
                if captured := await self._capture_running(
                    source, progress
                ) or await self._capture_ended(source, progress):
                    await keep(captured[0])
                    return captured[1]
            image = str((await self._images.obtain(source, progress))["Id"])
            await keep(Stack(image))
            return image
        except APIError as error:
            if is_transient_error(error):
                raise
            message = f"Docker could not take a snapshot of {source.name}: {explain(error)}"
            raise LaunchFailed(Reason.SNAPSHOT, message) from error
        except NoRoom as error:
            raise LaunchFailed(Reason.SNAPSHOT, str(error)) from error

    async def _running_container(self, target: Target) -> Any:
        """Return the container if the job itself is running in it, and otherwise None."""
        container = await self._engine.container(self._engine.container_name(target))
        runs = container and container["State"]["Running"] and self._layout.record(target).started
        return container if runs and self._parking.is_launcher_alive(target) is not False else None

    async def _capture_running(
        self, source: Launch, progress: Progress
    ) -> tuple[Stack, str] | None:
        """Capture a running job's disk. Return None if it is not running, or ends meanwhile."""
        if not (container := await self._running_container(source.target)):
            return None
        parts = self._engine, self._layout, self._disks, self._space
        try:
            return await captures.Capture(*parts, source, container, progress).take()
        except (CosmicError, APIError):
            if await self._running_container(source.target):
                raise
            return None

    async def _capture_ended(self, source: Launch, progress: Progress) -> tuple[Stack, str] | None:
        """Capture an ended job's disk. Return None if the job has nothing but its image."""
        if source.stays_up:
            await self._disks.save(source.target, progress)
            if await self._disks.loss(source.target):
                raise LaunchFailed(
                    Reason.SNAPSHOT,
                    f"The disk that {source.name} last ran with was removed from Docker, so there "
                    "is nothing to copy. `cosmicac jobs start --fresh` begins from its image.",
                )
        stack = await self.root_of(source)
        return (stack, stack.image) if stack else None
