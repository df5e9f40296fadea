"""Users' own volumes on Kubernetes. Each is a claim, whose files a helper pod reads and writes."""

import asyncio
import io
import json
import math
import os
import shlex
import zipfile
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, suppress
from pathlib import Path
from typing import Any

import cosmic
from cosmic.protocol.errors import Conflict, CosmicError, NotFound, from_wire
from cosmic.transfer import archive
from cosmic.transfer.file_list import FileList, Item
from cosmic.transfer.reader import Wanted
from cosmic.transfer.tree import Versions
from cosmicd import aio, tar_streams
from cosmicd.backends.client_bundle import FIND_PYTHON
from cosmicd.backends.host import local_tar
from cosmicd.backends.interface.volumes import MEASURE_S, VolumeStore
from cosmicd.backends.kubernetes import states
from cosmicd.backends.kubernetes.api.connection import Api, Object
from cosmicd.backends.kubernetes.api.pods import Pods
from cosmicd.backends.kubernetes.manifests.claims import (
    CLAIM,
    claim_in,
    is_shared,
    user_volume_claim,
)
from cosmicd.backends.kubernetes.manifests.helper_pods import USER_VOLUME_DIR, user_volume_pod
from cosmicd.backends.kubernetes.manifests.installation import Installation
from cosmicd.backends.kubernetes.storage.helpers import Helpers
from cosmicd.backends.shell import ScriptFailed, Shell, chunks_of
from cosmicd.guest.scripts import script_text
from cosmicd.tar_streams import Chunks

_PROGRAM = script_text("kubernetes/volume_files.py")
_RUN = f"""{FIND_PYTHON}
find_python || {{ echo 'python_image in daemon.toml needs Python 3.10 or later' >&2; exit 1; }}
exec "$python" -BISc "$@"
"""
_REFUSED = 3
_PACK = (
    f"tar -C {USER_VOLUME_DIR} -cf - {shlex.join(local_tar.EXACT)} --null --verbatim-files-from "
    f"-T -; [ $? -le {local_tar.CHANGED_WHILE_READ} ]"
)
# tar stops at the archive's end marker, but the sender's stream must be read to its own end.
_UNPACK = (
    f"cd {USER_VOLUME_DIR} && tar -xpf - --numeric-owner --warning=none "
    f"{shlex.join(local_tar.XATTRS)} && cat >/dev/null && sync -f ."
)
_MEASURED_AT_ONCE = 4


def _zipped_library() -> bytes:
    """Return the modules that volume_files.py imports, as a zip archive."""
    package = Path(cosmic.__file__).parent
    with zipfile.ZipFile(zipped := io.BytesIO(), "w") as bundle:
        for pattern in ("__init__.py", "protocol/*.py", "transfer/*.py"):
            for file in package.glob(pattern):
                bundle.writestr(str(file.relative_to(package.parent)), file.read_bytes())
    return zipped.getvalue()


_LIBRARY = _zipped_library()


def _claim_of(volume: Path) -> str:
    if not (claim := claim_in(str(volume))):
        raise Conflict(
            f"That volume was made under another back end, and is the folder {volume}. "
            "Copy that into a new volume."
        )
    return claim


def _below_the_top(found: Iterable[archive.Member]) -> Iterator[archive.Member]:
    """Leave out the volume's top folder, which only a helper that is root could change."""
    return ((member, data) for member, data in found if archive.parts_of(member.name))


class ClaimVolumes(VolumeStore):
    def __init__(
        self, api: Api, pods: Pods, installation: Installation, helpers: Helpers, python_image: str
    ) -> None:
        self._api = api
        self._pods = pods
        self._installation = installation
        self._helpers = helpers
        self._python_image = python_image
        self._sizes: dict[str, int] = {}
        """The size of each claim that nothing can have changed since it was measured."""
        self._changes: Counter[str] = Counter()
        self._measuring = asyncio.Semaphore(_MEASURED_AT_ONCE)

    def place_for(self, volume_id: str) -> Path:
        return Path(CLAIM + self._installation.user_volume_name(volume_id))

    async def create(self, volume: Path) -> None:
        claim = user_volume_claim(self._installation, _claim_of(volume))
        await self._api.create("persistentvolumeclaims", claim)
        self._sizes[_claim_of(volume)] = 0

    async def remove(self, volume: Path) -> None:
        await self._helpers.dismiss(claim := _claim_of(volume), even_in_use=True)
        await self._api.delete("persistentvolumeclaims", claim)
        self.note_changing([claim])

    def note_changing(self, claims: Iterable[str]) -> None:
        """Forget the sizes of claims that a job or a request is about to write, or has written."""
        for claim in filter(self._installation.is_user_volume, claims):
            self._sizes.pop(claim, None)
            self._changes[claim] += 1

    async def existing(self, claim: str) -> Object:
        """Return a volume's claim, or raise `NotFound` if it has been deleted."""
        found = await self._api.get("persistentvolumeclaims", claim)
        if not found or states.is_deleting(found):
            raise NotFound(
                f"The volume's PersistentVolumeClaim, {claim}, has been deleted. "
                "Delete the volume, and make it again."
            )
        return found

    def _shell(self, claim: str) -> AbstractAsyncContextManager[Shell]:
        async def make_pod() -> Object:
            on_one_node = not is_shared(await self.existing(claim))
            return user_volume_pod(self._installation, claim, self._python_image, on_one_node)

        return self._helpers.shell(claim, make_pod)

    async def sizes(self, volumes: Sequence[Path]) -> list[int | None]:
        async def size_of(volume: Path) -> int | None:
            with suppress(CosmicError, ValueError):
                return await aio.within(MEASURE_S, "The volume", self._size(_claim_of(volume)))
            return None

        return await asyncio.gather(*map(size_of, volumes))

    async def _size(self, claim: str) -> int:
        """Measure a volume. That takes a pod, so the figure is kept until something may write."""
        if claim in self._sizes:
            return self._sizes[claim]
        changes, pods = self._changes[claim], await self._pods.now()
        is_mounted = any(states.holds(pod, [claim]) for pod in pods.values())
        # A claim that is not bound is empty, and a pod would decide its node before any job does.
        if (await self.existing(claim))["status"]["phase"] == "Pending":
            return 0
        async with self._measuring, self._shell(claim) as shell:
            printed = await shell.run("measure it", f"du -sk {USER_VOLUME_DIR}", check=False)
        size = int(printed.partition(b"\t")[0]) << 10
        if not is_mounted and changes == self._changes[claim]:
            self._sizes[claim] = size
        return size

    async def _request(
        self, volume: Path, request: Sequence[object], tar: AsyncIterator[bytes] | None = None
    ) -> Chunks:
        """Have volume_files.py do a request, and yield what it prints."""

        async def stdin() -> Chunks:
            async for chunk in chunks_of(_LIBRARY + json.dumps(request).encode() + b"\n"):
                yield chunk
            async for chunk in tar or chunks_of(b""):
                yield chunk

        arguments = _PROGRAM, USER_VOLUME_DIR, str(len(_LIBRARY))
        try:
            async with (
                self._shell(_claim_of(volume)) as shell,
                aclosing(shell.stream("reach the volume", _RUN, *arguments, stdin=stdin())) as out,
            ):
                async for chunk in out:
                    yield chunk
        except ScriptFailed as failure:
            if failure.exit_code == _REFUSED:
                raise from_wire(json.loads(failure.stderr.splitlines()[-1])) from failure
            raise

    async def _items(self, volume: Path, *request: object) -> list[Any]:
        """Do a request whose answer is lines of JSON, and return their values."""
        lines = b"".join([chunk async for chunk in self._request(volume, request)]).splitlines()
        return await asyncio.to_thread(lambda: list(map(json.loads, lines)))

    async def _change(
        self, volume: Path, request: Sequence[object], tar: AsyncIterator[bytes] | None = None
    ) -> None:
        try:
            async for _ in self._request(volume, request, tar):
                pass
        finally:
            self.note_changing([_claim_of(volume)])

    async def listing(self, volume: Path, path: str, deep: bool, checksum: bool) -> FileList:
        items = await self._items(volume, "listing", path, deep, checksum)
        return {name: Item(*fields) for name, fields in items}

    async def children(self, volume: Path, path: str) -> FileList:
        return {name: Item(*fields) for name, fields in await self._items(volume, "children", path)}

    async def versions(self, volume: Path, names: Sequence[str] | None) -> Versions:
        items = await self._items(volume, "versions", names)
        return {name: (size, mtime) for name, (size, mtime) in items}

    async def remove_files(self, volume: Path, path: str) -> None:
        await self._change(volume, ["remove", path])

    async def fill(self, volume: Path, tar: AsyncIterator[bytes]) -> None:
        await self._change(volume, ["fill"], tar)

    def read(self, volume: Path, files: Sequence[Wanted]) -> AsyncGenerator[bytes, None]:
        return self._request(volume, ["read", *files])

    async def pack(self, volume: Path, names: Sequence[str]) -> Chunks:
        listed = b"\0".join(map(os.fsencode, names))
        try:
            async with (
                self._shell(_claim_of(volume)) as shell,
                aclosing(shell.stream("read the volume", _PACK, stdin=listed)) as chunks,
            ):
                async for chunk in chunks:
                    yield chunk
        except ScriptFailed as failure:
            if tar_streams.serious_errors(failure.stderr, may_vanish=True):
                raise

    async def restore(self, volume: Path, tar: AsyncIterator[bytes]) -> None:
        try:
            async with self._shell(_claim_of(volume)) as shell:
                files = tar_streams.rewritten((chunk async for chunk in tar), _below_the_top)
                await shell.run("fill the volume", _UNPACK, stdin=files, within_s=math.inf)
        finally:
            self.note_changing([_claim_of(volume)])
