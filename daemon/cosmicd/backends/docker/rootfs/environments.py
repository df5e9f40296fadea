"""What a container starts from on Docker: its saved disk, a snapshot, or an image."""

from docker.errors import APIError

from cosmic.protocol.states import Reason
from cosmicd import aio
from cosmicd.backends.docker.containers.parking import PARKED
from cosmicd.backends.docker.containers.request import Requests
from cosmicd.backends.docker.engine.connection import explain, is_transient_error
from cosmicd.backends.docker.images.catalog import Images
from cosmicd.backends.docker.rootfs.disks import Disks
from cosmicd.backends.docker.rootfs.snapshots import Snapshots
from cosmicd.backends.docker.storage.space import Space
from cosmicd.backends.interface.environments import Environments, Image
from cosmicd.backends.interface.launch import (
    ContainerRef,
    Environment,
    Launch,
    LaunchFailed,
    NoRoom,
    Progress,
    quietly,
)
from cosmicd.backends.rootfs.stack import Stack
from cosmicd.guest.paths import WORKSPACE


class DockerEnvironments(Environments):
    def __init__(
        self, images: Images, disks: Disks, snapshots: Snapshots, requests: Requests, space: Space
    ) -> None:
        self._images = images
        self._disks = disks
        self._snapshots = snapshots
        self._requests = requests
        self._space = space

    async def images(self, owner: str) -> list[Image]:
        return await self._images.offered(owner)

    async def prepare(self, launch: Launch, progress: Progress) -> str | None:
        """Reuse the kept container, or get the image. Return a notice if the disk was lost."""
        lost_disk_notice = None
        if launch.stays_up:
            # The engine would finish a commit even if this were cancelled, so the job's lock must
            # be held until it has.
            if await aio.run_shielded(self._reuse_or_save(launch, progress)):
                return None
            lost_disk_notice = await self._disks.loss(launch.target)
        if lost_disk_notice and not (
            launch.environment.fresh or await self._disks.saved(launch.target)
        ):
            fix = f"`cosmicac jobs start {launch.name} --fresh` starts it from its image again."
            raise LaunchFailed(Reason.DISK_LOST, f"{lost_disk_notice} {fix}")
        await self.stack_for(launch, progress)
        return lost_disk_notice

    async def build(self, launch: Launch, progress: Progress) -> None:
        await self.stack_for(launch, progress)

    async def image_id(self, launch: Launch) -> str | None:
        return (await self.stack_for(launch)).image

    async def hides_workspace(self, launch: Launch) -> bool:
        return await self._images.has_files_in((await self.stack_for(launch)).image, WORKSPACE)

    async def _reuse_or_save(self, launch: Launch, progress: Progress) -> bool:
        """Return whether the job can go on in its kept container. If not, save its disk."""
        async with self._disks.turn(launch.target.job_id):
            container = await self._disks.holder(launch.target)
            if container and self._disks.is_begun(container, launch.target):
                # A daemon took the container over for this attempt, and was then killed.
                return True
            if container and PARKED not in container["Name"]:
                # The container was started after the backup that the store was restored from.
                await self._disks.keep(launch.target)
                container = await self._disks.holder(launch.target)
            if container is None:
                return False
            suits = await self._requests.can_resume(launch, container)
            if suits and not await self._requests.had_other_driver(container):
                return True
            try:
                await self._disks.save(launch.target, progress)
            except NoRoom:
                if not suits:
                    raise
                return True
            return False

    async def check_room_to_move(self, container: ContainerRef) -> None:
        if holder := await self._disks.holder(container.target):
            await self._space.check_room(await self._space.size_of(holder["Id"]))

    async def stack_for(self, launch: Launch, progress: Progress = quietly) -> Stack:
        """Return the root disk that a job starts from, and pull or build its image if need be."""
        try:
            if root := await self._snapshots.root_of(launch):
                return await self._snapshots.fit_to(launch, root)
            return Stack((await self._images.obtain(launch, progress))["Id"])
        except APIError as error:
            if is_transient_error(error):
                raise
            message = f"Docker cannot use the image {launch.environment.image}: {explain(error)}"
            raise LaunchFailed(Reason.IMAGE_PULL, message) from error

    async def capture_for_job(self, source: Launch, job_id: str, progress: Progress) -> str:
        return await self._snapshots.capture_for_job(source, job_id, progress)

    async def share_snapshot(self, holder_id: str, job_id: str) -> None:
        await self._snapshots.share(holder_id, job_id)

    async def keep_image(self, owner: str, environment: Environment) -> str | None:
        return await self._images.keep(owner, environment)

    async def release_image(self, image_id: str) -> None:
        await self._images.release(image_id)

    async def save_template(self, source: Launch, name: str, progress: Progress) -> None:
        await self._snapshots.save_template(source, name, progress)

    async def remove_template(self, owner: str, name: str) -> None:
        await self._snapshots.remove_template(owner, name)
