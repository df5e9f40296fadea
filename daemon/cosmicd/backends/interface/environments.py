"""What containers start from: images, snapshots of other jobs, and saved templates."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

from cosmicd.backends.interface.launch import ContainerRef, Environment, Launch, Progress


@dataclass(frozen=True)
class Image:
    name: str
    kind: Literal["default", "saved", "template", "local"]
    description: str


class Environments(ABC):
    @abstractmethod
    async def images(self, owner: str) -> list[Image]:
        """Returns those that the owner can name without a registry."""

    @abstractmethod
    async def prepare(self, launch: Launch, progress: Progress) -> str | None:
        """Pull or build the image; may be cancelled. Returns a notice if a saved disk is gone.

        Raises `NoRoom` if a kept disk would have to be copied, as for other GPUs, and cannot be.
        """

    async def build(self, launch: Launch, progress: Progress) -> None:  # noqa: B027
        """Make its environment ahead of its first attempt, and log that; may be cancelled."""

    async def image_id(self, launch: Launch) -> str | None:
        """Of its image, which is prepared. None where only the node that runs it can tell."""
        return None

    async def hides_workspace(self, launch: Launch) -> bool:
        """Whether its image, which is prepared, has files in a /workspace of its own."""
        return False

    async def check_room_to_move(self, container: ContainerRef) -> None:  # noqa: B027
        """Raises `NoRoom` if a stopped job could not be given other resources."""

    @abstractmethod
    async def capture_for_job(self, source: Launch, job_id: str, progress: Progress) -> str:
        """Snapshot the root disk of `source`, without pausing it, for another job to start from.

        Returns a name for the snapshot, which is stable until the source changes.
        """

    @abstractmethod
    async def share_snapshot(self, holder_id: str, job_id: str) -> None:
        """Give a job the snapshot that was captured for another."""

    @abstractmethod
    async def keep_image(self, owner: str, environment: Environment) -> str | None:
        """Keep an image until it is released, whatever becomes of its name, and return its id.

        It is the one with the environment's `image_id`, or else the one that its name stands for
        now. Returns None if that has yet to be pulled or built, or is not ours to keep.
        """

    @abstractmethod
    async def release_image(self, image_id: str) -> None: ...

    @abstractmethod
    async def save_template(self, source: Launch, name: str, progress: Progress) -> None: ...

    @abstractmethod
    async def remove_template(self, owner: str, name: str) -> None: ...
