"""Taking layers from an image and adding them to one, in throw-away containers."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cosmic.protocol.errors import Conflict
from cosmicd.backends.docker.engine import throwaway
from cosmicd.backends.docker.engine.connection import SLOW_CALL_TIMEOUT_S, Engine, bind
from cosmicd.backends.host.layout import write_file
from cosmicd.backends.rootfs import layers
from cosmicd.backends.rootfs.layers import RootShell

# A mount under /dev leaves no trace on the root disk.
_FILES = "/dev/cosmic"
_SCRIPT_S = 3600


def shell_on(engine: Engine, image: str, job_id: str) -> RootShell:
    """Return a `RootShell` that runs each script in a new container on `image`."""

    async def shell(script: str, stdin: bytes, stdout: Path, most_bytes: int) -> int:
        stdin_file = stdout.with_suffix(".in")
        write_file(stdin_file, stdin, 0o644)
        write_file(stdout, b"", 0o666)
        mounts = [bind(stdin_file, f"{_FILES}/in", read_only=True), bind(stdout, f"{_FILES}/out")]
        argv = ["/bin/sh", "-c", f"exec <{_FILES}/in >{_FILES}/out\n{script}"]
        try:
            async with throwaway.container(engine, image, job_id, argv, Mounts=mounts) as container:
                code = await engine.run(container, _SCRIPT_S)
        finally:
            stdin_file.unlink()
        return 2 if code is None or stdout.stat().st_size > most_bytes else code

    return shell


async def bake(
    engine: Engine,
    base: str,
    chain: Sequence[Path],
    job_id: str,
    name: str,
    config: Mapping[str, Any],
) -> None:
    """Make the image `name` from a base and layers."""
    mounts = [
        bind(layer, f"{_FILES}/{number}", read_only=True) for number, layer in enumerate(chain)
    ]
    argv = ["/bin/sh", "-c", layers.APPLY, "cosmicac", *(mount["Target"] for mount in mounts)]
    async with throwaway.container(engine, base, job_id, argv, Mounts=mounts) as container:
        if await engine.run(container, SLOW_CALL_TIMEOUT_S) != 0:
            raise Conflict("tar could not unpack the changed files.")
        await engine.commit(container, name, dict(config))
