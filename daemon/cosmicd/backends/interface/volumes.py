"""Where users' own volumes are kept. The volume operations and the backup call this."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from pathlib import Path

from cosmic.transfer.file_list import FileList
from cosmic.transfer.reader import Wanted
from cosmic.transfer.tree import Versions

MEASURE_S = 30


class VolumeStore(ABC):
    """Makes, reads and fills volumes. It checks nobody's rights, and follows no link.

    A `volume` is what `place_for` returned. Jobs mount it by that, but it need not be a folder of
    the daemon's machine.
    """

    @abstractmethod
    def place_for(self, volume_id: str) -> Path:
        """Return where a new volume with this id is to be."""

    def moved_to(self, volume: Path) -> Path:
        """Return where a volume is now, as the state folder may have been moved."""
        return volume

    @abstractmethod
    async def create(self, volume: Path) -> None:
        """Make an empty volume, durably, in which any user of a job can write."""

    @abstractmethod
    async def remove(self, volume: Path) -> None: ...

    @abstractmethod
    async def sizes(self, volumes: Sequence[Path]) -> list[int | None]:
        """Return the bytes in each volume, or None where they could not be counted in time."""

    @abstractmethod
    async def listing(self, volume: Path, path: str, deep: bool, checksum: bool) -> FileList:
        """List files as `tree.listing` does."""

    @abstractmethod
    async def children(self, volume: Path, path: str) -> FileList:
        """List a folder as `tree.children` does."""

    @abstractmethod
    async def remove_files(self, volume: Path, path: str) -> None: ...

    async def open_folders(self, volume: Path) -> None:  # noqa: B027
        """Open the folders that jobs have closed, after a call has raised `tree.Denied`."""

    @abstractmethod
    async def fill(self, volume: Path, tar: AsyncIterator[bytes]) -> None:
        """Unpack a tar into the volume, and flush it to the disk."""

    @abstractmethod
    def read(self, volume: Path, files: Sequence[Wanted]) -> AsyncGenerator[bytes, None]:
        """Stream a tar of the files, as `reader.for_download` makes it."""

    @abstractmethod
    async def versions(self, volume: Path, names: Sequence[str] | None) -> Versions:
        """Return what `tree.versions` does, for every file that `pack` can read."""

    @abstractmethod
    def pack(self, volume: Path, names: Sequence[str]) -> AsyncGenerator[bytes, None]:
        """Stream a tar of `names`, with their owners, hard links, holes and attributes.

        A file that changes or goes meanwhile is no error, so the caller must check for those.
        """

    @abstractmethod
    async def restore(self, volume: Path, tar: AsyncIterator[bytes]) -> None:
        """Fill a new volume from a tar that `pack` made, and flush it to the disk."""
