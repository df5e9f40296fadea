"""Environments on Kubernetes. A job's own layers are those that keep_disk.sh has on its volume."""

import asyncio
import os
import re
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path

from cosmic.protocol.errors import Conflict
from cosmicd.backends.cluster import captures
from cosmicd.backends.cluster.disks import Builder, Disks
from cosmicd.backends.cluster.stacks import Stacks
from cosmicd.backends.interface.launch import Launch, Progress, image_has_changed
from cosmicd.backends.kubernetes import inventory, states
from cosmicd.backends.kubernetes.api.nodes import Nodes
from cosmicd.backends.kubernetes.api.pods import Pods
from cosmicd.backends.kubernetes.manifests.claims import layer_ids
from cosmicd.backends.kubernetes.manifests.installation import Installation
from cosmicd.backends.kubernetes.manifests.pod_parts import image_of
from cosmicd.backends.kubernetes.outcomes import Outcomes
from cosmicd.backends.kubernetes.rootfs import disks
from cosmicd.backends.kubernetes.rootfs.builders import Builders
from cosmicd.backends.kubernetes.rootfs.registry import Registry
from cosmicd.backends.kubernetes.storage.job_files import KubernetesStorage
from cosmicd.backends.rootfs.layers import DiskChanged
from cosmicd.backends.rootfs.listings import is_installed
from cosmicd.backends.rootfs.stack import Stack, digest_of
from cosmicd.backends.shell import ScriptFailed, Shell
from cosmicd.guest.paths import CONTROL_DIR
from cosmicd.guest.scripts import script_text
from cosmicd.model.node import Gpu

_OWN_LAYERS = script_text("kubernetes/own_layers.sh")
_UNSAVED = f"sh {CONTROL_DIR}/{disks.KEEPER} unsaved"
_LAYER = re.compile(rb"^(\d{1,12}) (\d{1,15}) (\d{1,12}) (relink|-)$", re.MULTILINE)
_FILE_THAT_CANNOT_BE_SAVED = re.compile(rb"^unsaved (/.*)$", re.MULTILINE)
_SCRATCH_FILE = re.compile(
    rb"^/(?:var/)?(?:tmp|run|cache|log)/|/\.cache/|/__pycache__/|/\.\w+_history$"
    # Each pod writes these anew as it starts.
    rb"|^/etc/(?:hosts|hostname|resolv\.conf|ld\.so\.cache|passwd|group|shadow)$"
)
_MAX_LAYERS = 110
_MAX_LIST_BYTES = 256 << 20
_NOT_SAVED = 3
# Kubernetes pulls an image with such a name anew for each pod.
_FLOATING_TAG = re.compile(r"[^@]*/[^/:@]+|[^/:@]+|[^@]*:latest")


def would_be_missed(path: bytes) -> bool:
    """Return whether a job could act differently if its snapshot lacked this changed file."""
    return is_installed(path) or not _SCRATCH_FILE.search(path)


@dataclass(frozen=True)
class KubernetesDisks(Disks):
    pods: Pods
    installation: Installation
    outcomes: Outcomes
    storage: KubernetesStorage
    stacks: Stacks
    builders: Builders
    registry: Registry
    nodes: Nodes
    _last_ids: dict[str, str | None] = field(default_factory=dict)
    """The id that each image's name last led to, so that a sweep's runs need one check."""

    async def cards_for(self, launch: Launch, progress: Progress) -> list[Gpu]:
        return inventory.cards_of(await self.nodes.now(), launch.allocation.gpu_filter)

    def builder(self, launch: Launch, progress: Progress) -> AbstractAsyncContextManager[Builder]:
        return self.builders.open(launch, progress)

    async def identify(self, launch: Launch, progress: Progress) -> str | None:
        if not _FLOATING_TAG.fullmatch(launch.environment.image):
            return None
        async with self.builder(launch, progress) as builder:
            return builder.image_id

    async def make_ready(self, launch: Launch, progress: Progress) -> str | None:
        await self._check_same_image(launch, progress)
        return await self.registry.push(launch, progress)

    async def _check_same_image(self, launch: Launch, progress: Progress) -> None:
        """Refuse a run that is fixed to an image which its name no longer leads to.

        A pod can ask for an image only by a registry's digest, and a run from Docker has none.
        """
        wanted = launch.environment
        is_by_name = wanted.image_id and image_of(wanted) == wanted.image and not layer_ids(launch)
        if not is_by_name or await asyncio.to_thread(self.has_run, launch.target.job_id):
            return
        if self._last_ids.get(wanted.image) != wanted.image_id:
            async with self.builder(launch, progress) as builder:
                self._last_ids[wanted.image] = builder.image_id
            if builder.image_id != wanted.image_id:
                raise image_has_changed(launch)

    def has_run(self, job_id: str) -> bool:
        # A pod that vanished has no start time, only a notice of what was lost with it.
        ran = (outcome.started_at or outcome.notice for outcome in self.outcomes.all_of(job_id))
        return self.storage.is_running(job_id) or any(ran)

    async def capture(self, source: Launch, began: Stack, progress: Progress) -> Stack:
        is_running = self.storage.is_running(source.target.job_id)
        if not (source.stays_up or is_running):
            return began
        stack = replace(began, image_id=began.image_id or await self._image_id(source))
        try:
            async with self.storage.shell_on(source) as shell:
                if source.stays_up:
                    job_layers = await self._own_layers(source, shell, is_running, progress)
                    stack = replace(stack, layers=(*stack.layers, *job_layers))
                pip = await captures.pip_layer(self.stacks, shell, source.owner)
        except ScriptFailed as error:
            if error.exit_code == _NOT_SAVED:
                message = f"The disk of {source.name} could not be saved on its volume."
                raise Conflict(
                    f"{message} If `df /cosmic` there shows it full, make room."
                ) from error
            # The job may have ended meanwhile, or have replaced a layer with a newer one.
            if is_running:
                raise DiskChanged from error
            raise
        return replace(stack, pip=pip or began.pip)

    async def _image_id(self, source: Launch) -> str | None:
        ended = await asyncio.to_thread(self.outcomes.all_of, source.target.job_id)
        pod = (await self.pods.now()).get(self.installation.pod_name(source.target))
        ids = (*(outcome.image_id for outcome in ended), states.image_id(pod) if pod else None)
        return next(filter(None, ids), None)

    async def _own_layers(
        self, source: Launch, shell: Shell, is_running: bool, progress: Progress
    ) -> list[Path]:
        """Fetch the layers on the job's volume that are not here yet. Return all of them."""
        listed = await shell.run("save the job's disk", _OWN_LAYERS)
        if path := next(filter(would_be_missed, _FILE_THAT_CANNOT_BE_SAVED.findall(listed)), None):
            raise Conflict(
                f"{source.name} has changed {path.decode(errors='replace')}, and its image "
                f"lacks the tools to copy that. {disks.USE_GNU_TOOLS}"
            )
        saved = {
            digest_of(source.target.job_id, *fields): fields
            for fields in _LAYER.findall(listed)[:_MAX_LAYERS]
        }
        new = {key: fields for key, fields in saved.items() if not self.stacks.layer(key).exists()}
        if new and is_running:
            changed = (await shell.run("list the job's files", _UNSAVED)).split(b"\0")
            paths = (entry.split(b" ", 3)[-1][1:] for entry in changed)
            if path := next(filter(is_installed, paths), None):
                raise DiskChanged(path)
        for layer_id, (number, size, _, relink) in new.items():
            progress(f"Fetching the snapshot of {source.name}")
            folder, remote = (
                self.stacks.new_layer(int(size)),
                f"/cosmic/disk/0/{os.fsdecode(number)}",
            )
            for name in ("files.tar", "removed", "retyped"):
                max_bytes = int(size) if name == "files.tar" else _MAX_LIST_BYTES
                await shell.save(
                    "fetch a layer", folder / name, max_bytes, 'cat "$1"', f"{remote}/{name}"
                )
            if (folder / "files.tar").stat().st_size != int(size):
                raise DiskChanged
            if relink == b"relink":
                (folder / "relink").touch()
            await self.stacks.keep(folder, layer_id)
        return [self.stacks.layer(layer_id) for layer_id in saved]
