"""Templates and requirements, installed once in a builder and kept as a layer."""

import io
import secrets
import tarfile
from collections.abc import Iterator
from contextlib import aclosing
from dataclasses import replace
from pathlib import Path

from cosmic.protocol.states import Reason
from cosmic.transfer import archive
from cosmicd import aio
from cosmicd.backends.cluster import captures
from cosmicd.backends.cluster.disks import Builder, Disks, NoBuilder
from cosmicd.backends.cluster.stacks import BUILT, Stacks
from cosmicd.backends.control_files import USER_BASE
from cosmicd.backends.interface.launch import Allocation, Launch, LaunchFailed
from cosmicd.backends.rootfs import layers
from cosmicd.backends.rootfs.build_log import BuildLog
from cosmicd.backends.rootfs.setups import RECIPE_DIR, RUN_SETUP, Setup
from cosmicd.backends.rootfs.stack import Stack, digest_of
from cosmicd.backends.shell import ScriptFailed, chunks_of
from cosmicd.guest.paths import WORKSPACE
from cosmicd.guest.scripts import script_text

_INSTALL_FOR_USER = script_text("build/install_for_user.sh")
_EXIT_IN_VENV = 75
_NEEDS_ROOT = (
    "It is installed as root, with GNU's tar and findutils, which this image or site does not "
    "allow. Give an image that has it already, or list plain packages in `requirements`."
)


class Builds:
    """Builds template and requirement layers, and caches each by its base and its setup."""

    def __init__(self, stacks: Stacks, disks: Disks) -> None:
        self._stacks = stacks
        self._disks = disks
        self._locks = aio.Locks()

    async def built(self, launch: Launch, base: Stack, setup: Setup, log: BuildLog) -> Stack:
        """Return `base` with `setup` installed on it, and build that only if it is not cached.

        The caller must be inside `Stacks.working`.
        """
        # A template is shared by all jobs, so the first job's limits must not apply to its build.
        allocation = launch.allocation if setup.is_per_user else Allocation()
        launch = replace(launch, mounts=tuple(setup.mounts), allocation=allocation, inputs=())
        if not (base.image_id or base.all_layers):
            plain = self._stacks.applied_to(launch, base)
            base = replace(base, image_id=await self._disks.identify(plain, log.say))
        key = digest_of(base.digest, sorted(setup.files.items()), setup.key)[:16]
        # The lock is per owner, because another user's build may never end.
        async with self._locks[key, launch.owner]:
            if not (stack := self._stacks.get(BUILT, key)):
                log.say("")
                stack = await self._build(self._stacks.applied_to(launch, base), base, setup, log)
                await self._stacks.put(stack, BUILT, key)
        return stack

    async def _build(self, launch: Launch, base: Stack, setup: Setup, log: BuildLog) -> Stack:
        async with self._disks.builder(launch, log.say) as builder:
            shell, scratch = builder.shell, self._stacks.new_layer()
            base = replace(base, image_id=base.image_id or builder.image_id)
            recipe = aio.iterate_in_thread(archive.in_blocks(_recipe_tar(launch, setup)))
            await shell.run("unpack the build's files", "tar -xof - -C /", stdin=recipe)
            before = await layers.list_files(shell, scratch / "before")
            # Packages in pip's user folder would hide those installed on the root disk.
            if not (builder.is_root and before and before.takes_layers) or (
                base.pip and setup.is_plain_list
            ):
                if not setup.is_plain_list:
                    raise LaunchFailed(Reason.IMAGE_BUILD, f"{log.title} failed. {_NEEDS_ROOT}")
                return replace(base, pip=await self._install_for_user(launch, builder, log))
            await layers.wait_for_next_ctime(before)
            await _run(builder, RUN_SETUP, log)
            log.say("saving it")
            if not (after := await layers.list_files(shell, scratch / "now")):
                raise log.failure(None)
            folder = await captures.packed(
                self._stacks, shell, await captures.changes_since(before, after)
            )
        await self._disks.finish_layer(launch, folder)
        layer = await self._stacks.keep(folder, secrets.token_hex(16))
        return replace(base, layers=(*base.layers, layer))

    async def _install_for_user(
        self, launch: Launch, builder: Builder, log: BuildLog
    ) -> Path | None:
        """Install into pip's user folder, which needs no root, and return that layer."""
        await unpack_pip_layer(launch, builder)
        await _run(builder, f". {RECIPE_DIR}/env\n{_INSTALL_FOR_USER}", log)
        log.say("saving it")
        return await captures.pip_layer(self._stacks, builder.shell, launch.owner)


async def unpack_pip_layer(launch: Launch, builder: Builder) -> None:
    """Unpack the launch's pip layer, if it has one, into the builder's pip user folder."""
    if folder := launch.environment.pip_layer:
        script, tar = f"tar -xof - -C {USER_BASE}", chunks_of(folder / "files.tar")
        await builder.shell.run("unpack pip's installs", script, stdin=tar)


async def _run(builder: Builder, script: str, log: BuildLog) -> None:
    """Run a script in the builder, and copy its output to the build log."""
    try:
        async with aclosing(builder.shell.stream("build", f"exec 2>&1\n{script}")) as output:
            async for chunk in output:
                await log.add(chunk)
    except ScriptFailed as failure:
        if failure.exit_code == _EXIT_IN_VENV and script != RUN_SETUP:
            raise NoBuilder("Its Python is a virtual environment's.") from failure
        raise log.failure(failure.exit_code) from failure


def _recipe_tar(launch: Launch, setup: Setup) -> Iterator[bytes]:
    """Yield a tar of the setup's files, and of the user's recipe files if it needs them."""
    for name, content in setup.files_and_variables.items():
        member = tarfile.TarInfo(f"{RECIPE_DIR[1:]}/{name}")
        member.size = len(content)
        yield archive.header(member)
        yield from archive.content(io.BytesIO(content), member.size, name)
    for member, data in launch.environment.recipe_files() if setup.has_own_files else ():
        member.name = f"{WORKSPACE[1:]}/{member.name}"
        yield archive.header(member)
        if data:
            yield from archive.content(data, member.size, member.name)
    yield archive.END
