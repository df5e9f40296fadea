"""Jobs' workspaces, logs and other files, whether their containers run or not."""

import asyncio
import math
import shutil
import stat
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from cosmic.transfer import archive, writer
from cosmic.transfer.archive import Member
from cosmicd import tar_streams
from cosmicd.backends.host import local_tar
from cosmicd.backends.host.logfile import LogFile
from cosmicd.backends.interface.launch import ContainerRef, Progress
from cosmicd.guest.scripts import script_text
from cosmicd.model.observation import Target

GATHER_RESULTS = script_text("files/gather_results.sh")
PACKAGE_CACHES = ("pip", "uv", "pypoetry", "conda", "mamba", "npm", "yarn")
"""The folders of ~/.cache that hold only what a package manager would fetch again by itself."""


@dataclass(frozen=True)
class Footprint:
    """A running job's bytes on the fullest disk. None where they could not be counted quickly."""

    own: int | None
    shared: int | None
    """Bytes in places where other running jobs write too."""


@dataclass(frozen=True)
class ImageUsage:
    """The disk space of an image that we pulled or built."""

    name: str
    bytes: int
    in_use: bool
    id: str | None = None
    """The image's id, in the form that jobs' records use."""


@dataclass(frozen=True)
class SnapshotUsage:
    """The size of a snapshot's layers, which are removed with the last of these jobs."""

    bytes: int
    job_ids: Sequence[str]


@dataclass(frozen=True)
class TemplateUsage:
    user: str
    name: str
    bytes: int


@dataclass(frozen=True)
class DiskUsage:
    """Bytes by job's id, by workspace's id and by owner; and the images that we pulled or built."""

    jobs: Mapping[str, int]
    workspaces: Mapping[str, int]
    caches: Mapping[str, int]
    images: Sequence[ImageUsage]
    templates: Sequence[TemplateUsage]
    snapshots: Sequence[SnapshotUsage] = ()
    frozen: Mapping[str, int] = field(default_factory=dict)
    """Bytes by frozen tree's name. A file that several trees share counts for one of them."""
    models: Mapping[str, int] = field(default_factory=dict)
    """The part of each owner's cache that is outside `PACKAGE_CACHES`."""


@dataclass(frozen=True)
class Reclaimable:
    """An image of ours, an upload that no job has claimed, or a part of an owner's ~/.cache."""

    kind: Literal["image", "upload", "cache", "models"]
    """The kind of item. "cache" is package caches, and "models" is all else in ~/.cache."""
    name: str
    bytes: int
    description: str = ""


@dataclass(frozen=True)
class FolderEntry:
    name: str
    kind: Literal["folder", "file", "link", "other"]
    size: int
    modified: float

    @classmethod
    def of(cls, name: str, mode: int, size: int, modified: float) -> "FolderEntry":
        """Build an entry from the fields of a `stat` result."""
        if stat.S_ISDIR(mode):
            return cls(name, "folder", 0, modified)
        if stat.S_ISREG(mode):
            return cls(name, "file", size, modified)
        return cls(name, "link" if stat.S_ISLNK(mode) else "other", 0, modified)


class Storage(ABC):
    """The part of a back end that stores and reads jobs' files."""

    @abstractmethod
    async def fill_workspace(self, workspace_id: str, members: Iterator[Member]) -> None:
        """Give a new workspace its files, durably and open to any user. `members` blocks."""

    @abstractmethod
    async def remove_workspace(self, workspace_id: str) -> None: ...

    @abstractmethod
    async def find_files(
        self,
        container: ContainerRef,
        tops: Sequence[str],
        pattern: str,
        timeout_s: float = math.inf,
    ) -> dict[str, int]:
        """Return the size of each file whose name matches a shell pattern, by its path in the job.

        `tops` are the workspace, the output folder, or both. Git's and package managers' folders
        are not searched. After `timeout_s`, the search may return what it has found so far.
        """

    @abstractmethod
    def read_from(
        self, container: ContainerRef, path: str, offset: int
    ) -> AsyncGenerator[bytes, None]:
        """Stream a file of the workspace or output folder from `offset`. An absent file is empty.

        Raises `PermissionError` for a file that has to be read with `read_archive`.
        """

    @abstractmethod
    async def list_folder(self, container: ContainerRef, path: str) -> list[FolderEntry]:
        """List a folder of the workspace, the outputs or the checkpoints, without recursing.

        Raises `FileNotFoundError`, or `PermissionError` for a folder that has to be read with
        `read_archive`.
        """

    @abstractmethod
    async def gather_results(
        self, container: ContainerRef, changes: AsyncIterator[bytes], progress: Progress
    ) -> None:
        """Make the folder that other jobs mount as an input, unless it exists already.

        `GATHER_RESULTS` makes it. `changes` is a tar of what the job made in its workspace.
        """

    @abstractmethod
    def log(self, target: Target) -> LogFile: ...

    @abstractmethod
    def storage_path(self, job_id: str) -> str:
        """Describe, for display, where a job's output and checkpoints are kept."""

    @property
    def is_local(self) -> bool:
        """Whether jobs' files are on the daemon's own file system, and so cheap to read."""
        return False

    def reads_directly(self, container: ContainerRef, path: str) -> bool:
        """Return whether `read_archive` is the best way to read `path`, even while the job runs."""
        return False

    @abstractmethod
    def read_archive(self, container: ContainerRef, path: str) -> AsyncGenerator[bytes, None]:
        """Stream a tar of `path` under its base name. The container need not run or have tar."""

    @abstractmethod
    async def write_archive(
        self, container: ContainerRef, folder: str, tar: AsyncIterator[bytes]
    ) -> None:
        """Unpack into a folder of a running container that has no tar."""

    def export_folder(self, container: ContainerRef, path: str) -> AsyncGenerator[bytes, None]:
        """Stream a data folder or a disk's volume as `read_archive` does, but with owners.

        The job need never have run.
        """
        return self.read_archive(container, path)

    @abstractmethod
    async def import_folder(
        self, container: ContainerRef, path: str, tar: AsyncIterator[bytes]
    ) -> None:
        """Lay a tar from `export_folder` over a new job's folder. Call `flush` after the last."""

    @abstractmethod
    async def flush(self, containers: Sequence[ContainerRef]) -> None:
        """Return once an ended attempt's log and files would outlast a power cut here."""

    def pack_folder(self, folder: Path, names: Sequence[str]) -> AsyncGenerator[bytes, None]:
        """Stream a tar of `names` in a folder here, such as a frozen tree, with their owners."""
        return local_tar.packed(folder, names)

    async def unpack_folder(self, folder: Path, tar: AsyncIterator[bytes]) -> None:
        """Fill a folder here from a tar that `pack_folder` made. Nothing is written outside it."""
        members = archive.members_to_end(tar_streams.Reader(tar))
        await asyncio.to_thread(writer.unpack, members, folder)

    async def remove_folder(self, folder: Path) -> None:
        """Remove a folder here, such as a volume or a frozen tree, whoever owns its files."""
        await asyncio.to_thread(shutil.rmtree, folder)

    async def free_disk(self) -> int | None:
        """Return the bytes free on the fullest disk that jobs share, or None if there is none."""
        return None

    async def footprints(self, containers: Sequence[ContainerRef]) -> dict[str, Footprint]:
        """Return each running job's use of the disk that `free_disk` measures, by job id."""
        return {container.target.job_id: Footprint(None, None) for container in containers}

    @abstractmethod
    async def disk_usage(self) -> DiskUsage: ...

    @abstractmethod
    async def reclaim(self, item: Reclaimable) -> bool:
        """Remove an image or part of a cache. Returns False if it has come into use, and stays."""
