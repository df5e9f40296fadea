"""Frozen workspaces: one tree of files, which any number of runs begin from."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cosmicd.backends.interface.launch import ContainerRef


@dataclass(frozen=True)
class FreezeRequest:
    """A request to freeze the workspace of the job `source` as a new tree."""

    source: ContainerRef
    read_source: Callable[[], Awaitable[AsyncGenerator[bytes, None]]]
    """A callback for a tar of the source's /workspace, if the back end has no better access."""
    trees: Path
    """The folder that holds the trees of the source's owner."""
    room: int
    """The most bytes that the new tree may add."""


class Freezer(ABC):
    """The part of a back end that freezes workspaces, and starts new ones from the trees.

    guest/files/freeze.py does the work, and describes what a tree is.
    """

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

    def changes_of(self, container: ContainerRef) -> ContainerRef | None:
        """Return a container whose /workspace has only what the job wrote, if there can be one."""
        return None
