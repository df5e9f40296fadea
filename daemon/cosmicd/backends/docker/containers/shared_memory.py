"""One /dev/shm for all of a job's shards: a tmpfs volume, which is empty whenever none runs."""

import os
from typing import Any

from cosmicd.backends.docker.engine.connection import Engine
from cosmicd.backends.interface.launch import Launch


def host_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _volume(job_id: str) -> str:
    return f"cosmicac-{job_id}-shm"


def mount(launch: Launch) -> dict[str, Any]:
    return {"Type": "volume", "Source": _volume(launch.target.job_id), "Target": "/dev/shm"}


async def ensure(engine: Engine, launch: Launch) -> None:
    job_id, size = (
        launch.target.job_id,
        launch.allocation.memory * len(launch.peers) or host_memory() // 2,
    )
    options = {"type": "tmpfs", "device": "tmpfs", "o": f"size={size},mode=1777,nosuid,nodev"}
    if not await engine.find(lambda api: api.inspect_volume(_volume(job_id))):
        await engine.call(
            lambda api: api.create_volume(_volume(job_id), "local", options, engine.labels(job_id))
        )


async def remove(engine: Engine, job_id: str) -> None:
    await engine.find(lambda api: api.remove_volume(_volume(job_id)))
