"""The daemon's store of a cluster's environments, each an image's name and layers over it.

Each layer is stored once, as a folder named by its id, and is removed when no stack names it.
"""

import asyncio
import json
import os
import secrets
import shutil
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path

from cosmic.protocol.errors import Conflict
from cosmic.rules.units import format_size
from cosmicd.backends.host import durability
from cosmicd.backends.interface.launch import Launch
from cosmicd.backends.interface.storage import DiskUsage, ImageUsage, SnapshotUsage, TemplateUsage
from cosmicd.backends.rootfs.stack import Stack

GIVEN, CAPTURED, BASELINE, IMPORTED = _JOB_KINDS = "given", "captured", "baseline", "imported"
"""The kinds of stack that a job can have.

GIVEN is what the job starts from, CAPTURED is its last capture, BASELINE is what its next capture
is compared with, and IMPORTED is what it was imported with.
"""
BUILT, TEMPLATES, KEPT = "built", "templates", "kept"
_BUILT_IMAGE = "cosmicac-built:"


class Stacks:
    """The named stacks and their layers, on disk.

    A stack's name is a path: KIND/JOB, built/KEY, kept/DIGEST or templates/OWNER/NAME.
    """

    def __init__(self, root: Path, min_free_disk: int) -> None:
        self._layers, self._folder = root / "layers", root / "stacks"
        self._min_free_disk = min_free_disk
        self._workers = 0
        self._layers.mkdir(parents=True, exist_ok=True)
        self._by_name = {
            str(file.relative_to(self._folder).with_suffix("")): self._read(file)
            for file in self._folder.rglob("*.json")
        }

    def _read(self, file: Path) -> Stack:
        stored = json.loads(file.read_bytes())
        stored["layers"] = tuple(map(self.layer, stored["layers"]))
        stored["pip"] = self.layer(stored["pip"]) if stored["pip"] else None
        stored["variables"] = tuple(stored["variables"])
        return Stack(**stored)

    def get(self, *name: str) -> Stack | None:
        return self._by_name.get("/".join(name))

    def under(self, *folder: str) -> dict[str, Stack]:
        """Return the stacks whose names begin with `folder`, by the rest of their names."""
        prefix = "".join(f"{part}/" for part in folder)
        entries = list(self._by_name.items())
        return {name[len(prefix) :]: stack for name, stack in entries if name.startswith(prefix)}

    def with_id(self, stack_id: str) -> Stack | None:
        """Find a stack by its id, among those that jobs are fixed to or have started from."""
        kept = self.get(KEPT, stack_id.rpartition("+")[2])
        return kept or next(
            (stack for stack in self.under(GIVEN).values() if stack.id == stack_id), None
        )

    async def put(self, stack: Stack, *name: str) -> None:
        async with self.working():
            await asyncio.to_thread(_write, self._file(name), stack)
            self._by_name["/".join(name)] = stack

    async def drop(self, *name: str) -> bool:
        """Remove a stack, and return whether it existed."""
        if not self._by_name.pop("/".join(name), None):
            return False
        async with self.working():
            self._file(name).unlink(missing_ok=True)
        return True

    async def drop_job(self, job_id: str) -> None:
        for kind in _JOB_KINDS:
            await self.drop(kind, job_id)

    def _file(self, name: Iterable[str]) -> Path:
        return self._folder / f"{'/'.join(name)}.json"

    def layer(self, layer_id: str) -> Path:
        return self._layers / layer_id

    def layers_in_use(self) -> set[str]:
        """Return the ids of the layers that any stack names."""
        return {layer.name for stack in self._by_name.values() for layer in stack.all_layers}

    def new_layer(self, expected_bytes: int = 0) -> Path:
        """Create an empty folder for a layer, to be filled and then passed to `keep`."""
        lacking = expected_bytes + self._min_free_disk - shutil.disk_usage(self._layers).free
        if lacking > 0:
            raise Conflict(
                f"Keeping the environment needs {format_size(lacking)} more free space in "
                f"{self._layers}. `cosmicac disk` shows what uses it."
            )
        (folder := self.layer(f"new-{secrets.token_hex(8)}")).mkdir()
        return folder

    async def keep(self, folder: Path, layer_id: str) -> Path:
        """Store a filled folder as the layer `layer_id`, unless that exists. Return the layer."""
        (folder / "mounts").touch()
        await asyncio.to_thread(durability.flush, folder)
        if not self.layer(layer_id).exists():
            folder.rename(self.layer(layer_id))
            await asyncio.to_thread(durability.flush_names, self._layers)
        return self.layer(layer_id)

    @asynccontextmanager
    async def working(self) -> AsyncIterator[None]:
        """Put off the removal of unused layers, so one can be used before a stack names it."""
        self._workers += 1
        try:
            yield
        finally:
            self._workers -= 1
            if not self._workers:
                await self._remove_unused()

    async def _remove_unused(self) -> None:
        unused = set(os.listdir(self._layers)) - self.layers_in_use()
        # All are renamed first, so that new work cannot take a half-removed layer for a whole one.
        renamed = []
        for name in unused:
            with suppress(FileNotFoundError):  # An earlier call's thread has just removed it.
                renamed.append(self.layer(name).rename(self.layer(secrets.token_hex(8))))
        for folder in renamed:
            await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)

    def applied_to(self, launch: Launch, stack: Stack | None = None) -> Launch:
        """Return the launch with its environment replaced by the stack's image and layers.

        `stack` defaults to the one that the job starts from.
        """
        if not (stack := stack or self.get(GIVEN, launch.target.job_id)):
            return launch
        environment = replace(
            launch.environment,
            image=stack.image,
            image_id=stack.image_id,
            layers=stack.layers,
            pip_layer=stack.pip,
            variables=stack.variables,
            requirements=() if stack.has_requirements else launch.environment.requirements,
        )
        return replace(launch, environment=environment)

    def size_of(self, layers: Iterable[Path]) -> int:
        return sum(file.stat().st_size for layer in layers for file in layer.glob("*"))

    def add_layer_usage(self, usage: DiskUsage) -> DiskUsage:
        """Return `usage` with the layers' sizes added. This blocks on the file system.

        A layer counts towards its template or build, or else the runs that start from it, or else
        the job that it was captured from.
        """
        templates, built, jobs = self.under(TEMPLATES), self.under(BUILT), dict(usage.jobs)
        counted = {
            layer for stack in (*templates.values(), *built.values()) for layer in stack.all_layers
        }
        holders: defaultdict[Path, list[str]] = defaultdict(list)
        for job_id, stack in self.under(GIVEN).items():
            for layer in set(stack.all_layers) - counted:
                holders[layer].append(job_id)
        snapshots = [SnapshotUsage(self.size_of([layer]), ids) for layer, ids in holders.items()]
        counted.update(holders)
        for job_id, stack in self.under(CAPTURED).items():
            jobs[job_id] = jobs.get(job_id, 0) + self.size_of(set(stack.all_layers) - counted)
            counted.update(stack.all_layers)
        images = [
            ImageUsage(
                _BUILT_IMAGE + key, self.size_of(build.all_layers), self._is_used(build), build.id
            )
            for key, build in built.items()
        ]
        saved = [
            TemplateUsage(
                os.path.dirname(name), os.path.basename(name), self.size_of(template.all_layers)
            )
            for name, template in templates.items()
        ]
        return replace(
            usage, jobs=jobs, images=[*usage.images, *images], templates=saved, snapshots=snapshots
        )

    def _is_used(self, built: Stack) -> bool:
        users = (stack for kind in (GIVEN, KEPT, TEMPLATES) for stack in self.under(kind).values())
        return any(set(built.all_layers) <= set(user.all_layers) for user in users)

    async def reclaim(self, image: str) -> bool:
        """Remove a build, by the name that `add_layer_usage` gave it."""
        built = self.get(BUILT, key := image.removeprefix(_BUILT_IMAGE))
        return built is not None and not self._is_used(built) and await self.drop(BUILT, key)


def _write(file: Path, stack: Stack) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    # Only a layer's id is stored, so that the state folder can move.
    text = json.dumps(asdict(stack), default=lambda layer: layer.name)
    (partial := file.with_suffix(f".{secrets.token_hex(4)}")).write_text(text)
    durability.flush(partial)
    partial.replace(file)
    durability.flush_names(file.parent)
