"""Sharing GPUs with other cosmicac installations on the same engine."""

import asyncio
import fcntl
import os
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

from cosmicd.backends.docker.engine import GPUS_LABEL, INSTALLATION_LABEL, Engine
from cosmicd.backends.interface import GpuTaken

# A daemon that is killed while it starts a container drops its lock, but dockerd carries on.
_STARTING_S = 30


async def held_by_others(engine: Engine) -> dict[str, str]:
    """Each GPU that another installation's container has, with words for that container."""
    containers = await engine.call(
        lambda api: api.containers(all=True, filters={"label": GPUS_LABEL})
    )
    return {
        uuid: f"another cosmicac (container {each['Id'][:12]})"
        for each in containers
        if each["Labels"].get(INSTALLATION_LABEL) != engine.installation
        and each["State"] not in ("exited", "dead", "removing")
        and (each["State"] != "created" or time.time() - each["Created"] < _STARTING_S)
        for uuid in each["Labels"][GPUS_LABEL].split(",")
    }


@asynccontextmanager
async def claimed(engine: Engine, uuids: Sequence[str]) -> AsyncIterator[None]:
    """Check that no other installation has these GPUs, and keep them all waiting meanwhile."""
    with ExitStack() as locks:
        for uuid in sorted(uuids):
            lock = _open_lock(uuid)
            locks.callback(os.close, lock)
            await asyncio.to_thread(fcntl.flock, lock, fcntl.LOCK_EX)
        if uuids and not set(uuids).isdisjoint(await held_by_others(engine)):
            raise GpuTaken("Another cosmicac on this machine took the GPU first.")
        yield


def _open_lock(uuid: str) -> int:
    # Every user must reach the same file. Some systems let only root write to /run/lock.
    path = Path("/dev/shm", f"cosmicac-{uuid.replace('/', '-')}.lock")
    with suppress(FileExistsError):
        lock = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL)
        os.fchmod(lock, 0o444)
        return lock
    return os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
