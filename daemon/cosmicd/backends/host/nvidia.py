"""This machine's GPUs, as NVIDIA's driver reports them."""

import asyncio
import re
import time
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pynvml

from cosmicd.backends.host.gpu_processes import GpuProcess, computing, container_of, largest_of
from cosmicd.backends.interface.containers import DRIVER_WAIT_S
from cosmicd.model.node import Gpu

_SHARED_NODES = ("nvidiactl", "nvidia-uvm", "nvidia-uvm-tools")
_DESKTOP_HEADROOM = 1 << 30
_LOAD_WINDOW_S = 5
_KEEP_OPEN_S = 30.0
_LATE_ANSWER_KEPT_S = 5.0


@dataclass(frozen=True)
class Report:
    version: str | None = None
    gpus: tuple[Gpu, ...] = ()
    """`outsider` names any process that computes on one; the caller knows which are ours."""
    device_nodes: dict[str, list[str]] = field(default_factory=dict)
    """By UUID, the files under /dev that each needs."""
    problem: str | None = None
    silent: bool = False
    """The problem is that the driver has not answered yet, so there may well be GPUs."""
    processes: Mapping[str, Sequence[GpuProcess]] = field(default_factory=dict)
    """By UUID, all that are in each one's compute list."""
    computing: Mapping[str, Sequence[GpuProcess]] = field(default_factory=dict)
    """Those of them that make it busy."""
    drawn_on: Container[str] = ()
    """The UUIDs of those that have a desktop."""

    def apart_from(self, containers: Container[str | None]) -> tuple[Gpu, ...]:
        """The cards, with no process in these containers counted as an outsider."""

        def card(gpu: Gpu) -> Gpu:
            others = [each for each in self.computing[gpu.uuid] if each.container not in containers]
            accounted = {
                *others,
                *(e for e in self.processes[gpu.uuid] if e.container in containers),
            }
            kept = max(0, (gpu.memory_used or 0) - sum(each.memory or 0 for each in accounted))
            # A desktop's needs grow with each window that is opened.
            kept += _DESKTOP_HEADROOM if gpu.uuid in self.drawn_on else 0
            return replace(gpu, outsider=largest_of(others), memory_kept=kept)

        return tuple(map(card, self.gpus))

    def as_used_by(self, container: str, uuids: Container[str]) -> tuple[Gpu, ...]:
        """These cards, with only the container's own load and memory where that can be told."""

        def card(gpu: Gpu) -> Gpu:
            own = [each for each in self.processes[gpu.uuid] if each.container == container]
            others = {each.container for each in self.computing[gpu.uuid]} - {container}
            if others == {None} and not own:
                return gpu  # Those processes may be its own, where cgroups are out of sight.
            sizes, loads = [e.memory for e in own], [e.load_percent for e in own]
            load = None if None in loads else min(100, sum(filter(None, loads)))
            return replace(
                gpu,
                memory_used=None if None in sizes else sum(filter(None, sizes)),
                load_percent=load if others else gpu.load_percent,
            )

        return tuple(card(gpu) for gpu in self.gpus if gpu.uuid in uuids)

    def memory_of(self, container: str) -> dict[str, int]:
        """By UUID, what is surely its own."""
        return {
            uuid: sum(each.memory or 0 for each in found if each.container == container)
            for uuid, found in self.processes.items()
        }


class Driver:
    """NVML, on a thread of its own, since a call into a sick driver may never return.

    Without persistence mode, opening NVML wakes each card, which takes seconds. So it stays open
    between looks that are close together, and is then closed, so that an idle daemon does not keep
    the driver from being unloaded or a card from being reset.
    """

    def __init__(self, ignored_programs: Sequence[str] = ()) -> None:
        self._ignored_programs = ignored_programs
        self._thread = ThreadPoolExecutor(1, "nvml")
        self._looking: asyncio.Future[Report] | None = None
        self._asked_at = self._answered_at = 0.0
        self._closing: asyncio.TimerHandle | None = None
        self._is_open = False

    async def look(self, wait_s: float = DRIVER_WAIT_S) -> Report:
        """Callers share a look that is under way, and `wait_s` counts from its start."""
        now = time.monotonic()
        if self._looking is None or (
            self._looking.done() and now - self._answered_at > _LATE_ANSWER_KEPT_S
        ):
            self._asked_at = now
            self._looking = asyncio.wrap_future(self._thread.submit(self._read))
            self._looking.add_done_callback(self._on_answer)
        looking = self._looking
        await asyncio.wait([looking], timeout=max(0, self._asked_at + wait_s - now))
        if not looking.done():
            return Report(problem="it does not answer", silent=True)
        if self._looking is looking:
            self._looking = None
        return looking.result()

    def _on_answer(self, _: object) -> None:
        self._answered_at = time.monotonic()
        if self._closing:
            self._closing.cancel()
        loop = asyncio.get_running_loop()
        self._closing = loop.call_later(_KEEP_OPEN_S, self._thread.submit, self._close)

    def _read(self) -> Report:
        try:
            # NVML counts its openings, so this is cheap while the last one stands.
            pynvml.nvmlInit()
            self._close()
            self._is_open = True
            return _report(self._ignored_programs)
        except pynvml.NVMLError as error:
            self._close()
            return Report(problem=str(error))

    def _close(self) -> None:
        if self._is_open:
            self._is_open = False
            with suppress(pynvml.NVMLError):
                pynvml.nvmlShutdown()


def _ask(query: Callable[..., Any], *arguments: object) -> Any:
    """None where this card or driver has no answer, which is true of most queries somewhere."""
    try:
        return query(*arguments)
    except (pynvml.NVMLError, UnicodeDecodeError):
        return None


def _devices() -> Iterator[tuple[int, Any, Any]]:
    """(index, card, device) for all that can be granted: a card in MIG mode is only its slices."""
    for index in range(pynvml.nvmlDeviceGetCount()):
        card = _ask(pynvml.nvmlDeviceGetHandleByIndex, index)
        if card is None:
            continue
        mode = _ask(pynvml.nvmlDeviceGetMigMode, card)
        if not (mode and mode[0] == pynvml.NVML_DEVICE_MIG_ENABLE):
            yield index, card, card
            continue
        for slot in range(_ask(pynvml.nvmlDeviceGetMaxMigDeviceCount, card) or 0):
            part = _ask(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, card, slot)
            if part is not None:
                yield index, card, part


def _report(ignored_programs: Sequence[str]) -> Report:
    gpus, nodes, processes, busy, drawn_on = [], {}, {}, {}, set()
    cuda, version = _ask(pynvml.nvmlSystemGetCudaDriverVersion), pynvml.nvmlSystemGetDriverVersion()
    for index, card, device in _devices():
        uuid = _ask(pynvml.nvmlDeviceGetUUID, device)
        name = _ask(pynvml.nvmlDeviceGetName, device)
        if uuid is None or name is None:
            continue
        memory = _ask(pynvml.nvmlDeviceGetMemoryInfo, device)
        load = _ask(pynvml.nvmlDeviceGetUtilizationRates, device)
        nodes[uuid] = _device_nodes(card, device)
        drawing = _ask(pynvml.nvmlDeviceGetGraphicsRunningProcesses, device) or ()
        processes[uuid] = _processes(device, {each.pid for each in drawing})
        busy[uuid] = computing(processes[uuid], ignored_programs)
        if {each.pid for each in drawing} - {each.pid for each in busy[uuid]}:
            drawn_on.add(uuid)
        gpus.append(
            Gpu(
                uuid=uuid,
                name=name,
                index=index,
                profile=None if device is card else name.rpartition("MIG ")[2],
                memory=memory.total if memory else None,
                memory_used=memory.used if memory else None,
                load_percent=load.gpu if load else None,
                outsider=largest_of(busy[uuid]),
                compute_capability=_ask(pynvml.nvmlDeviceGetCudaComputeCapability, card),
                driver_cuda=(cuda // 1000, cuda % 1000 // 10) if cuda else None,
                driver=version,
            )
        )
    return Report(
        version, tuple(gpus), nodes, processes=processes, computing=busy, drawn_on=drawn_on
    )


def _processes(device: Any, drawing: set[int]) -> list[GpuProcess]:
    found = _ask(pynvml.nvmlDeviceGetComputeRunningProcesses, device) or ()
    loads = _loads(device) if len(found) > 1 else None
    return [
        GpuProcess(
            pid=each.pid,
            command=_ask(pynvml.nvmlSystemGetProcessName, each.pid) or "",
            memory=each.usedGpuMemory,
            draws=each.pid in drawing,
            container=container_of(each.pid),
            load_percent=None if loads is None else loads.get(each.pid, 0),
        )
        for each in found
    ]


def _loads(device: Any) -> dict[int, int] | None:
    """By process. The driver has no sample of one that has done nothing lately."""
    since_us = int((time.time() - _LOAD_WINDOW_S) * 1e6)
    try:
        samples = pynvml.nvmlDeviceGetProcessUtilization(device, since_us)
    except pynvml.NVMLError as error:
        return {} if error.value == pynvml.NVML_ERROR_NOT_FOUND else None
    return {each.pid: each.smUtil for each in sorted(samples, key=lambda each: each.smUtil)}


def _device_nodes(card: Any, device: Any) -> list[str]:
    minor = _ask(pynvml.nvmlDeviceGetMinorNumber, card)
    names = [*_SHARED_NODES, f"nvidia{minor}"]
    if device is not card:
        names += _slice_nodes(minor, device)
    return [str(node) for name in names if (node := Path("/dev", name)).exists()]


def _slice_nodes(card_minor: int, part: Any) -> Iterator[str]:
    instance = _ask(pynvml.nvmlDeviceGetGpuInstanceId, part)
    compute = _ask(pynvml.nvmlDeviceGetComputeInstanceId, part)
    folder = Path(f"/proc/driver/nvidia/capabilities/gpu{card_minor}/mig/gi{instance}")
    for access in (folder / "access", folder / f"ci{compute}" / "access"):
        if access.exists() and (minor := re.search(r"DeviceFileMinor: (\d+)", access.read_text())):
            yield f"nvidia-caps/nvidia-cap{minor[1]}"
