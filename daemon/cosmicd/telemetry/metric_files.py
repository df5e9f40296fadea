"""Which files hold a job's metrics, and reading them from any offset."""

import posixpath
import re
import tarfile
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace

from cosmic.protocol.errors import NotFound
from cosmic.protocol.states import Status
from cosmic.transfer import archive
from cosmicd import aio, tar_streams
from cosmicd.backends.interface import Backend
from cosmicd.controller.launches import Launches
from cosmicd.guest.paths import OUTPUT_DIR, WORKSPACE
from cosmicd.model.job import Job
from cosmicd.store.store import Store
from cosmicd.transfer import files
from cosmicd.transfer.uploads import Uploads

METRICS_FILE = f"{OUTPUT_DIR}/metrics.jsonl"
_WRITER = re.compile(r"tfevents\.(\d{1,12})\.([^/]*)$")
_CLOCK_SKEW_S = 2
_SEARCH_TIMEOUT_S = 5


@dataclass(frozen=True)
class MetricFiles:
    store: Store
    backend: Backend
    launches: Launches
    uploads: Uploads

    async def events(self, job: Job) -> dict[str, int]:
        """Return the size of each TensorBoard file that the job wrote, by path, oldest first."""
        container, sizes = self.launches.ref(job), {}
        with suppress(NotFound):
            if job.attempt:
                sizes = await self.backend.storage.find_files(
                    container, (OUTPUT_DIR, WORKSPACE), "*tfevents*", _SEARCH_TIMEOUT_S
                )
        uploaded = await self.uploads.fingerprints(job.workspace_id) if sizes else {}
        shared = [f"{mount.target}/" for mount in container.mounts]
        if job.spec.shares_workspace or self.store.workspaces.job_count(job.workspace_id) > 1:
            shared.append(f"{WORKSPACE}/")
        written = [
            path
            for path in sizes
            if posixpath.relpath(path, WORKSPACE) not in uploaded
            and (not path.startswith(tuple(shared)) or self._has_written(job, path))
        ]
        return {path: sizes[path] for path in sorted(written, key=posixpath.basename)}

    def _has_written(self, job: Job, path: str) -> bool:
        """Return whether this job wrote a TensorBoard file, by the time and host in its name."""
        if not (writer := _WRITER.search(path)):
            return False
        launches = [
            self.launches.of(job),
            self.launches.of(replace(job, name=job.former_name or job.name)),
        ]
        hosts = launches[0].peers or [
            name for launch in launches for name in (launch.name, launch.host_name)
        ]
        is_named = f"{writer[2]}.".startswith(tuple(f"{host}." for host in hosts))
        until = (job.ended_at or float("inf")) + _CLOCK_SKEW_S
        return is_named and job.created_at - _CLOCK_SKEW_S <= int(writer[1]) <= until

    async def read(self, job: Job, path: str, offset: int = 0) -> AsyncGenerator[bytes, None]:
        """Yield the bytes of a job's file from `offset` on. A missing file reads as empty."""
        if not job.attempt:
            return
        container = self.launches.ref(job)
        with suppress(NotFound):
            try:
                async with aclosing(self.backend.storage.read_from(container, path, offset)) as new:
                    async for chunk in new:
                        yield chunk
            except PermissionError:
                # A link, or a file that only root may read, can be had only through a container.
                _, tar = await files.send(
                    self.backend, container, job.status is Status.RUNNING, path
                )
                async with tar_streams.reading(tar) as reader:
                    async for chunk in aio.iterate_in_thread(_contents_from(offset, reader)):
                        yield chunk

    async def events_as_tar(self, job: Job) -> AsyncGenerator[bytes, None]:
        for path, size in (await self.events(job)).items():
            member = tarfile.TarInfo(path.removeprefix("/cosmic").lstrip("/"))
            member.size = left = size
            yield archive.header(member)
            async with aclosing(self.read(job, path)) as chunks:
                while left and (chunk := await anext(chunks, b"")):
                    yield chunk[:left]
                    left -= min(left, len(chunk))
            # The header has promised this much, whatever the file has become since.
            for start in range(0, left := left + -size % tarfile.BLOCKSIZE, archive.BLOCK):
                yield bytes(min(archive.BLOCK, left - start))
        yield archive.END


def _contents_from(offset: int, reader: archive.ChunkReader) -> Iterator[bytes]:
    """Yield the contents of the first file in a tar stream, from `offset` on."""
    for _, data in archive.members(reader):
        while data and (block := data.read(archive.BLOCK)):
            if offset < len(block):
                yield block[offset:]
            offset = max(0, offset - len(block))
        return
