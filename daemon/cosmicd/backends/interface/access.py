"""Reaching into running containers. Shells, commands and ports call this."""

import io
import socket
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from cosmic.protocol.errors import Invalid
from cosmicd.backends.interface.launch import Allocation
from cosmicd.model.node import Gpu
from cosmicd.model.observation import HighWater, Target


@dataclass(frozen=True)
class Size:
    rows: int
    columns: int


@dataclass(frozen=True)
class Terminal:
    """A command on a PTY. Both fields can be handed to another process, and outlive the daemon."""

    stream: io.FileIO
    """Keys go in and output comes out, until the command ends. It does not block."""
    handle: str
    pid: int
    """Inside the container. It also names the command's process group."""


@dataclass(frozen=True)
class Activity:
    cpu_seconds: float
    """A count that moves as the container uses the CPU."""
    gpu_busy: bool
    """A load that cannot be read, as on a MIG slice, counts as busy."""


@dataclass(frozen=True)
class Usage:
    """One look at a container. The CPU's and the disks' figures are counts that go up."""

    at: float
    """Seconds, by a clock that does not jump."""
    cpu_seconds: float
    memory: int
    """Less the page cache, which the kernel takes back before it kills anything."""
    bytes_read: int
    bytes_written: int
    high_water: HighWater | None = None
    gpus: tuple[Gpu, ...] = ()
    own_gpu_memory: Mapping[str, int] = field(default_factory=dict)
    """By UUID, what the driver says that the container's own processes hold."""


@dataclass(frozen=True)
class SocketFile:
    """A Unix socket that a container can connect to. Its holder closes it and removes `path`."""

    listening: socket.socket
    path: Path
    path_in_job: str


class Process(ABC):
    """A command in a container, as three byte streams and a result."""

    pid: int
    """Inside the container. It also names the command's process group."""

    @abstractmethod
    async def read(self, stream: Literal[1, 2]) -> bytes:
        """More of stdout or stderr, or b"" once the command has ended and all of it is read."""

    @abstractmethod
    async def write(self, data: bytes) -> None:
        """Send to stdin, as fast as the command takes it. Dropped once the command has ended."""

    @abstractmethod
    def close_stdin(self) -> None: ...

    @abstractmethod
    async def wait(self) -> int: ...

    @abstractmethod
    def let_run(self) -> None:
        """From now on, do not hang up on the command."""

    def end_with_streams(self) -> None:  # noqa: B027
        """Behave as a command under sshd, where the back end can. Call it before the first `read`.

        The command is never hung up on, and `read` goes on until its children close the stream too.
        """

    def close_stdout(self) -> None:  # noqa: B027
        """The command's next write there gets SIGPIPE, where the back end can do that."""

    @abstractmethod
    def close(self) -> None:
        """Let go of the streams. A command that still runs gets SIGHUP."""


class Access(ABC):
    @abstractmethod
    async def exec(self, target: Target, argv: Sequence[str], as_root: bool = False) -> Process:
        """Run a command with the job's environment, in the workspace; as root where that can be."""

    @abstractmethod
    async def open_terminal(self, target: Target, argv: Sequence[str], size: Size) -> Terminal:
        """As `exec`, on a PTY that has its size before the command starts."""

    @abstractmethod
    async def resize_terminal(self, handle: str, size: Size) -> None: ...

    @abstractmethod
    async def terminal_exit_code(self, handle: str) -> int | None:
        """Call this once its stream has ended. Returns None if the back end cannot tell."""

    @abstractmethod
    async def dial(self, target: Target, host: str, port: int) -> socket.socket:
        """A socket that leads to a TCP connection made from inside the container."""

    async def listen(self, target: Target, port: int) -> list[socket.socket]:
        """Sockets that listen on one port of the container's loopback addresses. 0 picks a port."""
        raise Invalid(
            "`ssh -R` works only on the Docker back end. "
            "Run the service in the job, or at an address that the cluster can reach."
        )

    def listen_on_file(self, target: Target) -> SocketFile:
        """A new socket that every user in the container, and no other container, can reach."""
        raise Invalid(
            "Agent forwarding works only on the Docker back end. "
            "Give the job a deploy key or a token with `cosmicac secrets set`."
        )

    @abstractmethod
    async def activity(self, target: Target, allocation: Allocation) -> Activity | None:
        """Returns None if it cannot be read."""

    @abstractmethod
    async def usage(self, targets: Mapping[Target, Sequence[str]]) -> dict[Target, Usage]:
        """The latest that is known of each, given its GPUs' UUIDs. It waits for no container."""
