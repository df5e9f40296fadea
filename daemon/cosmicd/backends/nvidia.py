"""This machine's GPUs, as NVIDIA's driver reports them."""

import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pynvml

from cosmicd.backends.interface import Gpu

_SHARED_NODES = ("nvidiactl", "nvidia-uvm", "nvidia-uvm-tools")
_nvml_lock = threading.Lock()


class NoDriver(Exception):
    pass


@contextmanager
def _nvml() -> Iterator[None]:
    # Opened for each look: a driver that loads late or is reconfigured is then seen, and an idle
    # daemon does not keep it from being unloaded or a card from being reset.
    with _nvml_lock:
        try:
            pynvml.nvmlInit()
        except pynvml.NVMLError as error:
            raise NoDriver(str(error)) from error
        try:
            yield
        except pynvml.NVMLError as error:
            raise NoDriver(str(error)) from error
        finally:
            with suppress(pynvml.NVMLError):
                pynvml.nvmlShutdown()


def _ask(query: Callable[..., Any], *arguments: object) -> Any:
    """None where this card or driver has no answer, which is true of most queries somewhere."""
    try:
        return query(*arguments)
    except pynvml.NVMLError:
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


def driver_version() -> str:
    with _nvml():
        return str(pynvml.nvmlSystemGetDriverVersion())


def inventory() -> list[Gpu]:
    """`outsider` names any process that computes on a GPU; the caller knows which are ours."""
    gpus = []
    with _nvml():
        for index, card, device in _devices():
            uuid = _ask(pynvml.nvmlDeviceGetUUID, device)
            name = _ask(pynvml.nvmlDeviceGetName, device)
            if uuid is None or name is None:
                continue
            memory = _ask(pynvml.nvmlDeviceGetMemoryInfo, device)
            load = _ask(pynvml.nvmlDeviceGetUtilizationRates, device)
            processes = _ask(pynvml.nvmlDeviceGetComputeRunningProcesses, device)
            gpus.append(
                Gpu(
                    uuid=uuid,
                    name=name,
                    index=index,
                    profile=None if device is card else name.rpartition("MIG ")[2],
                    memory=memory.total if memory else None,
                    memory_used=memory.used if memory else None,
                    load_percent=load.gpu if load else None,
                    outsider=f"process {processes[0].pid}" if processes else None,
                )
            )
    return gpus


def device_nodes(uuids: Sequence[str]) -> list[str]:
    """The files under /dev that these GPUs need.

    The toolkit's hook grants them behind the engine's back, so a systemd reload takes them away
    from a running container unless the engine was told of them too.
    """
    names = list(_SHARED_NODES)
    with _nvml():
        for _, card, device in _devices():
            if _ask(pynvml.nvmlDeviceGetUUID, device) in uuids:
                minor = _ask(pynvml.nvmlDeviceGetMinorNumber, card)
                names.append(f"nvidia{minor}")
                if device is not card:
                    names += _slice_nodes(minor, device)
    return [str(node) for name in dict.fromkeys(names) if (node := Path("/dev", name)).exists()]


def _slice_nodes(card_minor: int, part: Any) -> Iterator[str]:
    instance = _ask(pynvml.nvmlDeviceGetGpuInstanceId, part)
    compute = _ask(pynvml.nvmlDeviceGetComputeInstanceId, part)
    folder = Path(f"/proc/driver/nvidia/capabilities/gpu{card_minor}/mig/gi{instance}")
    for access in (folder / "access", folder / f"ci{compute}" / "access"):
        if access.exists() and (minor := re.search(r"DeviceFileMinor: (\d+)", access.read_text())):
            yield f"nvidia-caps/nvidia-cap{minor[1]}"
