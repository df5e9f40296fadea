"""A job's folders and volumes as tars, for export and import.

This machine's GNU tar reads and writes them, as root in a helper container. The engines' own
archives would fill in holes and drop extended attributes, and Podman's would drop owners too.
"""

import math
import posixpath
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cosmic.protocol.errors import Invalid
from cosmicd.backends.docker.access.process import PipedProcess
from cosmicd.backends.docker.containers.request import data_mounts, image_volumes
from cosmicd.backends.docker.engine.connection import Engine, bind
from cosmicd.backends.docker.engine.helper import Helper
from cosmicd.backends.host import local_tar
from cosmicd.backends.host.layout import Layout, write_file
from cosmicd.backends.interface.launch import ContainerRef
from cosmicd.backends.shell import ScriptFailed, Shell
from cosmicd.guest.paths import CACHE_DIR, CONTROL_DIR

_PARENT = "/job"
_TAR = f'LC_ALL=C tar --directory={_PARENT} --numeric-owner --no-unquote --file=- "$@"'
# tar stops at the archive's end marker, but the sender's stream must be read to its own end.
_UNPACK = f"{_TAR} && cat >/dev/null"


@dataclass(frozen=True)
class FolderTars:
    """Packs and unpacks one folder of a job at a time. tar can reach nothing else."""

    engine: Engine
    layout: Layout
    helper: Helper

    async def pack(self, container: ContainerRef, path: str) -> AsyncGenerator[bytes, None]:
        """Stream a tar of a folder, under its base name."""
        mount = self._mount_of(container, path)
        name, mount["ReadOnly"] = posixpath.basename(mount["Target"]), True
        options = ("--create", "--blocking-factor=256", *local_tar.EXACT, "--", name)
        try:
            async with (
                self._shell_with(container, mount) as shell,
                aclosing(shell.stream(f"read {path}", _TAR, *options)) as chunks,
            ):
                async for chunk in chunks:
                    yield chunk
        except ScriptFailed as error:
            # A running job's logs grow while they are read. A file that shrank would be torn.
            if error.exit_code != local_tar.CHANGED_WHILE_READ or "shrank" in error.stderr:
                raise

    async def unpack(self, container: ContainerRef, path: str, tar: AsyncIterator[bytes]) -> None:
        """Fill a new job's folder from a tar that has it under its base name."""
        options = ("--extract", "--warning=none", *local_tar.XATTRS)
        async with self._shell_with(container, self._mount_of(container, path)) as shell:
            await shell.run(f"unpack {path}", _UNPACK, *options, stdin=tar, within_s=math.inf)

    def _mount_of(self, container: ContainerRef, path: str) -> dict[str, Any]:
        """Return a mount of one of a job's folders or volumes, at its base name in `_PARENT`."""
        self.layout.make_data_folders(container)
        mounts = [
            *data_mounts(self.layout, container),
            *image_volumes(self.engine, container, [path]),
        ]
        wanted = posixpath.normpath(path)
        for mount in mounts:
            is_users_cache = mount["Type"] == "bind" and mount["Target"] == CACHE_DIR
            if posixpath.normpath(mount["Target"]) == wanted and not is_users_cache:
                return {**mount, "Target": f"{_PARENT}/{posixpath.basename(wanted)}"}
        raise Invalid(f"{path} is not one of {container.name}'s folders.")

    @asynccontextmanager
    async def _shell_with(
        self, container: ContainerRef, mount: dict[str, Any]
    ) -> AsyncIterator[Shell]:
        job_id = container.target.job_id
        with TemporaryDirectory(dir=self.layout.job(job_id), ignore_cleanup_errors=True) as name:
            (control := Path(name)).chmod(0o755)
            write_file(control / "env", b"", 0o644)
            mounts = [mount, bind(control, CONTROL_DIR, read_only=True)]
            async with self.helper.waiting(mounts, job_id) as helper:
                yield Shell(
                    lambda argv: PipedProcess.start(self.engine, helper, control, argv, True)
                )
