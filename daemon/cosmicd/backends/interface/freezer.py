"""Frozen workspaces: one tree of files, which any number of runs begin from."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cosmicd.backends.interface.launch import ContainerRef


@dataclass(frozen=True)
class FreezeRequest:
    source: ContainerRef
    read_source: Callable[[], Awaitable[AsyncGenerator[bytes, None]]]
    """Gives a tar of the source's /workspace, for a back end that has no better way to it."""
    trees: Path
    """The folder of its owner's trees."""
    room: int
    """The most bytes that the new tree may add."""


class Freezer(ABC):
    """guest/files/freeze.py does the work, and describes a tree."""

    folder: Path
    """Where the trees are kept, in a folder for each owner."""

    @abstractmethod
    async def freeze(self, request: FreezeRequest) -> dict[str, Any]:
        """Freeze a job's workspace, without pausing the job. Returns the script's answer."""

    @abstractmethod
    async def thaw(self, workspace_id: str, tree: Path, check_room: Callable[[], None]) -> None:
        """Lay a tree's files under those that a new workspace has. No job can change the tree.

        `check_room` is called first if that takes a whole copy.
        """

    @abstractmethod
    async def remove(self, tree: Path) -> None: ...

    def changes_of(self, container: ContainerRef) -> ContainerRef | None:
        """Return a container whose /workspace has only what the job wrote, if there can be one."""
        return None
