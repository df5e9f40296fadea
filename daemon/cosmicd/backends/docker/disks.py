"""Interactive jobs' root disks, kept between attempts as tagged images.

A tag is safe from `docker system prune`, which a stopped container is not, and Docker fixes a
container's GPUs at creation, so other GPUs would mean another container anyway.
"""

import asyncio
from contextlib import suppress
from dataclasses import replace
from typing import Any
from weakref import WeakValueDictionary

from docker.errors import APIError

from cosmicd.backends.docker.engine import ATTEMPT_LABEL, GPUS_LABEL, SLOW_CALL_TIMEOUT_S, Engine
from cosmicd.backends.docker.layout import Layout
from cosmicd.backends.interface import Target

# Each save adds a layer, and Docker refuses the 126th.
MAX_LAYERS = 100


class Disks:
    def __init__(self, engine: Engine, layout: Layout) -> None:
        self._engine = engine
        self._layout = layout
        self._saving: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def _repository(self, job_id: str) -> str:
        return f"cosmicac-disk-{self._engine.installation}-{job_id}"

    async def saved(self, job_id: str) -> Any:
        return await self._engine.image(self._repository(job_id))

    async def loss(self, target: Target) -> str | None:
        """What `target` will lack of the disk that the job last ran with, if anything."""
        earlier = (replace(target, attempt=number) for number in range(target.attempt - 1, 0, -1))
        last = next((each for each in earlier if self._layout.record(each).started), None)
        if last is None:
            return None
        image = await self.saved(target.job_id)
        if image and image["Config"]["Labels"][ATTEMPT_LABEL] == str(last.attempt):
            return None
        lost = "installed in its last run" if image else "installed in it"
        return (
            f"This job's disk was removed from Docker, so what you {lost} is gone. "
            "/workspace is intact."
        )

    async def save(self, target: Target) -> None:
        async with self._saving.setdefault(target.job_id, asyncio.Lock()):
            await self._save(target)

    async def _save(self, target: Target) -> None:
        name = self._engine.container_name(target)
        container = await self._engine.container(name)
        if container is None or not self._layout.record(target).started:
            return
        before = await self.saved(target.job_id)
        if before and before["Config"]["Labels"][ATTEMPT_LABEL] == str(target.attempt):
            return
        parent = await self._engine.image(container["Image"])
        config = container["Config"]
        env = [each for each in config["Env"] if not each.startswith("NVIDIA_VISIBLE_DEVICES=")]
        config["Env"] = [*env, "NVIDIA_VISIBLE_DEVICES=void"]
        config["Labels"][GPUS_LABEL] = ""
        if len(parent["RootFS"]["Layers"]) < MAX_LAYERS:
            await self._commit(name, target.job_id, config)
        else:
            await self._flatten(name, target.job_id, config)

    async def _commit(self, container: str, job_id: str, config: dict[str, Any]) -> None:
        await self._engine.call(
            lambda api: api.commit(container, self._repository(job_id), conf=config),
            SLOW_CALL_TIMEOUT_S,
        )

    async def _flatten(self, container: str, job_id: str, config: dict[str, Any]) -> None:
        # An import has one layer and no config, so it is committed once more to get that back.
        flat = f"{self._repository(job_id)}:flat"
        labels = [f'LABEL {name}="{value}"' for name, value in self._engine.labels(job_id).items()]
        await self._engine.call(
            lambda api: api.import_image_from_stream(
                api.export(container), self._repository(job_id), "flat", changes=labels
            ),
            SLOW_CALL_TIMEOUT_S,
        )
        carrier = await self._engine.create({**config, "Image": flat})
        await self._commit(carrier, job_id, config)
        await self._engine.remove_container(carrier)
        await self._engine.call(lambda api: api.remove_image(flat))

    async def remove_unused(self, job_id: str) -> None:
        """Drop the layers that a flattened disk has left behind."""
        unused = {**self._engine.filter_for(job_id), "dangling": True}
        for image in await self._engine.call(lambda api: api.images(quiet=True, filters=unused)):
            await self._remove_image(image)

    async def remove(self, job_id: str) -> None:
        ours = self._engine.filter_for(job_id)
        for tag in ("latest", "flat"):
            await self._remove_image(f"{self._repository(job_id)}:{tag}")
        await self.remove_unused(job_id)
        volumes = await self._engine.call(lambda api: api.volumes(filters=ours))
        for volume in volumes["Volumes"] or ():
            await self._remove_volume(volume["Name"])

    async def _remove_image(self, name: str) -> None:
        # It is refused only while something that the user made from it still needs it.
        with suppress(APIError):
            await self._engine.call(lambda api: api.remove_image(name), SLOW_CALL_TIMEOUT_S)

    async def _remove_volume(self, name: str) -> None:
        await self._engine.find(lambda api: api.remove_volume(name), SLOW_CALL_TIMEOUT_S)
