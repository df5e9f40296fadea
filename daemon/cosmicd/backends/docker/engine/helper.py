"""Short-lived containers that do for a daemon without root what only root can.

They run this machine's own programs, mounted read-only into an empty image, so they need no
registry and do not depend on any job's image.
"""

import asyncio
import io
import os
import shutil
import sys
import tarfile
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from cosmic.protocol.errors import CosmicError
from cosmicd.backends.docker.engine.connection import SLOW_CALL_TIMEOUT_S, Engine, bind

PYTHON = os.path.realpath(sys.executable)
_HOST_PATHS = ("/usr", "/bin", "/lib", "/lib64", "/etc/ld.so.cache", "/nix", "/opt")


class Helper:
    """A runner of the host's own programs as root, each in a short-lived container."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._import_lock = asyncio.Lock()

    async def empty_image(self) -> str:
        """Return the name of an empty image, and create it first if need be."""
        async with self._import_lock:
            if not await self._engine.image("cosmicac-helper:1"):
                archive = io.BytesIO()
                with tarfile.open(fileobj=archive, mode="w") as tar:
                    tar.addfile(tarfile.TarInfo("empty"))
                await self._engine.call(
                    lambda api: api.import_image_from_data(
                        archive.getvalue(), "cosmicac-helper", "1"
                    )
                )
        return "cosmicac-helper:1"

    async def create(self, argv: Sequence[str], job_id: str, **host_config: Any) -> str:
        """Create a helper container that will run `argv`, and return its id."""
        # Python may be installed anywhere: under a home folder, by pyenv, uv or conda.
        paths = {*_HOST_PATHS, str(Path(PYTHON).parent.parent)} - {"/"}
        programs = [bind(path, path, read_only=True) for path in paths if os.path.exists(path)]
        config = {
            "Image": await self.empty_image(),
            "Entrypoint": list(argv),
            "Labels": self._engine.labels(job_id),
            "HostConfig": {
                "NetworkMode": "none",
                "AutoRemove": True,
                **host_config,
                "Mounts": [*programs, *host_config.get("Mounts", ())],
            },
        }
        return await self._engine.create(config)

    async def output(self, argv: Sequence[str], mounts: Sequence[dict[str, Any]]) -> bytes:
        """Run a program as root, and return what it prints."""
        # AutoRemove is off, because a wait can miss the removal and then never return.
        container = await self.create(
            argv, "", Mounts=mounts, AutoRemove=False, LogConfig={"Type": "json-file"}
        )
        try:
            await self._engine.call(lambda api: api.start(container))
            await self._engine.exit_code(container, SLOW_CALL_TIMEOUT_S)
            return await self._engine.call(lambda api: bytes(api.logs(container, stderr=False)))
        finally:
            await asyncio.shield(self._engine.remove_container(container))

    async def read(self, script: str, folder: Path, seen_at: str) -> str:
        """Run a script with `folder` mounted read-only at `seen_at`, and return what it prints."""
        mounts = [bind(folder, seen_at, read_only=True)]
        return (await self.output(["/bin/sh", "-c", script], mounts)).decode(errors="replace")

    async def tar_of(self, mount: dict[str, Any], job_id: str) -> AsyncGenerator[bytes, None]:
        """Stream a tar of what a mount holds, under the name of the mount's target."""
        name = mount["Target"].lstrip("/")
        container = await self.create(
            ["/bin/tar", "--numeric-owner", "--no-unquote", "-C", "/from", "-cf", "-", "--", name],
            job_id,
            Mounts=[{**mount, "Target": f"/from/{name}", "ReadOnly": True}],
            AutoRemove=False,
            LogConfig={"Type": "none"},
        )

        def started(api: Any) -> Iterator[bytes]:
            output: Iterator[bytes] = api.attach(container, stderr=False, stream=True)
            api.start(container)
            return output

        try:
            async for chunk in self._engine.stream(started):
                yield chunk
            if (code := await self._engine.exit_code(container, SLOW_CALL_TIMEOUT_S)) != 0:
                raise CosmicError(f"This machine's tar could not read {name}: exit code {code}.")
        finally:
            await asyncio.shield(self._engine.remove_container(container))

    async def remove_folder(self, folder: Path) -> None:
        """Remove a folder that a container has written in, as any user."""
        with suppress(RecursionError):
            await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
        if not os.path.lexists(folder):
            return
        await self.output(
            ["/bin/rm", "-rf", f"/parent/{folder.name}"], [bind(folder.parent, "/parent")]
        )
        if os.path.lexists(folder):
            raise CosmicError(f"Could not remove {folder}. Remove it as root.")
