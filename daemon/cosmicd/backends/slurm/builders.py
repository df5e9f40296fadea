"""Containers on the login node, which wait in no queue and usually have the network."""

import asyncio
import os
import shutil
import tarfile
import tempfile
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from cosmic.protocol.errors import Conflict
from cosmicd import aio
from cosmicd.backends.cluster.disks import Builder, NoBuilder
from cosmicd.backends.control_files import USER_BASE
from cosmicd.backends.host.layout import Layout, make_folder
from cosmicd.backends.interface.launch import Launch
from cosmicd.backends.shell import ScriptFailed, Shell
from cosmicd.backends.slurm import files
from cosmicd.backends.slurm.attempts import write_shims
from cosmicd.backends.slurm.images import Images, with_setup
from cosmicd.backends.slurm.processes import LocalProcess, start_here
from cosmicd.backends.slurm.script import SQUASHED, mount_option, overlay_options
from cosmicd.guest.paths import CACHE_DIR, CONTROL_DIR, WORKSPACE
from cosmicd.guest.scripts import script_text
from cosmicd.model.config.backend_options import SlurmOptions, SubmitOptions
from cosmicd.model.job import Mount

_ENTER, _SQUASH = script_text("slurm/builder.sh"), script_text("slurm/squash.sh")
_COPY_FAKEROOT, _PACK = script_text("slurm/copy_fakeroot.sh"), script_text("rootfs/pack_layer.sh")
_FOLDERS = {"tmp": "/tmp", "pip": USER_BASE, "workspace": WORKSPACE, "control": CONTROL_DIR}
# What a login shell or a set-up line prints must not get into an archive.
_CHATTER_TO_STDERR = 'exec "$@" 3>&1 >&2'
_WITH_SHIMS = f'PATH={CONTROL_DIR}/shims:$PATH; exec "$@"'


class Builders:
    """Opens builder containers, and compresses layers, on the login node."""

    def __init__(
        self,
        layout: Layout,
        images: Images,
        site: SlurmOptions,
        pools: Mapping[str, SubmitOptions],
    ) -> None:
        self._layout = layout
        self._images = images
        self._site = site
        self._pools = pools

    def setup_for(self, launch: Launch) -> Sequence[str]:
        """Return daemon.toml's set-up lines for the launch's pool."""
        return self._site.under(self._pools.get(launch.pool or "", SubmitOptions())).setup

    def _here(self, launch: Launch) -> Shell:
        """Return a shell on the login node, which runs bash scripts after the set-up lines."""
        setup = self.setup_for(launch)
        return Shell(lambda argv: start_here(with_setup(setup, argv[2], *argv[4:])))

    @asynccontextmanager
    async def _scratch(self) -> AsyncIterator[Path]:
        try:
            scratch = Path(tempfile.mkdtemp(prefix="cosmicac.", dir=self._site.tmpdir))
        except OSError as error:
            raise NoBuilder(f"The login node lacks tmpdir: {error}.") from error
        try:
            yield scratch
        finally:
            await aio.even_if_cancelled(files.remove(scratch))

    @asynccontextmanager
    async def open(self, launch: Launch, kept: Path | None = None) -> AsyncIterator[Builder]:
        """Open a builder with the launch's image and layers, under fakeroot if that works.

        `kept` is a job's overlay, to be mounted read-only on top of the layers.
        """
        async with self._scratch() as scratch:
            for name in (*_FOLDERS, "overlay"):
                (scratch / name).mkdir()
            make_folder(cache := self._layout.cache(launch.owner), 0o777)
            mounts = [Mount(str(scratch / name), target) for name, target in _FOLDERS.items()]
            mounts += [Mount(str(scratch / "tmp"), "/var/tmp"), Mount(str(cache), CACHE_DIR)]
            by_target = {mount.target: mount for mount in (*mounts, *launch.mounts)}
            common = [*overlay_options(launch), *map(mount_option, by_target.values())]
            top = f"--overlay={kept}:ro" if kept else f"--overlay={scratch / 'overlay'}"
            option_sets = [[*common, "--fakeroot", top]] if self._site.fakeroot or kept else []
            for options in option_sets if kept else [*option_sets, common]:
                shell = self._shell(launch, scratch, options)
                try:
                    await shell.run("start a container on the login node", ":")
                    break
                except ScriptFailed as error:
                    refusal = error
            else:
                raise NoBuilder(str(refusal))
            if (is_root := options is not common) and not kept:
                write_shims(shims := scratch / "control/shims")
                script = f'({_COPY_FAKEROOT}) || rm -r "$1"'
                await self._here(launch).run("copy fakeroot", script, str(shims))
            image_id = await asyncio.to_thread(self._images.id_of, launch.environment.image)
            yield Builder(shell, image_id, is_root)

    def _shell(self, launch: Launch, scratch: Path, options: Sequence[str]) -> Shell:
        async def start(argv: list[str]) -> LocalProcess:
            inside = ["/bin/sh", "-c", _WITH_SHIMS, "cosmicac", *argv]
            entering = with_setup(setup, _ENTER, scratch, *options, image, *inside)
            return await start_here(["/bin/sh", "-c", _CHATTER_TO_STDERR, "cosmicac", *entering])

        setup, image = self.setup_for(launch), self._images.file_for(launch.environment.image)
        return Shell(start)

    async def squash(self, launch: Launch, layer: Path) -> None:
        """Turn a layer's tar and lists into one file that Apptainer mounts as an overlay."""
        async with self._scratch() as scratch:
            (root := scratch / "root").mkdir()
            here, tar = self._here(launch), layer / "files.tar"
            try:
                if linked := await asyncio.to_thread(linked_below, tar):
                    await self._copy_out(launch, linked, below := scratch / "below.tar")
                    await here.run("unpack a layer", _SQUASH, "unpack", str(root), str(below))
                await here.run("unpack a layer", _SQUASH, "unpack", str(root), str(tar))
                removed = await asyncio.to_thread(_whiteouts, root, layer / "removed")
                (scratch / "whiteouts").write_bytes(removed)
                await here.run(
                    "compress a layer", _SQUASH, "pack", str(root), str(layer / SQUASHED)
                )
            except ScriptFailed as error:
                raise Conflict(f"{error} It needs room in tmpdir, and mksquashfs.") from error
        for name in ("files.tar", "removed", "retyped"):
            (layer / name).unlink()

    async def _copy_out(self, launch: Launch, paths: Iterable[str], tar: Path) -> None:
        """Write these paths of the launch's environment to the file `tar`."""
        names = b"".join(os.fsencode(path) + b"\0" for path in paths)
        async with self.open(launch) as builder:
            await builder.shell(_PACK, names, tar, shutil.disk_usage(tar.parent).free // 2)


def linked_below(tar: Path) -> set[str]:
    """Return the targets of the layer's hard links that are not in the layer itself.

    An overlay cannot link to a file in a lower layer, so these must be copied into it.
    """
    with tarfile.open(tar, "r:") as opened:
        names = {os.path.normpath(member.name) for member in opened}
        linked = {os.path.normpath(member.linkname) for member in opened if member.islnk()}
    return {f"./{path}" for path in linked - names}


def _whiteouts(root: Path, removed: Path) -> bytes:
    """Return mksquashfs's definitions of the whiteout devices that hide the removed paths.

    Their parent folders are created under `root`.
    """
    lines = []
    for path in removed.read_bytes().split(b"\0")[:-1]:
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
