"""Reading root disks as tars, and making disks of tars. Exports and backups call this."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path

from cosmicd.backends.interface.launch import ContainerRef, Launch
from cosmicd.model.exported import DiskConfig

FillLayer = Callable[[Path], Awaitable[None]]
"""A callback that writes a layer's files into a folder."""


@dataclass(frozen=True)
class ExportedDisk:
    """A root disk that is being exported."""

    config: DiskConfig
    root: AsyncGenerator[bytes, None]
    """A tar of all the disk's files, including those of its image."""
    base: str | None = None
    """An id for the content of `root`, if the disk is an exported environment."""
    layers: tuple[Path, ...] = ()
    """The folders of the layers that lie over `root`."""


class Exports(ABC):
    """The part of a back end that exports and imports jobs' root disks.

    An imported disk is flushed by the time that its call returns.
    """

    takes_whole_disks = True
    """Whether `put_disk` works. If not, a disk has to arrive as changes to an image here."""

    @abstractmethod
    def disk_of(self, launch: Launch) -> AbstractAsyncContextManager[ExportedDisk | None]:
        """Open a job's root disk for export.

        The context gives None if the job starts from a named image, or its snapshot is gone.
        Raises `Conflict` if the export would lack any part of the disk that the job last ran with.
        """

    @abstractmethod
    def environment_of(
        self, source: Launch, scratch_id: str
    ) -> AbstractAsyncContextManager[ExportedDisk]:
        """Open for export the environment that a run `--from` this job would start in.

        It is kept as the snapshot of a job with the id `scratch_id`, which the caller must remove.
        """

    @abstractmethod
    async def image_of(self, container: ContainerRef) -> str | None:
        """Return the id of the image with a stopped job's disk, or of its snapshot's base."""

    @abstractmethod
    async def image_named(self, owner: str, name: str) -> str | None:
        """Return the id of the named image, if it is here and the owner may use it."""

    @abstractmethod
    def read_basis(self, image: str) -> AsyncGenerator[bytes, None]:
        """Stream a tar of all the files of an image that a disk is to be compared with.

        Raises `Incompatible` if `import_disk_delta` could not apply a layer to that image.
        """

    @abstractmethod
    async def import_disk_delta(
        self, container: ContainerRef, config: DiskConfig, basis: str, changes: FillLayer | None
    ) -> None:
        """Import a job's root disk as a layer of `changes` over the local image `basis`.

        Raises `Incompatible` if the whole disk has to be sent instead.
        """

    def notice_for(self, config: DiskConfig) -> str | None:
        """Return a warning of how a job on this imported disk will differ here, if it will."""
        return None

    @abstractmethod
    async def add_layer(self, container: ContainerRef, fill: FillLayer) -> None:
        """Add a layer on top of the job's imported snapshot."""

    @abstractmethod
    async def put_disk(
        self, container: ContainerRef, config: DiskConfig, root: AsyncIterator[bytes]
    ) -> None:
        """Import a job's root disk from a tar of all its files."""
