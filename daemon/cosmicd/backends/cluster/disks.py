"""What each cluster does in its own way, for its jobs' environments."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path

from cosmic.protocol.errors import Conflict
from cosmicd.backends.cluster.shell import Shell
from cosmicd.backends.cluster.stacks import Stack
from cosmicd.backends.interface.environments import Image
from cosmicd.backends.interface.launch import ContainerRef, Launch, Progress


@dataclass(frozen=True)
class Builder:
    """A throw-away container with no GPU. Its /workspace, /cosmic/pip and recipe are empty."""

    shell: Shell
    image_id: str | None
    is_root: bool
    """Whether it can write anywhere on its root disk."""


class NoBuilder(Conflict):
    """The site allows none, though it may well run jobs."""


class Installing(Conflict):
    """A capture may have caught an install half done."""


class Disks(ABC):
    """A launch that is given here has had its stack applied."""

    def images(self) -> list[Image]:
        """Those that need no registry."""
        return []

    @abstractmethod
    def builder(self, launch: Launch, progress: Progress) -> AbstractAsyncContextManager[Builder]:
        """With the launch's image, layers and mounts."""

    @abstractmethod
    async def identify(self, launch: Launch, progress: Progress) -> str | None:
        """The id of its image as it is now. None if a node would take the name as it last was."""

    def known_id(self, launch: Launch) -> str | None:
        """Of an image that is ready. None where only the node that runs it can tell."""
        return None

    @abstractmethod
    async def make_ready(self, launch: Launch, progress: Progress) -> str | None:
        """Put its image and layers where nodes can get them. Returns a notice, if any."""

    async def finish_layer(self, launch: Launch, folder: Path) -> None:  # noqa: B027
        """Give a new layer the form that nodes use."""

    @abstractmethod
    async def capture(self, source: Launch, began: Stack, progress: Progress) -> Stack:
        """What the job began with, and all that can be kept of what it has changed since."""

    @abstractmethod
    def has_run(self, job_id: str) -> bool: ...

    @abstractmethod
    def folder_to_fill(self, container: ContainerRef, path: str) -> Path:
        """Where the files go that a job which has yet to run is to find in one of its folders."""

    @abstractmethod
    def read_folder(self, container: ContainerRef, path: str) -> AsyncGenerator[bytes, None]:
        """One of those as a tar under its last name, whether the job has run or not."""
