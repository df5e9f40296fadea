"""What containers start from: images, snapshots of other jobs, and saved templates."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

from cosmicd.backends.interface.launch import ContainerRef, Environment, Launch, Progress


@dataclass(frozen=True)
class Image:
    """An image or template that is offered to a user."""

    name: str
    kind: Literal["default", "saved", "template", "local"]
    description: str


class Environments(ABC):
    """The part of a back end that manages images, snapshots and saved templates."""

    @abstractmethod
    async def images(self, owner: str) -> list[Image]:
        """List the images that the owner can use without a registry."""

    @abstractmethod
    async def prepare(self, launch: Launch, progress: Progress) -> str | None:
        """Pull or build the image; may be cancelled. Returns a notice if a saved disk is gone.

        Raises `NoRoom` if a kept disk would have to be copied, as for other GPUs, and cannot be.
        """

    async def build(self, launch: Launch, progress: Progress) -> None:  # noqa: B027
        """Build the job's environment before its first attempt, and log that; may be cancelled."""

    async def image_id(self, launch: Launch) -> str | None:
        """Return the id of the prepared image, or None if only the node that runs it can tell."""
        return None

    async def hides_workspace(self, launch: Launch) -> bool:
        """Return whether the prepared image has files in /workspace, which the mount would hide."""
        return False

    async def check_room_to_move(self, container: ContainerRef) -> None:  # noqa: B027
        """Raise `NoRoom` if a stopped job's disk could not be copied to give it other resources."""

    @abstractmethod
    async def capture_for_job(self, source: Launch, job_id: str, progress: Progress) -> str:
        """Snapshot the root disk of `source`, without pausing it, for another job to start from.

        Returns a name for the snapshot, which is stable until the source changes.
        """

    @abstractmethod
    async def share_snapshot(self, holder_id: str, job_id: str) -> None:
        """Give the job `job_id` the snapshot that was captured for the job `holder_id`."""

    @abstractmethod
    async def keep_image(self, owner: str, environment: Environment) -> str | None:
        """Keep an image until it is released, whatever becomes of its name, and return its id.

        It is the one with the environment's `image_id`, or else the one that its name stands for
        now. Returns None if that has yet to be pulled or built, or is not ours to keep.
        """

    @abstractmethod
    async def release_image(self, image_id: str) -> None:
        """Stop keeping an image that `keep_image` kept."""

    @abstractmethod
    async def save_template(self, source: Launch, name: str, progress: Progress) -> None:
        """Save the root disk of `source` as a template of its owner's."""

    @abstractmethod
    async def remove_template(self, owner: str, name: str) -> None: ...
