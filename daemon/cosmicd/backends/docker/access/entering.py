"""Reaching into containers on Docker."""

import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress

from docker.errors import APIError

from cosmicd.backends.docker.access import terminal
from cosmicd.backends.docker.access.ports import Ports, socket_file
from cosmicd.backends.docker.access.process import PipedProcess, exec_exit_code
from cosmicd.backends.docker.access.usage import UsageReader
from cosmicd.backends.docker.engine.connection import Engine
from cosmicd.backends.host.layout import Layout
from cosmicd.backends.host.nvidia import Driver, Report
from cosmicd.backends.interface.access import (
    Access,
    Activity,
    Listening,
    Process,
    Size,
    Terminal,
    Usage,
)
from cosmicd.backends.interface.launch import Allocation
from cosmicd.model.observation import Target


class DockerAccess(Access):
    def __init__(self, engine: Engine, layout: Layout, ports: Ports, driver: Driver) -> None:
        self._engine = engine
        self._layout = layout
        self._ports = ports
        self._driver = driver
        self._usage = UsageReader(engine, driver, self.exec)

    async def exec(self, target: Target, argv: Sequence[str], as_root: bool = False) -> Process:
        name, control = self._engine.container_name(target), self._layout.control(target)
        return await PipedProcess.start(self._engine, name, control, argv, as_root)

    async def open_terminal(self, target: Target, argv: Sequence[str], size: Size) -> Terminal:
        name = self._engine.container_name(target)
        return await terminal.open_terminal(self._engine, name, argv, size)

    async def resize_terminal(self, handle: str, size: Size) -> None:
        await terminal.resize_terminal(self._engine, handle, size)

    async def terminal_exit_code(self, handle: str) -> int | None:
        return await exec_exit_code(self._engine, handle)

    async def dial(self, target: Target, host: str, port: int) -> socket.socket:
        return await self._ports.dial(target, host, port)

    async def listen(self, target: Target, port: int | None) -> Listening:
        if port is None:
            return socket_file(self._layout.control(target))
        sockets = await self._ports.listen(target, port)
        return Listening(sockets, str(sockets[0].getsockname()[1]))

    async def activity(self, target: Target, allocation: Allocation) -> Activity | None:
        name = self._engine.container_name(target)
        with suppress(APIError, KeyError):
            stats = await self._engine.call(
                lambda api: api.stats(name, stream=False, one_shot=True)
            )
            report = await self._driver.poll() if allocation.gpus else Report()
            gpus = report.as_used_by(stats.get("id") or stats["Id"], allocation.gpus)
            idle = {gpu.uuid for gpu in gpus if gpu.load_percent == 0}
            if used := stats["cpu_stats"]["cpu_usage"]["total_usage"]:
                return Activity(used / 1e9, not idle.issuperset(allocation.gpus))
        return None

    async def usage(self, targets: Mapping[Target, Sequence[str]]) -> dict[Target, Usage]:
        return await self._usage.read(targets)
