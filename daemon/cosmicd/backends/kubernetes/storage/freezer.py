"""Frozen workspaces on Kubernetes. The daemon has the tree, and each run's volume gets a copy."""

import asyncio
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from cosmic.protocol.errors import Conflict, Invalid, NotFound, TooLarge
from cosmic.transfer import archive
from cosmicd import tar_streams
from cosmicd.backends.host import durability
from cosmicd.backends.host.freezer import run_script
from cosmicd.backends.host.layout import make_folder
from cosmicd.backends.interface.freezer import Freezer, FreezeRequest
from cosmicd.backends.kubernetes.storage import owners
from cosmicd.backends.kubernetes.storage.job_files import KubernetesStorage
from cosmicd.backends.kubernetes.storage.staging import Staging
from cosmicd.guest.paths import WORKSPACE
from cosmicd.tar_streams import Chunks


class _Fetched(NamedTuple):
    folder: Path
    changing: list[str]
    """The files that were left out because they kept changing."""


class KubernetesFreezer(Freezer):
    def __init__(self, state: Path, staging: Staging, storage: KubernetesStorage) -> None:
        self.folder = state / "frozen"
        self._staging = staging
        self._storage = storage

    async def _fetch_source(self, request: FreezeRequest) -> _Fetched:
        """Bring the source's /workspace into a new folder here."""
        source = request.source
        if any(mount.target == WORKSPACE for mount in source.mounts):
            if not self._storage.is_running(source.target.job_id):
                raise Conflict("It is a mount, which only a running job can read. Start that job.")
            return await _fetch(await request.read_source(), request)
        waiting = self._staging.workspace(source.workspace_id)
        was_waiting = waiting.exists()
        with suppress(Conflict, Invalid, NotFound, FileNotFoundError):
            fetched = await _fetch(await request.read_source(), request)
            if waiting.exists() == was_waiting:
                return fetched
        # The job has never run, or it started or ended while it was being read.
        if self._storage.is_running(source.target.job_id):
            # Only `read_source` notices a file that the job changes meanwhile.
            return await _fetch(await request.read_source(), request)
        return await _fetch(self._storage.read_archive(source, WORKSPACE, or_empty=True), request)

    async def freeze(self, request: FreezeRequest) -> dict[str, Any]:
        fetched = await self._fetch_source(request)
        answer = await run_script(
            "freeze",
            source=fetched.folder,
            trees=request.trees,
            prefix=request.source.workspace_id,
            room=request.room // 2,
            by_content=True,
        )
        return answer | {"changing": fetched.changing[:20]}

    async def thaw(self, workspace_id: str, tree: Path, check_room: Callable[[], None]) -> None:
        """Stage a tree's files as a workspace, to wait for the job's first pod.

        No job can write staged files, so they are hard links to the tree's.
        """
        make_folder(waiting := self._staging.workspace(workspace_id), 0o777)
        await run_script("copy", files=tree / "files", workspace=waiting, link=True)
        await asyncio.to_thread(durability.flush, waiting)


async def _fetch(tar: Chunks, request: FreezeRequest) -> _Fetched:
    """Unpack a tar into a new folder beside the trees."""
    (folder := request.trees / f"fetched-{os.urandom(6).hex()}").mkdir()

    def within_room(blocks: Iterator[bytes]) -> Iterator[bytes]:
        left = request.room // 2  # The files that are new are copied once more.
        for block in blocks:
            if (left := left - len(block)) < 0:
                raise TooLarge("The daemon's disk has no room for it. See `cosmicac disk`.")
            yield block

    async with tar_streams.reading(tar) as reader:
        found = archive.members_to_end(archive.ChunkReader(within_room(archive.all_blocks(reader))))
        members = archive.moved(found, "")
        written = await asyncio.to_thread(owners.unpack, members, folder)
    return _Fetched(folder, written.withdrawn)
