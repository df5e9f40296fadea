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
    has_state, *_, has_layers = await asyncio.to_thread(_on_fullest_disk, folders)
    sharers = Counter(place for container in containers for place in _shareable(layout, container))
    places = [*sharers, *(layout.job(container.target.job_id) for container in containers)]
    sizes: dict[Path, Awaitable[int | None]] = {
        place: asyncio.ensure_future(asyncio.to_thread(bytes_under, place, _MEASURE_S))
        for place in (places if has_state else ())
    }

    async def footprint(container: ContainerRef) -> Footprint:
        job_id = container.target.job_id
        own = [await _root_disks(engine, job_id)] if has_layers else []
        shared: list[int | None] = []
        for place in (layout.job(job_id), *_shareable(layout, container)) if has_state else ():
            (shared if sharers[place] > 1 else own).append(await sizes[place])
        return Footprint(_total(own), _total(shared))

    results = await asyncio.gather(*map(footprint, containers))
    return {
        container.target.job_id: result
        for container, result in zip(containers, results, strict=True)
    }


def _shareable(layout: Layout, container: ContainerRef) -> set[Path]:
    """Return the folders that a job writes in, and other jobs may write in too."""
    written = (Path(mount.source) for mount in container.mounts if not mount.read_only)
    volumes = (path for path in written if path.is_relative_to(layout.root))
    return {layout.workspace(container.workspace_id), layout.cache(container.owner), *volumes}


def _total(parts: Sequence[int | None]) -> int | None:
    return None if None in parts else sum(filter(None, parts))


def _on_fullest_disk(folders: Sequence[Path]) -> list[bool]:
    fullest = os.stat(nearest_visible_folder(min(folders, key=free_bytes))).st_dev
    return [os.stat(nearest_visible_folder(folder)).st_dev == fullest for folder in folders]


async def _root_disks(engine: Engine, job_id: str) -> int | None:
    filters = engine.filter_for(job_id)
    try:
        listed = await engine.call(
            lambda api: api.containers(filters=filters, size=True), _MEASURE_S
        )
    except (APIError, Unavailable):
        return None
    return sum(container.get("SizeRw") or 0 for container in listed)
