"""A job's folders and volumes as tars, for exports and backups.

This machine's GNU tar reads and writes them, as root in a helper container. The engines' own
archives would fill in holes and drop extended attributes, and Podman's would drop owners too.
"""

import math
import os
import posixpath
import shutil
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Sequence
from contextlib import aclosing, asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from docker.errors import APIError

from cosmic.protocol.errors import Conflict, Invalid
from cosmic.transfer.tree import Versions
from cosmicd import tar_streams
from cosmicd.backends.docker.access.process import PipedProcess
from cosmicd.backends.docker.containers.request import data_mounts, image_volumes
from cosmicd.backends.docker.engine.connection import Engine, bind, explain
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
# xargs exits with 123 if one of the files has gone.
_STAT = f"cd {_PARENT} && xargs -0r stat --printf '%s %Y %n\\0' -- || [ $? = 123 ]"
_STAT_ALL = f"(cd {_PARENT} && find . -mindepth 1 ! -type s -print0) | {{ {_STAT}; }}"


def _null_separated(names: Sequence[str]) -> bytes:
    return b"".join(os.fsencode(name) + b"\0" for name in names)


@contextmanager
def unpacking_errors() -> Iterator[None]:
    """Turn a failure of the engine or the disk into a `Conflict` that a user can read."""
    try:
        yield
    except APIError as error:
        raise Conflict(f"Docker could not unpack it: {explain(error)}") from error
    except OSError as error:
        raise Conflict(f"It could not be written: {error.strerror}.") from error


@dataclass(frozen=True)
class FolderTars:
    """Packs and unpacks one folder at a time. tar can reach nothing else."""

    engine: Engine
    layout: Layout
    helper: Helper

    def __post_init__(self) -> None:
        # A daemon that was killed has left its pipes behind.
        shutil.rmtree(self._pipes, ignore_errors=True)

    @property
    def _pipes(self) -> Path:
        """The folder of the pipes that lead to tar in each helper container."""
        return self.layout.root / "tar-pipes"

    def pack(self, container: ContainerRef, path: str) -> AsyncGenerator[bytes, None]:
        """Stream a tar of a job's folder, under its base name."""
        mount = self._mount_of(container, path)
        names = [posixpath.basename(mount["Target"])]
        return self._pack(mount, names, container.target.job_id, may_change=False)

    def pack_own(
        self, folder: Path, names: Sequence[str], may_change: bool = False
    ) -> AsyncGenerator[bytes, None]:
        """Stream a tar of `names` in a folder of the daemon's.

        With `may_change`, a file that shrinks or goes meanwhile is no error.
        """
        return self._pack(bind(folder, _PARENT), names, "", may_change)

    async def versions_in_own(self, folder: Path, names: Sequence[str] | None) -> Versions:
        """Return what `tree.versions` does, for every file that `pack_own` can read."""
        script = _STAT_ALL if names is None else _STAT
        async with self._shell_with(bind(folder, _PARENT, read_only=True), "") as shell:
            chunks = shell.stream("check the files", script, stdin=_null_separated(names or ()))
            printed = os.fsdecode(b"".join([chunk async for chunk in chunks]))
        lines = (line.split(" ", 2) for line in printed.split("\0")[:-1])
        return {name: (int(size), int(mtime)) for size, mtime, name in lines}

    async def _pack(
        self, mount: dict[str, Any], names: Sequence[str], job_id: str, may_change: bool
    ) -> AsyncGenerator[bytes, None]:
        options = "--create", "--blocking-factor=256", *local_tar.EXACT, "--null", "--files-from=-"
        listed = _null_separated(names)
        try:
            async with (
                self._shell_with(mount | {"ReadOnly": True}, job_id) as shell,
                aclosing(shell.stream("read the files", _TAR, *options, stdin=listed)) as chunks,
            ):
                async for chunk in chunks:
                    yield chunk
        except ScriptFailed as error:
            if may_change and not tar_streams.serious_errors(error.stderr, may_vanish=True):
                return
            # A running job's logs grow while they are read. A file that shrank would be torn.
            if error.exit_code != local_tar.CHANGED_WHILE_READ or "shrank" in error.stderr:
                raise

    async def unpack(self, container: ContainerRef, path: str, tar: AsyncIterator[bytes]) -> None:
        """Fill a new job's folder from a tar that has it under its base name."""
        await self._unpack(self._mount_of(container, path), tar, container.target.job_id)

    async def unpack_own(self, folder: Path, tar: AsyncIterator[bytes]) -> None:
        await self._unpack(bind(folder, _PARENT), tar, "")

    async def _unpack(self, mount: dict[str, Any], tar: AsyncIterator[bytes], job_id: str) -> None:
        options = ("--extract", "--warning=none", *local_tar.XATTRS)
        with unpacking_errors():
            async with self._shell_with(mount, job_id) as shell:
                await shell.run("unpack the files", _UNPACK, *options, stdin=tar, within_s=math.inf)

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
    async def _shell_with(self, mount: dict[str, Any], job_id: str) -> AsyncIterator[Shell]:
        self._pipes.mkdir(exist_ok=True)
        with TemporaryDirectory(dir=self._pipes, ignore_cleanup_errors=True) as name:
            (control := Path(name)).chmod(0o755)
            write_file(control / "env", b"", 0o644)
            mounts = [mount, bind(control, CONTROL_DIR, read_only=True)]
            async with self.helper.waiting(mounts, job_id) as helper:
                yield Shell(
                    lambda argv: PipedProcess.start(self.engine, helper, control, argv, True)
                )
