"""Reaching into running containers. Shells, commands and ports call this."""

import io
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from cosmicd.backends.interface.launch import Allocation
from cosmicd.model.node import Gpu
from cosmicd.model.observation import HighWater, Target


@dataclass(frozen=True)
class Size:
    """The size of a terminal, in characters."""

    rows: int
    columns: int


@dataclass(frozen=True)
class Terminal:
    """A command on a PTY.

    Its stream and handle can be handed to another process, and outlive the daemon.
    """

    stream: io.FileIO
    """The non-blocking stream that takes keys and gives output until the command ends."""
    handle: str
    """The back end's id for the terminal, used to resize it and to get its exit code."""
    pid: int
    """The command's process id inside the container, which is also its process group id."""


@dataclass(frozen=True)
class Activity:
    """The readings that tell whether a container is idle."""

    cpu_seconds: float
    """A counter that changes as the container uses the CPU."""
    gpu_busy: bool
    """Whether any GPU is in use. A load that cannot be read, as on a MIG slice, counts as busy."""


@dataclass(frozen=True)
class Usage:
    """One sample of a container's resource use. The CPU and disk figures are running totals."""

    at: float
    """The time of the sample, in seconds on a monotonic clock."""
    cpu_seconds: float
    memory: int
    """Bytes in use, less the page cache, which the kernel reclaims before it kills anything."""
    bytes_read: int
    bytes_written: int
    high_water: HighWater | None = None
    gpus: tuple[Gpu, ...] = ()
    own_gpu_memory: Mapping[str, int] = field(default_factory=dict)
    """The GPU memory that the driver attributes to the container's processes, by GPU UUID."""
    host: str | None = None
    """The cluster's machine that the container is on."""


@dataclass(frozen=True)
class Listening:
    """The sockets at which the connections to one address in a container arrive."""

    sockets: Sequence[socket.socket]
    address: str
    """The port's number, or the Unix socket's path, in the container."""
    release: Callable[[], None] = lambda: None
    """Frees the address, once the caller has closed the sockets. Open connections carry on."""


class Process(ABC):
    """A command in a container, as three byte streams and a result."""

    pid: int
    """The command's process id inside the container, which is also its process group id."""

    @abstractmethod
    async def read(self, stream: Literal[1, 2]) -> bytes:
        """Read more of stdout (1) or stderr (2).

        Returns b"" once the command has ended and all of the stream is read.
        """

    @abstractmethod
    async def write(self, data: bytes) -> None:
        """Write to stdin, as fast as the command reads. Data is dropped once it has ended."""

    @abstractmethod
    def close_stdin(self) -> None: ...

    @abstractmethod
    async def wait(self) -> int:
        """Wait for the command to end, and return its exit code."""

    @abstractmethod
    def detach(self) -> None:
        """Let the command outlive `close`: from now on, do not send it SIGHUP."""

    def end_with_streams(self) -> None:  # noqa: B027
        """Behave as a command under sshd, where the back end can. Call it before the first `read`.

        The command is never hung up on, and `read` goes on until its children close the stream too.
        """

    def close_stdout(self) -> None:  # noqa: B027
        """Close stdout, so that the command's next write gets SIGPIPE, where the back end can."""

    @abstractmethod
    def close(self) -> None:
        """Close the streams. A command that still runs gets SIGHUP."""


class Access(ABC):
    """Commands, terminals, ports and usage figures of running containers."""

    @abstractmethod
    async def exec(self, target: Target, argv: Sequence[str], as_root: bool = False) -> Process:
        """Run a command in the workspace, with the job's environment.

        `as_root` takes effect only where the back end can run a command as root.
        """

    @abstractmethod
    async def open_terminal(self, target: Target, argv: Sequence[str], size: Size) -> Terminal:
        """Run a command as `exec` does, on a PTY whose size is set before the command starts."""

    @abstractmethod
    async def resize_terminal(self, handle: str, size: Size) -> None: ...

    @abstractmethod
    async def terminal_exit_code(self, handle: str) -> int | None:
        """Return the exit code of a terminal whose stream has ended, or None if it is unknown."""

    @abstractmethod
    async def dial(self, target: Target, host: str, port: int) -> socket.socket:
        """Return a socket that leads to a TCP connection made from inside the container."""

    async def has_port(self, target: Target, port: int) -> bool:
        """Return whether what answers on a port is the job's own, as it is with its own network."""
        return True

    @abstractmethod
    async def listen(self, target: Target, port: int | None) -> Listening:
        """Listen on a port of the container's loopback addresses. Port 0 picks one.

        With None, listen on a Unix socket that every user in this container, and no other, reaches.
        """

    @abstractmethod
    async def activity(self, target: Target, allocation: Allocation) -> Activity | None:
        """Return the container's CPU and GPU activity, or None if it cannot be read."""

    @abstractmethod
    async def usage(self, targets: Mapping[Target, Sequence[str]]) -> dict[Target, Usage]:
        """Return the latest known usage of each container, without waiting for any of them.

        `targets` maps each container to the UUIDs of its GPUs.
        """
