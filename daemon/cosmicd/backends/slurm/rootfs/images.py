"""An image as a SIF file: the user's own, or one converted once from an OCI name."""

import asyncio
import hashlib
import os
import re
import signal
import tempfile
from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from uuid import UUID

from cosmic.protocol.states import Reason
from cosmic.rules.units import format_size
from cosmicd.backends.interface.environments import Image
from cosmicd.backends.interface.launch import Launch, LaunchFailed, Progress
from cosmicd.backends.slurm import commands
from cosmicd.backends.slurm.script import checked, shebang

_PULL = """
scratch=$1 final=$2 partial=$2.$HOSTNAME.$$
trap 'rm -rf "$scratch" "$partial"' EXIT
export APPTAINER_TMPDIR=$scratch APPTAINER_CACHEDIR=$scratch
apptainer pull "$scratch/image.sif" "docker://$3" || exit
echo 'Copying it to the cache'
cp "$scratch/image.sif" "$partial" && chmod a+r "$partial" && mv "$partial" "$final"
"""
_LOG_PREFIX = re.compile(r"^(INFO|FATAL|ERROR|WARNING): +|^\d{4}/\d\d/\d\d [\d:]+ +\w+ ")


def with_setup(setup: Sequence[str], script: str, *arguments: object) -> list[str]:
    """Return the command line that runs a bash script after daemon.toml's set-up lines."""
    return [
        *shebang(setup),
        "-c",
        "\n".join([*checked(setup), script]),
        "cosmicac",
        *map(str, arguments),
    ]


class Images:
    """The cache of SIF files."""

    def __init__(self, cache: Path, tmpdir: str | None) -> None:
        self._cache = cache
        self._tmpdir = tmpdir
        self._locks: defaultdict[Path, asyncio.Lock] = defaultdict(asyncio.Lock)

    def file_for(self, image: str) -> Path:
        if image.startswith(("/", "~")):
            return Path(image).expanduser()
        digest = hashlib.sha256(image.encode()).hexdigest()[:8]
        return self._cache / f"{re.sub(r'[^A-Za-z0-9.-]+', '_', image)[-100:]}-{digest}.sif"

    def id_of(self, image: str) -> str | None:
        """Return the image's id, from the UUID in its SIF header, which is new at each build."""
        with suppress(OSError, ValueError), self.file_for(image).open("rb") as file:
            header = file.read(64)
            return f"sif:{UUID(bytes=header[48:])}" if header[32:41] == b"SIF_MAGIC" else None
        return None

    def offered(self) -> list[Image]:
        return [
            Image(str(file), "local", f"in the cache, {format_size(file.stat().st_size)}")
            for file in sorted(self._cache.glob("*.sif"))
        ]

    async def obtain(self, launch: Launch, setup: Sequence[str], progress: Progress) -> None:
        """Make sure that the launch's SIF file exists, converting its OCI image if need be."""
        file = self.file_for(launch.environment.image)
        if file.exists():
            return
        if launch.environment.image.startswith(("/", "~")):
            message = f"There is no image file {file}. It must be where the nodes can see it."
            raise LaunchFailed(Reason.IMAGE_PULL, message)
        progress(f"Converting {launch.environment.image}")
        async with self._locks[file]:
            try:
                if not file.exists():
                    await self._convert(launch, file, setup, progress)
            except OSError as error:
                message = (
                    f"Could not convert {launch.environment.image}: {error}. "
                    "Check image_cache and tmpdir."
                )
                raise LaunchFailed(Reason.IMAGE_PULL, message) from error

    async def _convert(
        self, launch: Launch, file: Path, setup: Sequence[str], progress: Progress
    ) -> None:
        self._cache.mkdir(parents=True, exist_ok=True)
        scratch, env = (
            tempfile.mkdtemp(prefix="cosmicac.", dir=self._tmpdir),
            commands.environment(),
        )
        host, slash, _ = launch.environment.image.partition("/")
        registry = host if slash and re.search("[.:]|^localhost$", host) else "docker.io"
        if registry.partition(":")[0] in ("localhost", "127.0.0.1"):
            env["APPTAINER_NOHTTPS"] = "true"  # Docker also uses plain HTTP for these
        if registry in launch.environment.registries:
            names = ("APPTAINER_DOCKER_USERNAME", "APPTAINER_DOCKER_PASSWORD")
            env |= dict(zip(names, launch.environment.registries[registry], strict=True))
        pull = await asyncio.create_subprocess_exec(
            *with_setup(setup, _PULL, scratch, file, launch.environment.image),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            env=env,
            start_new_session=True,
        )
        assert pull.stdout
        tail: deque[str] = deque(maxlen=3)
        try:
            while chunk := await pull.stdout.read(1 << 16):
                lines = chunk.decode(errors="replace").splitlines()
                tail += filter(None, (_LOG_PREFIX.sub("", line).strip() for line in lines))
                progress(f"Converting {launch.environment.image}: {tail[-1][:200] if tail else ''}")
            if await pull.wait():
                fix = "Check the name and tag, and `cosmicac doctor`; or give a SIF file's path."
                message = f"Could not convert {launch.environment.image}: {' '.join(tail)}\n{fix}"
                raise LaunchFailed(Reason.IMAGE_PULL, message)
        finally:
            with suppress(ProcessLookupError):
                if pull.returncode is None:
                    os.killpg(pull.pid, signal.SIGTERM)
