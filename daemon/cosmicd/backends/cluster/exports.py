"""A cluster's jobs out and in. A disk leaves whole, and arrives as a layer over an image here."""

import asyncio
import json
import os
import re
import secrets
import shutil
import tarfile
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from cosmic.protocol.errors import Conflict, Incompatible, Invalid
from cosmic.transfer import archive
from cosmicd import aio
from cosmicd.backends.cluster.builds import unpack_pip_layer
from cosmicd.backends.cluster.disks import Builder, Disks
from cosmicd.backends.cluster.environments import ClusterEnvironments
from cosmicd.backends.cluster.stacks import GIVEN, IMPORTED, TEMPLATES, Stack, Stacks
from cosmicd.backends.control_files import USER_BASE
from cosmicd.backends.host import durability
from cosmicd.backends.host.layout import make_folder
from cosmicd.backends.interface.exports import ExportedDisk, Exports, FillLayer
from cosmicd.backends.interface.launch import (
    ContainerRef,
    Environment,
    Launch,
    LaunchFailed,
    quietly,
)
from cosmicd.guest.paths import CHECKPOINT_DIR, OUTPUT_DIR, WORKSPACE
from cosmicd.guest.scripts import script_text
from cosmicd.model.exported import DiskConfig
from cosmicd.model.observation import Target

_WHOLE_DISK = script_text("rootfs/whole_disk.sh")
_DESCRIBE = 'printf "%s\\0" "$(uname -m)" "$(id -u):$(id -g)"; cat /proc/$$/environ'
_NOT_THE_IMAGES = re.compile(
    r"(?:(?:APPTAINER|SINGULARITY|KUBERNETES|COSMIC)_\w+|HOME|HOSTNAME|PWD|OLDPWD|SHLVL|_|PS1|TERM"
    r"|PROMPT_COMMAND|NVIDIA_VISIBLE_DEVICES|USER_PATH|PYTHONUSERBASE(?==/cosmic/))=|\w*=$"
)
_VARIABLE = re.compile(r"[A-Za-z_]\w*=", re.ASCII)
_APPTAINERS_PATHS = re.compile(r":?/\.singularity\.d/libs|/\.cosmic/shims:")
_PIP_PREFIX = f".{USER_BASE}/"


def _variables(texts: list[str]) -> list[str]:
    cleaned = (_APPTAINERS_PATHS.sub("", each) for each in texts)
    return [e for e in cleaned if _VARIABLE.match(e) and not _NOT_THE_IMAGES.match(e)]


@dataclass(frozen=True)
class ClusterExports(Exports):
    """An image's id here is JSON: its owner, and a stack's name or else an image's name and id."""

    environments: ClusterEnvironments
    stacks: Stacks
    disks: Disks
    takes_whole_disks = False

    async def check_is_whole(self, container: ContainerRef) -> None:
        if container.stays_up and container.target.shard:
            raise Conflict(
                f"On a cluster only one disk of a job is exported, and {container.name} has one "
                "for each shard. `cosmicac jobs save` keeps the first, and `jobs cp` fetches files."
            )

    @asynccontextmanager
    async def disk_of(self, launch: Launch) -> AsyncIterator[ExportedDisk | None]:
        asked, job_id = launch.environment, launch.target.job_id
        has_own = launch.stays_up and await asyncio.to_thread(self.disks.has_run, job_id)
        is_named = not (asked.has_snapshot or asked.saved_template or asked.recipe)
        given = self.stacks.get(GIVEN, job_id)
        is_named = is_named and not self.stacks.get(IMPORTED, job_id)
        if launch.target.shard or not (has_own or (given and not is_named)):
            yield None
            return
        async with self.stacks.working():
            stack = await self.environments.capture(launch, quietly) if has_own else given
            assert stack
            is_snapshot = not (has_own or (launch.stays_up and launch.target.attempt))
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
        launch = self._bare(launch.owner, stack)
        async with self.disks.builder(launch, quietly) as builder:
            architecture, user, env = await _described(builder)
            named = dict(each.split("=", 1) for each in (*env, *stack.variables))
            if stack.pip:
                path = f"{USER_BASE}/bin:{named.get('PATH', os.defpath)}"
                named |= {"PYTHONUSERBASE": USER_BASE, "PATH": path}
            config = DiskConfig(
                is_snapshot=is_snapshot,
                architecture=architecture,
                user=user,
                volumes=[],
                env=[f"{name}={value}" for name, value in named.items()],
            )
            yield ExportedDisk(config, _whole_disk(launch, builder))

    def _bare(self, owner: str, stack: Stack) -> Launch:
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
            name = template.recipe((), ())[0]
        if name == "dockerfile":
            return None
        try:
            async with self.disks.builder(self._bare(owner, Stack(name)), quietly) as builder:
                architecture = (await _described(builder))[0]
                return json.dumps([owner, name, builder.image_id, architecture])
        except LaunchFailed:
            return None

    def _stack_of(self, image: str) -> tuple[str, Stack | None, str | None]:
        """With its owner, and its architecture if that was seen."""
        match json.loads(image) if image.startswith("[") else None:
            case [owner, [*name]]:
                return owner, self.stacks.get(*name), None
            case [owner, name, image_id, architecture]:
                return owner, Stack(name, image_id), architecture
        return "", None, None

    async def takes_changes(self, image: str) -> bool:
        return self._stack_of(image)[1] is not None

    async def files_of(self, image: str) -> AsyncGenerator[bytes, None]:
        owner, stack, _ = self._stack_of(image)
        if not stack:
            raise Incompatible("The image that the changes were for has been removed.")
        launch = self._bare(owner, replace(stack, pip=None))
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

    async def put_disk_on(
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

    async def add_layer(self, container: ContainerRef, fill: FillLayer) -> None:
        async with self.stacks.working():
            below = self.stacks.get(GIVEN, job_id := container.target.job_id)
            assert below
            await self.stacks.put(await self._with_layer(container, below, fill), GIVEN, job_id)

    async def _with_layer(self, container: ContainerRef, below: Stack, fill: FillLayer) -> Stack:
        folder, for_pip = self.stacks.new_layer(), self.stacks.new_layer()
        await fill(folder)
        for name in ("removed", "retyped"):
            (folder / name).touch()
        try:
            has_own, has_pips = await asyncio.to_thread(_part_from_pips, folder, for_pip)
        except (tarfile.TarError, FileNotFoundError) as error:
            raise Invalid(f"The job's disk is not a whole archive: {error}") from error
        if has_pips:
            below = replace(below, pip=await self.stacks.keep(for_pip, secrets.token_hex(16)))
        if not has_own:
            return below
        await self.disks.finish_layer(self._bare(container.owner, below), folder)
        layer_id = await self.stacks.keep(folder, secrets.token_hex(16))
        return replace(below, layers=(*below.layers, layer_id))

    def folder_of(self, container: ContainerRef, path: str) -> AsyncGenerator[bytes, None]:
        return self.disks.read_folder(container, path)

    async def put_folder(
        self, container: ContainerRef, path: str, tar: AsyncIterator[bytes]
    ) -> None:
        assert path in (WORKSPACE, OUTPUT_DIR, CHECKPOINT_DIR)
        reader = archive.ChunkReader(aio.iterate_from_thread(tar))
        folder = self.disks.folder_to_fill(container, path)
        await asyncio.to_thread(_unpack_as, reader, folder, os.path.basename(path))

    async def put_log(self, container: ContainerRef, ran: bool, log: AsyncIterator[bytes]) -> None:
        file = self.environments.storage.log(container.target).path
        make_folder(file.parent, 0o755)
        with file.open("wb") as opened:
            async for chunk in log:
                await asyncio.to_thread(opened.write, chunk)
        await asyncio.to_thread(durability.flush, file)

    async def flush(self) -> None:
        """Each part was flushed as it came."""


async def _described(builder: Builder) -> tuple[str, str, list[str]]:
    """Its architecture, its user and its image's variables."""
    said = await builder.shell.ask("read the image's variables", _DESCRIBE)
    architecture, user, *env = f"{said.decode(errors='replace')}\0".split("\0")
    return architecture, "0" if builder.is_root else user, _variables(env)


async def _whole_disk(launch: Launch, builder: Builder) -> AsyncGenerator[bytes, None]:
    await unpack_pip_layer(launch, builder)
    async with aclosing(builder.shell.stream("read the job's disk", _WHOLE_DISK)) as chunks:
        async for chunk in chunks:
            yield chunk


def _part_from_pips(folder: Path, for_pip: Path) -> tuple[bool, bool]:
    """Move pip's own folder out of a layer. Returns whether each now has anything to it."""
    whole, rest = folder / "files.tar", folder / "rest.tar"
    has_own = any((folder / name).stat().st_size for name in ("removed", "retyped"))
    with tarfile.open(whole, "r:") as source:
        has_own |= any(not (e.isdir() or e.name.startswith(_PIP_PREFIX)) for e in source)
        if not any(each.name.startswith(_PIP_PREFIX) for each in source):
            return has_own, False
        with tarfile.open(rest, "w") as own, tarfile.open(for_pip / "files.tar", "w") as pips:
            for member in source:
                data, into = source.extractfile(member) if member.isreg() else None, own
                if member.name.startswith(_PIP_PREFIX):
                    member.name, into = member.name.removeprefix(_PIP_PREFIX), pips
                    member.linkname = member.linkname.removeprefix(_PIP_PREFIX)
                    member.pax_headers = {}
                into.addfile(member, data)
    rest.replace(whole)
    return has_own, True


def _unpack_as(reader: archive.ChunkReader, folder: Path, top: str) -> None:
    make_folder(folder, 0o777)
    # It is inside the folder, so that what a failure leaves is removed with the job.
    (arriving := folder / secrets.token_hex(8)).mkdir()
    archive.unpack(archive.members(reader), arriving, open_to_all=True)
    reader.read_to_end()
    if (arriving / top).is_dir() and not (arriving / top).is_symlink():
        for each in (arriving / top).iterdir():
            each.rename(folder / each.name)
    shutil.rmtree(arriving)
    durability.flush(folder)
