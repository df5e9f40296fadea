"""How much of the fullest disk each running job takes, measured quickly rather than completely."""

import asyncio
import os
from collections import Counter
from collections.abc import Awaitable, Sequence
from pathlib import Path

from docker.errors import APIError

from cosmic.protocol.errors import Unavailable
from cosmicd.backends.docker.engine.connection import Engine
from cosmicd.backends.host.folders import bytes_under
from cosmicd.backends.host.free_space import free_bytes, nearest_visible_folder
from cosmicd.backends.host.layout import Layout
from cosmicd.backends.interface.launch import ContainerRef
from cosmicd.backends.interface.storage import Footprint

_MEASURE_S = 5


async def measure(
    engine: Engine, layout: Layout, folders: Sequence[Path], containers: Sequence[ContainerRef]
) -> dict[str, Footprint]:
    """Return each container's use of the fullest disk, by job id.

    The first of `folders` is the state folder, and the last is that of the containers' layers.
    """
    device = await asyncio.to_thread(_fullest_device, folders)
    has_layers = _device_of(folders[-1]) == device
    written_in = await asyncio.to_thread(
        lambda: {ref: _written_folders(layout, ref, device) for ref in containers}
    )
    sharers = Counter(place for places in written_in.values() for place in places)
    sizes: dict[Path, Awaitable[int | None]] = {
        place: asyncio.ensure_future(asyncio.to_thread(bytes_under, place, _MEASURE_S))
        for place in sharers
    }

    async def footprint(container: ContainerRef) -> Footprint:
        own = [await _root_disks(engine, container.target.job_id)] if has_layers else []
        shared: list[int | None] = []
        for place in written_in[container]:
            # The machine's own programs can write in any folder that is not ours.
            is_own = sharers[place] == 1 and place.is_relative_to(layout.root)
            (own if is_own else shared).append(await sizes[place])
        return Footprint(_total(own), _total(shared))

    results = await asyncio.gather(*map(footprint, containers))
    return {
        container.target.job_id: result
        for container, result in zip(containers, results, strict=True)
    }


def _written_folders(layout: Layout, container: ContainerRef, device: int) -> set[Path]:
    """Return the folders on `device` that a job can write in."""
    places = {
        layout.job(container.target.job_id),
        layout.workspace(container.workspace_id),
        layout.cache(container.owner),
        *(Path(mount.source) for mount in container.mounts if not mount.read_only),
    }
    return {place for place in places if _device_of(place) == device}


def _total(parts: Sequence[int | None]) -> int | None:
    return None if None in parts else sum(filter(None, parts))


def _device_of(folder: Path) -> int:
    return os.stat(nearest_visible_folder(folder)).st_dev


def _fullest_device(folders: Sequence[Path]) -> int:
    return _device_of(min(folders, key=free_bytes))


async def _root_disks(engine: Engine, job_id: str) -> int | None:
    filters = engine.filter_for(job_id)
    try:
        listed = await engine.call(
            lambda api: api.containers(filters=filters, size=True), _MEASURE_S
        )
    except (APIError, Unavailable):
        return None
    return sum(container.get("SizeRw") or 0 for container in listed)
