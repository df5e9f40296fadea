"""Making a layer into one compressed file, which Apptainer mounts as an overlay."""

import asyncio
import os
import shutil
import tarfile
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

from cosmic.protocol.errors import Conflict
from cosmicd import aio
from cosmicd.backends.host.layout import make_folder
from cosmicd.backends.interface.launch import Launch
from cosmicd.backends.rootfs import layers
from cosmicd.backends.rootfs.listings import Changes, File
from cosmicd.backends.shell import ScriptFailed
from cosmicd.backends.slurm.rootfs.builders import Builders
from cosmicd.backends.slurm.script import SQUASHED
from cosmicd.guest.scripts import script_text

_SQUASH, _PACK = script_text("slurm/squash.sh"), script_text("rootfs/pack_layer.sh")
_MOST_READERS = 4
_FILES_FOR_EACH_READER = 2000
_LARGE_BYTES = 64 << 20


class Squasher:
    """Compresses layers on the login node, where it unpacks them first."""

    def __init__(self, builders: Builders) -> None:
        self._builders = builders
        self._mounts_zstd: dict[tuple[str, ...], bool] = {}

    async def from_tar(self, launch: Launch, layer: Path) -> None:
        """Replace the tar and the lists in the folder `layer` with the compressed file."""
        size = (tar := layer / "files.tar").stat().st_size
        async with self._empty_root(size) as root:
            below = root.with_name("below.tar")
            if linked := await asyncio.to_thread(linked_below, tar):
                names = b"".join(os.fsencode(path) + b"\0" for path in linked)
                async with self._builders.open(launch) as builder:
                    await builder.shell(_PACK, names, below, shutil.disk_usage(root).free // 2)
                await self._run(launch, "unpack", root, below)
            await self._run(launch, "unpack", root, tar)
            removed = (layer / "removed").read_bytes().split(b"\0")[:-1]
            await self._compress(launch, root, removed, layer, await self._method_for(launch, size))
        for name in ("files.tar", "removed", "retyped"):
            (layer / name).unlink()

    async def from_disk(
        self,
        launch: Launch,
        shell: layers.RootShell,
        changes: Changes,
        layer: Path,
        once_read: Callable[[], Awaitable[None]],
    ) -> None:
        """Read the changed files of a job's disk, and compress them into the folder `layer`.

        `once_read` runs beside the compression, and can raise to call that off.
        """

        async def fetch(files: Sequence[File], folder: Path) -> None:
            await layers.write_tar(shell, files, tar := layer / f"{folder.name}.tar")
            await self._run(launch, "unpack", folder, tar)
            tar.unlink()

        async def compress() -> None:
            if len(parts) > 1:
                await self._run(launch, "merge", root, *folders)
            removed = [b"." + path for path in changes.removed]
            await self._compress(launch, root, removed, layer, await method)

        parts = _in_parts(changes.written)
        async with (
            self._empty_root(changes.space) as root,
            aio.running(self._method_for(launch, changes.space)) as (method,),
        ):
            folders = [root.with_name(str(n)) for n in range(len(parts))] if parts[1:] else [root]
            await aio.each(map(fetch, parts, folders))
            async with aio.running(once_read(), compress()) as tasks:
                for task in tasks:
                    await task

    @asynccontextmanager
    async def _empty_root(self, size: int = 0) -> AsyncIterator[Path]:
        async with self._builders.scratch(is_large=size > _LARGE_BYTES) as scratch:
            (scratch / "root").mkdir()
            yield scratch / "root"

    async def _run(self, launch: Launch, verb: str, *arguments: object) -> None:
        try:
            here = self._builders.here(launch)
            await here.run(f"{verb} a layer", _SQUASH, verb, *map(str, arguments))
        except ScriptFailed as error:
            raise Conflict(f"{error} It needs room in tmpdir, and mksquashfs.") from error

    async def _compress(
        self, launch: Launch, root: Path, removed: Sequence[bytes], layer: Path, method: str
    ) -> None:
        root.with_name("whiteouts").write_bytes(await asyncio.to_thread(_whiteouts, root, removed))
        await self._run(launch, "compress", root, layer / SQUASHED, method)

    async def _method_for(self, launch: Launch, size: int) -> str:
        """Return how to compress a layer. Every site can mount gzip, and most the quicker zstd."""
        if size <= _LARGE_BYTES:
            return "gzip"
        setup = tuple(self._builders.setup_for(launch))
        if setup not in self._mounts_zstd:
            self._mounts_zstd[setup] = await self._try_zstd(launch)
        return "zstd" if self._mounts_zstd[setup] else "gzip"

    async def _try_zstd(self, launch: Launch) -> bool:
        async with self._empty_root() as root:
            (root / "sample").write_bytes(sample := b"sample" * 10_000)
            root.with_name("whiteouts").touch()
            environment = replace(launch.environment, layers=(root.parent,))
            try:
                await self._run(launch, "compress", root, root.with_name(SQUASHED), "zstd")
                trial = replace(launch, environment=environment, mounts=())
                async with self._builders.open(trial) as builder:
                    return await builder.shell.run("read a layer", "cat /sample") == sample
            except Conflict:
                return False


def _in_parts(written: Sequence[File]) -> list[Sequence[File]]:
    """Divide files among readers. A read through FUSE mostly waits, so several at once are quicker.

    The folders are the last part, since their modes and times must outlast the merging.
    """
    files = [file for file in written if file.kind != b"d"]
    if (count := min(_MOST_READERS, len(files) // _FILES_FOR_EACH_READER)) < 2:
        return [written]
    parts = [files[len(files) * n // count : len(files) * (n + 1) // count] for n in range(count)]
    return [*parts, [file for file in written if file.kind == b"d"]]


def linked_below(tar: Path) -> set[str]:
    """Return the targets of the layer's hard links that are not in the layer itself.

    An overlay cannot link to a file in a lower layer, so these must be copied into it.
    """
    with tarfile.open(tar, "r:") as opened:
        names = {os.path.normpath(member.name) for member in opened}
        linked = {os.path.normpath(member.linkname) for member in opened if member.islnk()}
    return {f"./{path}" for path in linked - names}


def _whiteouts(root: Path, removed: Sequence[bytes]) -> bytes:
    """Return mksquashfs's definitions of the whiteout devices that hide the removed paths.

    Their parent folders are created under `root`.
    """
    lines = []
    for path in removed:
        parts, folder = os.fsdecode(path).split("/")[1:], root
        if b"\n" in path or not parts or {"", ".", ".."} & set(parts):
            continue
        for part in parts[:-1]:
            if not os.path.lexists(folder := folder / part):
                make_folder(folder, 0o755)
            elif folder.is_symlink() or not folder.is_dir():
                break
        else:
            if not os.path.lexists(folder / parts[-1]):
                name = path[2:].replace(b"\\", b"\\\\").replace(b'"', b'\\"')
                lines.append(b'"%s" c 0 0 0 0 0\n' % name)
    return b"".join(lines)
