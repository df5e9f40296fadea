"""A job's volume, reached without the job: through a helper pod, or an init container."""

import asyncio
import math
import posixpath
import tarfile
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress

from cosmic.protocol.errors import Conflict, NotFound, Unavailable
from cosmic.transfer import archive
from cosmicd import aio, tar_streams
from cosmicd.backends.kubernetes import states
from cosmicd.backends.kubernetes.access.process import shell_in
from cosmicd.backends.kubernetes.api.connection import Api, Object
from cosmicd.backends.kubernetes.api.pods import Pods
from cosmicd.backends.kubernetes.manifests.claims import volume_claims
from cosmicd.backends.kubernetes.manifests.helper_pods import helper_pod
from cosmicd.backends.kubernetes.manifests.installation import (
    UPLOADED,
    VOLUME_DIR,
    Installation,
    VolumeRef,
)
from cosmicd.backends.kubernetes.storage import owners
from cosmicd.backends.kubernetes.storage.helpers import Helpers
from cosmicd.backends.kubernetes.storage.staging import Staging
from cosmicd.backends.shell import ScriptFailed, Shell
from cosmicd.guest.paths import WORKSPACE
from cosmicd.guest.scripts import script_text
from cosmicd.model.observation import Target
from cosmicd.tar_streams import Chunks

_EXIT_ABSENT = 44
_GNU_TAR = "PATH=/usr/bin:/bin:$PATH\n" + script_text("files/gnu_tar.sh")
_READ = _GNU_TAR + script_text("kubernetes/read_archive.sh")
_UNPACK = 'umask 0; mkdir -p "$1" && tar ${gnu_tar:+--xattrs} -xpf - -C "$1"'
_UPLOAD = f'[ -e {UPLOADED} ] || {{ {_UNPACK} && read -r _ <"$1/$2" && rm "$1/$2"; }}'
_MARK_AND_FLUSH = f": >{UPLOADED} && sync -f {WORKSPACE} {VOLUME_DIR}"
_COMPLETE_MARK = ".cosmic-whole"


def _check_on_volume(path: str) -> None:
    if not f"{path}/".startswith((f"{WORKSPACE}/", f"{VOLUME_DIR}/")):
        raise NotFound(
            f"{path} needs a running job that has tar. Only {WORKSPACE} and {VOLUME_DIR} are on "
            "its volume."
        )


def _empty_folder(path: str) -> bytes:
    folder = tarfile.TarInfo(posixpath.basename(path))
    folder.type, folder.mode = tarfile.DIRTYPE, 0o777
    return archive.header(folder) + archive.END


async def _unpack(shell: Shell, tar: Chunks, script: str, *arguments: str) -> None:
    """Give a tar to a script that unpacks it, in a form that the helper image's tar can read."""
    if not await shell.run("unpack the files", f'{_GNU_TAR}printf %s "$gnu_tar"'):
        tar = tar_streams.for_any_tar(tar)
    async with aclosing(tar):
        script = _GNU_TAR + script
        await shell.run("unpack the files", script, *arguments, stdin=tar, within_s=math.inf)


class Volumes:
    """Reads and writes jobs' volumes."""

    def __init__(
        self, api: Api, pods: Pods, installation: Installation, staging: Staging, helpers: Helpers
    ) -> None:
        self._staging = staging
        self._api = api
        self._pods = pods
        self._installation = installation
        self.helpers = helpers
        self._delivering = aio.Locks()

    @asynccontextmanager
    async def shell(self, volume: VolumeRef) -> AsyncIterator[Shell]:
        """Open a shell in the volume's helper pod, whose key is the id of the job's own volume.

        A job that has run on another machine may never run here, so it gets its volume now.
        """
        is_imported = bool(volume.target.attempt) and self._staging.has_imported(volume)

        async def make_pod() -> Object:
            if is_imported:
                for claim in volume_claims(self._installation, volume):
                    await self._api.create("persistentvolumeclaims", claim)
            # An unbound volume would be created on the helper's node, not where the GPUs are.
            elif not await self.exists(volume):
                raise NotFound(f"{volume.job_name} has no files yet, since it has not run.")
            claims = list(map(self._installation.claim_name, (volume.data_id, volume.workspace_id)))
            node = states.node_holding(claims, (await self._pods.now()).values())
            return helper_pod(self._installation, volume, node)

        async with self.helpers.shell(volume.data_id, make_pod) as shell:
            if is_imported:
                async with self._delivering[volume.workspace_id]:
                    await self._put_staged(shell, volume)
                    await shell.run("keep the files", _MARK_AND_FLUSH, within_s=math.inf)
                    await asyncio.to_thread(self._staging.clear, volume)
            yield shell

    async def exists(self, volume: VolumeRef) -> bool:
        claim = await self._api.get(
            "persistentvolumeclaims", self._installation.claim_name(volume.data_id)
        )
        return bool(claim) and not states.is_deleting(claim) and claim["status"]["phase"] == "Bound"

    async def remove(self, data_id: str) -> None:
        await self.helpers.dismiss(data_id, even_in_use=True)
        await self._api.delete("persistentvolumeclaims", self._installation.claim_name(data_id))
        await asyncio.to_thread(self._staging.clear, VolumeRef(Target("", 0), data_id, data_id))

    async def read(self, volume: VolumeRef, path: str, or_empty: bool) -> Chunks:
        """Stream `path` as a tar. With `or_empty`, a path that is not there is an empty folder.

        Until a job has run, it has no volume, or one that was bound at once and has no folders.
        """
        _check_on_volume(path)
        if or_empty and not await self.exists(volume):
            yield _empty_folder(path)
            return
        try:
            async with (
                self.shell(volume) as shell,
                aclosing(shell.stream(f"read {path}", _READ, path)) as chunks,
            ):
                async for chunk in chunks:
                    yield chunk
        except ScriptFailed as error:
            if error.exit_code != _EXIT_ABSENT:
                raise
            if not or_empty:
                raise NotFound(f"{volume.job_name} has no {path}.") from error
            yield _empty_folder(path)

    async def write(self, volume: VolumeRef, folder: str, tar: AsyncIterator[bytes]) -> None:
        _check_on_volume(folder)
        async with self.shell(volume) as shell:
            await _unpack(shell, (chunk async for chunk in tar), _UNPACK, folder)

    async def deliver(self, pod: str, container: str, volume: VolumeRef) -> None:
        """Copy the staged files into a container of the pod, then mark the upload as done.

        The pod goes on once it sees that mark.
        """
        shell = shell_in(self._api, pod, container)
        async with self._delivering[volume.workspace_id]:
            await self._put_staged(shell, volume)
            # The mark ends an init container, and the script with it.
            with suppress(Conflict, Unavailable):
                await shell.run("start the job", f": >{UPLOADED}")

    async def _put_staged(self, shell: Shell, volume: VolumeRef) -> None:
        for top, folder in self._staging.waiting_for(volume).items():
            (folder / _COMPLETE_MARK).write_text("\n")
            names = [
                *sorted({entry.name for entry in folder.iterdir()} - {_COMPLETE_MARK}),
                _COMPLETE_MARK,
            ]
            await _unpack(shell, owners.packed(folder, names), _UPLOAD, top, _COMPLETE_MARK)
