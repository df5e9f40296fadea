"""Jobs' files on Kubernetes: each workspace is a volume, and logs are copied to the daemon."""

import asyncio
import math
import os
import re
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Sequence
from contextlib import aclosing, asynccontextmanager
from pathlib import Path

from lightkube.utils.quantity import parse_quantity

from cosmic.transfer import archive, writer
from cosmicd import tar_streams
from cosmicd.backends.cluster.stacks import Stacks
from cosmicd.backends.host import durability, folder_sizes, folders
from cosmicd.backends.host.layout import make_folder
from cosmicd.backends.host.logfile import LogFile
from cosmicd.backends.host.storage import run_in
from cosmicd.backends.interface.launch import ContainerRef, Progress
from cosmicd.backends.interface.storage import (
    GATHER_RESULTS,
    DiskUsage,
    FolderEntry,
    Reclaimable,
    Storage,
)
from cosmicd.backends.kubernetes import inventory, states
from cosmicd.backends.kubernetes.access.process import shell_in
from cosmicd.backends.kubernetes.api.connection import Api
from cosmicd.backends.kubernetes.manifests.claims import (
    CACHE_ANNOTATION,
    HOME_CACHE_ANNOTATION,
)
from cosmicd.backends.kubernetes.manifests.installation import VOLUME_DIR, Installation, VolumeRef
from cosmicd.backends.kubernetes.observer import Observer
from cosmicd.backends.kubernetes.outcomes import Outcomes
from cosmicd.backends.kubernetes.storage import owners
from cosmicd.backends.kubernetes.storage.staging import Staging
from cosmicd.backends.kubernetes.storage.volumes import (
    Volumes,
)
from cosmicd.backends.shell import Shell
from cosmicd.guest.scripts import script_text
from cosmicd.model.observation import Target
from cosmicd.model.spec import data_id

_FIND_FILES = script_text("kubernetes/find_files.sh")
_FOUND_FILE = re.compile(rb"^(\d{1,15}) (/(?:workspace|cosmic/output)/[^\0\n]+)$", re.MULTILINE)
_READ_FROM = 'PATH=/usr/bin:/bin:$PATH; [ ! -f "$1" ] || exec tail -c "+$2" "$1" 2>/dev/null'


def found_files(printed: bytes) -> dict[str, int]:
    """Return the size of each file that find_files.sh printed, by path."""
    return {os.fsdecode(path): int(size) for size, path in _FOUND_FILE.findall(printed)}


class KubernetesStorage(Storage):
    def __init__(
        self,
        api: Api,
        installation: Installation,
        volumes: Volumes,
        outcomes: Outcomes,
        observer: Observer,
        staging: Staging,
        stacks: Stacks,
    ) -> None:
        self._api = api
        self._installation = installation
        self._volumes = volumes
        self._outcomes = outcomes
        self._observer = observer
        self._staging = staging
        self._stacks = stacks

    async def fill_workspace(self, workspace_id: str, members: Iterator[archive.Member]) -> None:
        make_folder(folder := self._staging.workspace(workspace_id), 0o777)
        await asyncio.to_thread(writer.unpack, members, folder, open_to_all=True)
        await asyncio.to_thread(durability.flush, folder)

    async def remove_workspace(self, workspace_id: str) -> None:
        await self._volumes.remove(workspace_id)

    def _running_target(self, job_id: str, shard: int = 0) -> Target | None:
        followers = list(self._observer.followers.items())
        running = (
            target
            for target, follower in followers
            if (target.job_id, target.shard) == (job_id, shard) and follower.started_at
        )
        return next(running, None)

    def is_running(self, job_id: str) -> bool:
        return self._running_target(job_id) is not None

    @asynccontextmanager
    async def shell_on(self, container: ContainerRef) -> AsyncIterator[Shell]:
        """Open a shell that sees the job's volume.

        It uses the job's own pod while that runs, which saves starting a helper pod.
        """
        if target := self._running_target(container.target.job_id, container.target.shard):
            yield shell_in(self._api, self._installation.pod_name(target))
            return
        async with self._volumes.shell(VolumeRef.of(container)) as shell:
            yield shell

    async def find_files(
        self,
        container: ContainerRef,
        tops: Sequence[str],
        pattern: str,
        timeout_s: float = math.inf,
    ) -> dict[str, int]:
        async with self.shell_on(container) as shell:
            # find exits with an error when a file vanishes under it.
            printed = await shell.run("search its files", _FIND_FILES, pattern, *tops, check=False)
        return found_files(printed)

    async def read_from(
        self, container: ContainerRef, path: str, offset: int
    ) -> AsyncGenerator[bytes, None]:
        async with self.shell_on(container) as shell:
            chunks = shell.stream(f"read {path}", _READ_FROM, path, str(offset + 1), check=False)
            async with aclosing(chunks):
                async for chunk in chunks:
                    yield chunk

    async def list_folder(self, container: ContainerRef, path: str) -> list[FolderEntry]:
        async with self.shell_on(container) as shell:
            return await folders.list_through(shell, path)

    async def gather_results(
        self, container: ContainerRef, changes: AsyncIterator[bytes], progress: Progress
    ) -> None:
        if self._outcomes.results_mark(container.target.job_id).exists():
            return
        progress(f"Gathering the results of {container.name}")
        volume, clear = VolumeRef.of(container), f"rm -rf {VOLUME_DIR}/results.new"
        async with self._volumes.shell(volume) as shell:
            await shell.run("gather its results", clear)
            await self._volumes.write(volume, f"{VOLUME_DIR}/results.new/changes", changes)
            await shell.run("gather its results", GATHER_RESULTS, VOLUME_DIR)
        self._outcomes.results_mark(container.target.job_id).touch()
        await self._volumes.helpers.dismiss(container.data_id)

    def log(self, target: Target) -> LogFile:
        return LogFile(self._outcomes.log(target))

    def storage_path(self, job_id: str) -> str:
        return f"the PersistentVolumeClaim labelled {inventory.JOB_LABEL}={job_id}"

    async def read_archive(
        self, container: ContainerRef, path: str, or_empty: bool = False
    ) -> AsyncGenerator[bytes, None]:
        """Stream `path` as a tar, from the staged upload or else from the volume.

        With `or_empty`, a job that has never run gives an empty folder.
        """
        volume, name = VolumeRef.of(container), os.path.basename(path)
        staged = self._staging.place_of(volume, path)
        if staged and staged.exists():
            staged = staged.resolve()
            chunks = owners.packed(staged.parent, [staged.name], name)
        else:
            chunks = self._volumes.read(volume, path, or_empty)
        async with aclosing(chunks):
            async for chunk in chunks:
                yield chunk

    async def write_archive(
        self, container: ContainerRef, folder: str, tar: AsyncIterator[bytes]
    ) -> None:
        await self._volumes.write(VolumeRef.of(container), folder, tar)

    def export_folder(self, container: ContainerRef, path: str) -> AsyncGenerator[bytes, None]:
        return self.read_archive(container, path, or_empty=True)

    async def import_folder(
        self, container: ContainerRef, path: str, tar: AsyncIterator[bytes]
    ) -> None:
        self._staging.mark_imported(volume := VolumeRef.of(container))
        folder = self._staging.place_of(volume, path)
        assert folder
        make_folder(folder, 0o777)
        found = archive.members_to_end(tar_streams.Reader(tar))
        members = archive.moved(found, "", os.path.basename(path))
        await asyncio.to_thread(owners.unpack, members, folder)
        await asyncio.to_thread(durability.flush, folder)

    def pack_folder(self, folder: Path, names: Sequence[str]) -> AsyncGenerator[bytes, None]:
        return owners.packed(folder, names)

    async def unpack_folder(self, folder: Path, tar: AsyncIterator[bytes]) -> None:
        members = archive.members_to_end(tar_streams.Reader(tar))
        await asyncio.to_thread(owners.unpack, members, folder)

    async def flush(self, containers: Sequence[ContainerRef]) -> None:
        """Flush only the logs. A job's node syncs its volume when it unmounts it."""
        await asyncio.to_thread(
            durability.flush, *(self._outcomes.log(container.target) for container in containers)
        )

    async def reclaim(self, item: Reclaimable) -> bool:
        if item.kind == "image":
            return await self._stacks.reclaim(item.name)
        if item.kind == "models":
            home_cache = self._installation.home_cache_name(item.name)
            await self._api.delete("persistentvolumeclaims", home_cache)
            return True
        await self._api.delete("networkpolicies", self._installation.policy_name(item.name))
        await self._api.delete("persistentvolumeclaims", self._installation.cache_name(item.name))
        return True

    async def disk_usage(self) -> DiskUsage:
        """Measure disk use. A claim counts at its requested size, as it does in a quota."""
        path, selector = self._api.path("persistentvolumeclaims"), self._installation.selector()
        jobs, workspaces, layers, home_caches = {}, {}, Counter[str](), Counter[str]()
        for claim in (await self._api.call("GET", path, labelSelector=selector))["items"]:
            metadata, size = claim["metadata"], claim["spec"]["resources"]["requests"]["storage"]
            volume_id = metadata["name"].removeprefix(self._installation.claim_name(""))
            job_id, requested = (
                metadata["labels"].get(inventory.JOB_LABEL),
                int(parse_quantity(size) or 0),
            )
            if states.is_deleting(claim) or self._installation.is_user_volume(metadata["name"]):
                continue
            if owner := metadata.get("annotations", {}).get(HOME_CACHE_ANNOTATION):
                home_caches[owner] = requested
            elif not job_id:
                layers[metadata["annotations"][CACHE_ANNOTATION]] = requested
            elif volume_id == data_id(job_id, "", is_borrowed=True):
                jobs[job_id] = requested
            else:
                workspaces[volume_id] = requested
        local = folder_sizes.usage_in(await run_in(self._outcomes.state, folder_sizes.MEASURE))
        caches = layers + home_caches
        usage = DiskUsage(jobs, workspaces, caches, [], [], frozen=local.frozen, models=home_caches)
        return await asyncio.to_thread(self._stacks.add_layer_usage, usage)
