"""The operations on environments that each kind of cluster implements in its own way."""

from abc import ABC, abstractmethod
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path

from cosmic.protocol.errors import Conflict
from cosmicd.backends.interface.environments import Image
from cosmicd.backends.interface.launch import Launch, Progress
from cosmicd.backends.rootfs.stack import Stack
from cosmicd.backends.shell import Shell
from cosmicd.model.node import Gpu


@dataclass(frozen=True)
class Builder:
    """A throw-away container with no GPU.

    Its /workspace, /cosmic/pip and recipe folder start empty.
    """

    shell: Shell
    image_id: str | None
    is_root: bool
    """Whether the container can write anywhere on its root disk."""


class NoBuilder(Conflict):
    """The site does not allow a builder container, though it may still run jobs."""


class Disks(ABC):
    """The cluster-specific handling of images, builders and captures.

    Every launch passed to these methods has been through `Stacks.applied_to`.
    """

    def images(self) -> list[Image]:
        """Return the images that are available without a registry."""
        return []

    @abstractmethod
    async def cards_for(self, launch: Launch, progress: Progress) -> list[Gpu]:
        """Return the kinds of card that the job may get, with what is known of their drivers."""

    @abstractmethod
    def builder(self, launch: Launch, progress: Progress) -> AbstractAsyncContextManager[Builder]:
        """Open a builder with the launch's image, layers and mounts."""

    @abstractmethod
    async def identify(self, launch: Launch, progress: Progress) -> str | None:
        """Return the current id of the launch's image.

        Return None if a node would reuse whichever image it last had under that name.
        """

    def known_id(self, launch: Launch) -> str | None:
        """Return the id of an image that is ready, or None if only its node can tell."""
        return None

    @abstractmethod
    async def make_ready(self, launch: Launch, progress: Progress) -> str | None:
        """Put the image and layers where nodes can get them. Return a notice, if any."""

    async def finish_layer(self, launch: Launch, folder: Path) -> None:  # noqa: B027
        """Convert a new layer to the format that nodes use."""

    @abstractmethod
    async def capture(self, source: Launch, began: Stack, progress: Progress) -> Stack:
        """Return the stack `began`, plus as much of the job's changes as can be kept.

        Raises `DiskChanged` if it may have caught an install half done.
        """

    @abstractmethod
    def has_run(self, job_id: str) -> bool: ...
