"""The daemon and the machine behind it."""

import os
from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel

from cosmic import __version__, paths
from cosmicd.api.access import TheDaemon
from cosmicd.backends.interface import Check, Image
from cosmicd.jobs.config import json_schema
from cosmicd.jobs.pools import PoolView, pool_views
from cosmicd.jobs.views import GpuView, gpu_views

router = APIRouter(tags=["machine"])


class DaemonView(BaseModel):
    pid: int
    version: str
    backend: str
    settings: str
    state: str
    python_image: str


@router.get("/daemon")
async def show_daemon(daemon: TheDaemon) -> DaemonView:
    return DaemonView(
        pid=os.getpid(),
        version=__version__,
        backend=daemon.backend.name,
        settings=str(paths.settings_file()),
        state=str(paths.state_dir()),
        python_image=daemon.settings.python_image,
    )


@router.get("/gpus")
async def list_gpus(daemon: TheDaemon) -> list[GpuView]:
    return gpu_views(await daemon.backend.info(), daemon.store.live.values())


@router.get("/pools")
async def list_pools(daemon: TheDaemon) -> list[PoolView]:
    node = await daemon.backend.info()
    return pool_views(node, daemon.settings.pools, daemon.store.live.values())


@router.get("/images")
async def list_images(daemon: TheDaemon) -> list[Image]:
    default = Image(daemon.settings.default_image, "default", "the default")
    return [default, *(each for each in await daemon.backend.images() if each.name != default.name)]


@router.get("/checks")
async def run_checks(daemon: TheDaemon) -> list[Check]:
    return await daemon.backend.checks()


@router.get("/schema")
async def config_schema() -> dict[str, Any]:
    """The JSON Schema of job.config.json."""
    return json_schema()
