"""Containers on the login node, which wait in no queue and usually have the network."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from cosmicd import aio
from cosmicd.backends.cluster.disks import Builder, NoBuilder
from cosmicd.backends.control_files import USER_BASE
from cosmicd.backends.host.layout import Layout, make_folder
from cosmicd.backends.interface.launch import Launch
from cosmicd.backends.shell import ScriptFailed, Shell
from cosmicd.backends.slurm import files
from cosmicd.backends.slurm.access.processes import LocalProcess, start_here
from cosmicd.backends.slurm.attempts import write_shims
from cosmicd.backends.slurm.rootfs.images import Images, with_setup
from cosmicd.backends.slurm.script import mount_option, overlay_options
from cosmicd.guest.paths import CACHE_DIR, CONTROL_DIR, WORKSPACE
from cosmicd.guest.scripts import script_text
from cosmicd.model.config.backend_options import SlurmOptions, SubmitOptions
from cosmicd.model.spec import Mount

_ENTER, _COPY_FAKEROOT = script_text("slurm/builder.sh"), script_text("slurm/copy_fakeroot.sh")
_FOLDERS = {"tmp": "/tmp", "pip": USER_BASE, "workspace": WORKSPACE, "control": CONTROL_DIR}
# What a login shell or a set-up line prints must not get into an archive.
_CHATTER_TO_STDERR = 'exec "$@" 3>&1 >&2'
_WITH_SHIMS = f'PATH={CONTROL_DIR}/shims:$PATH; exec "$@"'


class Builders:
    """Opens builder containers on the login node."""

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

    def here(self, launch: Launch) -> Shell:
        """Return a shell on the login node, which runs bash scripts after the set-up lines."""
        setup = self.setup_for(launch)
        return Shell(lambda argv: start_here(with_setup(setup, argv[2], *argv[4:])))

    @asynccontextmanager
    async def scratch(self, is_large: bool = False) -> AsyncIterator[Path]:
        """Make a temporary folder on the login node. A large one is removed in the background."""
        try:
            scratch = Path(tempfile.mkdtemp(prefix="cosmicac.", dir=self._site.tmpdir))
        except OSError as error:
            raise NoBuilder(f"The login node lacks tmpdir: {error}.") from error
        try:
            yield scratch
        finally:
            if is_large:
                aio.spawn(files.remove(scratch))
            else:
                await aio.even_if_cancelled(files.remove(scratch))

    @asynccontextmanager
    async def open(self, launch: Launch, kept: Path | None = None) -> AsyncIterator[Builder]:
        """Open a builder with the launch's image and layers, under fakeroot if that works.

        `kept` is a job's overlay, to be mounted read-only on top of the layers.
        """
        async with self.scratch() as scratch:
            for name in (*_FOLDERS, "overlay"):
                (scratch / name).mkdir()
            # An exported disk gets this mode for its /tmp. The scratch folder keeps others out.
            (scratch / "tmp").chmod(0o1777)
            make_folder(cache := self._layout.cache(launch.owner), 0o777)
            mounts = [Mount(str(scratch / name), target) for name, target in _FOLDERS.items()]
            mounts += [Mount(str(scratch / "tmp"), "/var/tmp"), Mount(str(cache), CACHE_DIR)]
            by_target = {mount.target: mount for mount in (*mounts, *launch.mounts)}
            common = [*overlay_options(launch), *map(mount_option, by_target.values())]
            common += [f"--overlay={kept}:ro"] if kept else []
            # Unless the last overlay is writable, Apptainer mounts its own /etc/passwd.
            as_root = [*common, "--fakeroot", f"--overlay={scratch / 'overlay'}"]
            option_sets = [as_root] if self._site.fakeroot or kept else []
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
                await self.here(launch).run("copy fakeroot", script, str(shims))
            image_id = await asyncio.to_thread(self._images.id_of, launch.environment.image)
            yield Builder(shell, image_id, is_root)

    def _shell(self, launch: Launch, scratch: Path, options: Sequence[str]) -> Shell:
        async def start(argv: list[str]) -> LocalProcess:
            inside = ["/bin/sh", "-c", _WITH_SHIMS, "cosmicac", *argv]
            entering = with_setup(setup, _ENTER, scratch, *options, image, *inside)
            return await start_here(["/bin/sh", "-c", _CHATTER_TO_STDERR, "cosmicac", *entering])

        setup, image = self.setup_for(launch), self._images.file_for(launch.environment.image)
        return Shell(start)
