"""Exporting and importing the root disks of a cluster's jobs.

A disk is exported whole. It is imported as a layer over an image that this cluster has.
"""

import asyncio
import json
import os
import re
import secrets
import tarfile
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from cosmic.protocol.errors import Conflict, Incompatible, Invalid
from cosmicd.backends.cluster import captures, imported_layers
from cosmicd.backends.cluster.builds import unpack_pip_layer
from cosmicd.backends.cluster.disks import Builder, Disks, NoBuilder
from cosmicd.backends.cluster.environments import ClusterEnvironments
from cosmicd.backends.cluster.stacks import GIVEN, IMPORTED, TEMPLATES, Stacks
from cosmicd.backends.control_files import USER_BASE
from cosmicd.backends.interface.exports import ExportedDisk, Exports, FillLayer
from cosmicd.backends.interface.launch import (
    ContainerRef,
    Environment,
    Launch,
    LaunchFailed,
    quietly,
)
from cosmicd.backends.rootfs import layers
from cosmicd.backends.rootfs.stack import Stack
from cosmicd.backends.shell import ScriptFailed
from cosmicd.guest.scripts import script_text
from cosmicd.model.exported import DiskConfig
from cosmicd.model.observation import Target

_WHOLE_DISK = script_text("rootfs/whole_disk.sh")
# Under Apptainer the user is the cluster's account, and says nothing of the image.
_DESCRIBE = """
user=$(id -u):$(id -g); [ ! "$APPTAINER_CONTAINER" ] || user=0
printf "%s\\0" "$(uname -m)" "$user"; cat /proc/$$/environ
"""
_RUNTIME_VARIABLE = re.compile(
    r"(?:(?:APPTAINER|SINGULARITY|KUBERNETES|COSMIC(?!_IMAGE_))_\w+|HOME|HOSTNAME|PWD|OLDPWD|SHLVL|_"
    r"|PS1|TERM|PROMPT_COMMAND|NVIDIA_VISIBLE_DEVICES|USER_PATH|PYTHONUSERBASE(?==/cosmic/))="
    r"|\w*=$|LANG=C$"
)
_VARIABLE = re.compile(r"[A-Za-z_]\w*=", re.ASCII)
_APPTAINERS_PATHS = re.compile(r":?/\.singularity\.d/libs|/\.cosmic/shims:")
_SCRUB = script_text("rootfs/scrub.sh")
_MOST_LAYERS_TO_BUILD_ON = 8
"""Each copy of an environment adds layers to the last one's, and a job has to mount them all."""


def _variables(texts: list[str]) -> list[str]:
    """Return the NAME=VALUE entries that belong to the image, without a runtime's additions."""
    cleaned = (_APPTAINERS_PATHS.sub("", text) for text in texts)
    return [
        entry for entry in cleaned if _VARIABLE.match(entry) and not _RUNTIME_VARIABLE.match(entry)
    ]


@dataclass(frozen=True)
class ClusterExports(Exports):
    """Exports and imports on a cluster.

    An image id here is a JSON list: either [owner, stack name], or [owner, image name, image id,
    architecture].
    """

    environments: ClusterEnvironments
    stacks: Stacks
    disks: Disks
    takes_whole_disks = False

    @asynccontextmanager
    async def disk_of(self, launch: Launch) -> AsyncIterator[ExportedDisk | None]:
        if launch.stays_up and len(launch.peers) > 1:
            raise Conflict(
                f"On a cluster only one disk of a job is exported, and {launch.name} has one "
                "for each shard. `cosmicac jobs save` keeps the first, and `jobs cp` fetches files."
            )
        environment, job_id = launch.environment, launch.target.job_id
        has_own_disk = launch.stays_up and await asyncio.to_thread(self.disks.has_run, job_id)
        is_named = not (
            environment.has_snapshot or environment.saved_template or environment.recipe
        )
        initial = self.stacks.get(GIVEN, job_id)
        is_named = is_named and not self.stacks.get(IMPORTED, job_id)
        if launch.target.shard or not (has_own_disk or (initial and not is_named)):
            yield None
            return
        async with self.stacks.working():
            stack = await self.environments.capture(launch, quietly) if has_own_disk else initial
            assert stack
            is_snapshot = not (has_own_disk or (launch.stays_up and launch.target.attempt))
            async with self._exported(launch, stack, is_snapshot) as disk:
                yield disk

    @asynccontextmanager
    async def environment_of(self, source: Launch, scratch_id: str) -> AsyncIterator[ExportedDisk]:
        async with self.stacks.working():
            stack = await self.environments.capture(source, quietly)
            async with self._exported(source, stack, is_snapshot=True) as disk:
                yield replace(disk, base=stack.digest)

    @asynccontextmanager
    async def _exported(
        self, launch: Launch, stack: Stack, is_snapshot: bool
    ) -> AsyncIterator[ExportedDisk]:
        launch = self._bare_launch(launch.owner, stack)
        async with self.disks.builder(launch, quietly) as builder:
            architecture, user, env = await _describe(builder)
            variables = dict(entry.split("=", 1) for entry in (*env, *stack.variables))
            if stack.pip:
                path = f"{USER_BASE}/bin:{variables.get('PATH', os.defpath)}"
                variables |= {"PYTHONUSERBASE": USER_BASE, "PATH": path}
            config = DiskConfig(
                is_snapshot=is_snapshot,
                architecture=architecture,
                user=user,
                volumes=[],
                env=[f"{name}={value}" for name, value in variables.items()],
            )
            yield ExportedDisk(config, _whole_disk(launch, builder))

    def _bare_launch(self, owner: str, stack: Stack) -> Launch:
        """Return a placeholder launch of `stack`, with no mounts, for opening a builder."""
        launch = Launch(
            target=Target("export", 1),
            name="export",
            workspace_id="export",
            stays_up=False,
            owner=owner,
            environment=Environment(
                stack.image, registries=self.environments.site.registries(owner)
            ),
        )
        return self.stacks.applied_to(launch, stack)

    async def image_of(self, container: ContainerRef) -> str | None:
        name = IMPORTED, container.target.job_id
        return json.dumps([container.owner, name]) if self.stacks.get(*name) else None

    async def image_named(self, owner: str, name: str) -> str | None:
        if self.stacks.get(TEMPLATES, owner, name):
            return json.dumps([owner, [TEMPLATES, owner, name]])
        if template := self.environments.site.templates.get(name):
            name = template.recipe((), ())[0][0]
        if name == "dockerfile":
            return None
        try:
            async with self.disks.builder(
                self._bare_launch(owner, Stack(name)), quietly
            ) as builder:
                architecture = (await _describe(builder))[0]
                return json.dumps([owner, name, builder.image_id, architecture])
        except LaunchFailed:
            return None

    def _stack_of(self, image: str) -> tuple[str, Stack | None, str | None]:
        """Decode an image id into its owner, its stack and, if known, its architecture."""
        match json.loads(image) if image.startswith("[") else None:
            case [owner, [*name]]:
                return owner, self.stacks.get(*name), None
            case [owner, name, image_id, architecture]:
                return owner, Stack(name, image_id), architecture
        return "", None, None

    async def read_basis(self, image: str) -> AsyncGenerator[bytes, None]:
        owner, stack, _ = self._stack_of(image)
        if not stack:
            raise Incompatible("The image that the changes were for has been removed.")
        if len(stack.layers) > _MOST_LAYERS_TO_BUILD_ON:
            raise Incompatible("No layer can be added to the image.")
        launch = self._bare_launch(owner, replace(stack, pip=None))
        async with (
            self.stacks.working(),
            self.disks.builder(launch, quietly) as builder,
            aclosing(_whole_disk(launch, builder)) as chunks,
        ):
            async for chunk in chunks:
                yield chunk

    async def put_disk(
        self, container: ContainerRef, config: DiskConfig, root: AsyncIterator[bytes]
    ) -> None:
        raise Invalid(
            "On a cluster a job's disk lies over an image, and neither the job's own nor "
            "default_image can be had here. Run `cosmicac doctor`, and check default_image."
        )

    async def import_disk_delta(
        self, container: ContainerRef, config: DiskConfig, basis: str, changes: FillLayer | None
    ) -> None:
        if container.target.shard or config.volumes:
            what = "a disk for each shard" if container.target.shard else "volumes of its image's"
            raise Invalid(f"The job has {what}, which only Docker can import.")
        async with self.stacks.working():
            _, stack, architecture = self._stack_of(basis)
            if not stack:
                raise Incompatible("The image that the changes were for has been removed.")
            if architecture not in (None, config.architecture):
                raise Invalid(
                    f"The job's disk is for {config.architecture!r}, and this cluster is "
                    f"{architecture}. Import it on a machine like the one that it came from."
                )
            stack = replace(stack, variables=tuple(_variables(config.env)), has_requirements=True)
            if changes:
                stack = await self._with_layer(container, replace(stack, pip=None), changes)
            for kind in (IMPORTED, GIVEN):
                await self.stacks.put(stack, kind, container.target.job_id)

    def notice_for(self, config: DiskConfig) -> str | None:
        if config.user.partition(":")[0] in ("", "0", "root"):
            return None
        return f"Its image has the USER {config.user}, which a cluster does not take from a disk."

    async def add_layer(self, container: ContainerRef, fill: FillLayer) -> None:
        async with self.stacks.working():
            below = self.stacks.get(GIVEN, job_id := container.target.job_id)
            assert below
            await self.stacks.put(await self._with_layer(container, below, fill), GIVEN, job_id)

    async def _with_layer(self, container: ContainerRef, below: Stack, fill: FillLayer) -> Stack:
        """Return `below` plus the layer that `fill` writes, with pip's files as a pip layer."""
        folder, for_pip = self.stacks.new_layer(), self.stacks.new_layer()
        await fill(folder)
        for name in ("removed", "retyped"):
            (folder / name).touch()
        try:
            has_driver_stubs = await asyncio.to_thread(
                imported_layers.has_driver_stubs, folder / "files.tar"
            )
            has_root_files, has_pip_files = await asyncio.to_thread(
                imported_layers.rearrange, folder, for_pip
            )
        except (tarfile.TarError, FileNotFoundError) as error:
            raise Invalid(f"The job's disk is not a whole archive: {error}") from error
        if has_pip_files:
            below = replace(below, pip=await self.stacks.keep(for_pip, secrets.token_hex(16)))
        if not has_root_files:
            return below
        stack = await self._stacked(container.owner, below, folder)
        # A move deletes the original, so a disk that no job could start from must be refused now.
        try:
            async with self.disks.builder(
                self._bare_launch(container.owner, stack), quietly
            ) as builder:
                scrubbing = await self._scrub(builder) if has_driver_stubs else None
        except (ScriptFailed, NoBuilder) as error:
            raise Invalid(
                f"No container starts here from the job's disk over {stack.image}. Use an image "
                f"that runs as root and has GNU's tar, or push one that has it all. To bring only "
                "its files, use `cosmicac jobs cp` where it came from, or restore it on Docker."
                f"\n{error}"
            ) from error
        return await self._stacked(container.owner, stack, scrubbing) if scrubbing else stack

    async def _stacked(self, owner: str, below: Stack, folder: Path) -> Stack:
        """Return `below` plus the new layer in `folder`."""
        await self.disks.finish_layer(self._bare_launch(owner, below), folder)
        layer = await self.stacks.keep(folder, secrets.token_hex(16))
        return replace(below, layers=(*below.layers, layer))

    async def _scrub(self, builder: Builder) -> Path | None:
        """Remove what NVIDIA's toolkit left in a disk on Docker, and return that as a new layer."""
        shell, scratch = builder.shell, self.stacks.new_layer()
        before = await layers.list_files(shell, scratch / "before")
        if not (builder.is_root and before and before.takes_layers):
            return None
        await layers.wait_for_next_ctime(before)
        await shell.run("remove the old driver's traces", _SCRUB)
        after = await layers.list_files(shell, scratch / "after")
        changes = after and await captures.changes_since(before, after)
        return await captures.packed(self.stacks, shell, changes) if changes else None


async def _describe(builder: Builder) -> tuple[str, str, list[str]]:
    """Return the builder's architecture, its user and its image's variables."""
    output = await builder.shell.run("read the image's variables", _DESCRIBE)
    architecture, user, *env = f"{output.decode(errors='replace')}\0".split("\0")
    # Apptainer passes on the login node's proxies, which are of no use elsewhere.
    env = [entry for entry in env if not entry.partition("=")[0].lower().endswith("_proxy")]
    return architecture, "0" if builder.is_root else user, _variables(env)


async def _whole_disk(launch: Launch, builder: Builder) -> AsyncGenerator[bytes, None]:
    await unpack_pip_layer(launch, builder)
    async with aclosing(builder.shell.stream("read the job's disk", _WHOLE_DISK)) as chunks:
        async for chunk in chunks:
            yield chunk
