"""Copying files in and out through the engine, for containers that cannot run tar."""

import os
import posixpath
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AbstractAsyncContextManager, aclosing, nullcontext
from typing import Any

from docker.errors import APIError, NotFound

from cosmic.protocol import errors
from cosmicd.aio import iterate_from_thread
from cosmicd.backends.docker.containers.request import data_mounts, image_volumes
from cosmicd.backends.docker.engine import throwaway
from cosmicd.backends.docker.engine.connection import SLOW_CALL_TIMEOUT_S, Engine, explain
from cosmicd.backends.docker.engine.helper import Helper
from cosmicd.backends.docker.engine.tar_calls import get_archive, put_with_owners, renamed
from cosmicd.backends.docker.rootfs.disks import Disks
from cosmicd.backends.host.layout import Layout
from cosmicd.backends.interface.launch import ContainerRef
from cosmicd.guest.paths import CACHE_DIR
from cosmicd.model.observation import Target


class Archives:
    """Reads and writes of a job's files as tars, whether its container runs or not."""

    def __init__(self, engine: Engine, layout: Layout, disks: Disks, helper: Helper) -> None:
        self._engine = engine
        self._layout = layout
        self._disks = disks
        self._helper = helper

    async def read(self, container: ContainerRef, path: str) -> AsyncGenerator[bytes, None]:
        async with await self._container_with(container, path) as source:
            try:
                async for chunk in self._engine.stream(lambda api: get_archive(api, source, path)):
                    yield chunk
            except NotFound as error:
                raise errors.NotFound(f"{container.name} has no {path}.") from error
            except APIError as error:
                raise errors.Conflict(f"Docker could not read {path}: {explain(error)}") from error

    async def _container_with(
        self, container: ContainerRef, path: str
    ) -> AbstractAsyncContextManager[str]:
        """Return a context for a container that has `path`: the job's own, or a throw-away one."""
        self._layout.make_data_folders(container)
        mounts = [
            mount
            for mount in data_mounts(self._layout, container)
            if mount["Type"] == "volume" or os.path.exists(mount["Source"])
        ]
        image = None
        if not any(f"{path}/".startswith(mount["Target"] + "/") for mount in mounts):
            async with self._disks.turn(container.target.job_id):
                holder = await self._disks.holder(container.target)
                if holder and (container.stays_up or holder["State"]["Running"]):
                    return nullcontext(holder["Id"])
                image = await self._disks.saved(container.target)
        if image:
            mounts += image_volumes(self._engine, container, image["Config"].get("Volumes") or ())
        image_id = image["Id"] if image else await self._helper.empty_image()
        return throwaway.container(self._engine, image_id, container.target.job_id, Mounts=mounts)

    def _mount_of_folder(self, container: ContainerRef, path: str) -> dict[str, Any]:
        """Return a mount for one of a job's folders or volumes, at its base name under /."""
        self._layout.make_data_folders(container)
        mounts = [
            mount for mount in data_mounts(self._layout, container) if mount["Target"] != CACHE_DIR
        ]
        mounts += image_volumes(self._engine, container, [path])
        for mount in mounts:
            if posixpath.normpath(mount["Target"]) == posixpath.normpath(path):
                return {**mount, "Target": f"/{posixpath.basename(posixpath.normpath(path))}"}
        raise errors.Invalid(f"{path} is not one of {container.name}'s folders.")

    async def read_with_owners(
        self, container: ContainerRef, path: str
    ) -> AsyncGenerator[bytes, None]:
        """Stream a tar of one of a job's folders or volumes, with owners, for `restore`."""
        # In Podman's own archives, root owns every file.
        if (await self._engine.host()).podman:
            tar = self._helper.tar_of(
                self._mount_of_folder(container, path), container.target.job_id
            )
        else:
            tar = self.read(container, path)
        async with aclosing(tar):
            async for chunk in tar:
                yield chunk

    async def restore(self, container: ContainerRef, path: str, tar: AsyncIterator[bytes]) -> None:
        """Fill one of a new job's folders or volumes. Nothing else is in the archive's reach."""
        mount = self._mount_of_folder(container, path)
        folder, chunks = "/", iterate_from_thread(tar)
        # Podman unpacks into a mount only if that is the destination, and would hide the files
        # under it. Docker sets a folder's owner and mode only if it is not the destination.
        if (await self._engine.host()).podman:
            folder = mount["Target"]
            chunks = renamed(chunks, lambda name: f"./{name.partition('/')[2]}")
        image, job_id = await self._helper.empty_image(), container.target.job_id
        async with throwaway.container(self._engine, image, job_id, Mounts=[mount]) as carrier:
            await self._engine.call(
                lambda api: put_with_owners(api, carrier, folder, chunks), SLOW_CALL_TIMEOUT_S
            )

    async def write(self, target: Target, folder: str, tar: AsyncIterator[bytes]) -> None:
        name, chunks = self._engine.container_name(target), iterate_from_thread(tar)
        try:
            await self._engine.call(
                lambda api: api.put_archive(name, folder, chunks), SLOW_CALL_TIMEOUT_S
            )
        except APIError as error:
            raise errors.Conflict(f"Docker could not unpack it: {explain(error)}") from error
