"""A job's volume, reached without the job: through a helper pod, or an init container."""

import asyncio
import math
import secrets
import time
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress

from cosmic.protocol.errors import Conflict, CosmicError, NotFound, Unavailable
from cosmicd import aio, tar_streams
from cosmicd.backends.host import local_tar
from cosmicd.backends.kubernetes import states
from cosmicd.backends.kubernetes.access.process import shell_in
from cosmicd.backends.kubernetes.api.connection import Api
from cosmicd.backends.kubernetes.api.pods import Pods
from cosmicd.backends.kubernetes.manifests import (
    HELPER_LABEL,
    UPLOADED,
    VOLUME_DIR,
    Manifests,
    VolumeRef,
)
from cosmicd.backends.kubernetes.storage.staging import Staging
from cosmicd.backends.shell import ScriptFailed, Shell
from cosmicd.guest.paths import WORKSPACE
from cosmicd.guest.scripts import script_text
from cosmicd.model.observation import Target
from cosmicd.tar_streams import Chunks

_START_S = 120
# `jobs results` and `metrics` tend to come together, and each new pod takes seconds.
_LINGER_S = 30
_EXIT_ABSENT = 44
_GNU_TAR = script_text("files/gnu_tar.sh")
_READ = _GNU_TAR + script_text("kubernetes/read_archive.sh")
_UNPACK = 'umask 0; mkdir -p "$1" && tar ${gnu_tar:+--xattrs} -xpf - -C "$1"'
_UPLOAD = f'[ -e {UPLOADED} ] || {{ {_UNPACK} && read -r _ <"$1/$2" && rm "$1/$2"; }}'
_COMPLETE_MARK = ".cosmic-whole"


def _check_on_volume(path: str) -> None:
    if not f"{path}/".startswith((f"{WORKSPACE}/", f"{VOLUME_DIR}/")):
        raise NotFound(
            f"{path} needs a running job that has tar. Only {WORKSPACE} and {VOLUME_DIR} are on "
            "its volume."
        )


async def _unpack(shell: Shell, tar: Chunks, script: str, *arguments: str) -> None:
    """Give a tar to a script that unpacks it, in a form that the helper image's tar can read."""
    if not await shell.run("unpack the files", f'{_GNU_TAR}printf %s "$gnu_tar"'):
        tar = tar_streams.for_any_tar(tar)
    async with aclosing(tar):
        script = _GNU_TAR + script
        await shell.run("unpack the files", script, *arguments, stdin=tar, within_s=math.inf)


class Volumes:
    """Reads and writes jobs' volumes, and manages the helper pods that mount them."""

    def __init__(self, api: Api, pods: Pods, manifests: Manifests, staging: Staging) -> None:
        self._staging = staging
        self._api = api
        self._pods = pods
        self._manifests = manifests
        self._helpers: dict[str, str] = {}
        """The helper pods' names, by the id of the job's own volume."""
        self._users: Counter[str] = Counter()
        self._locks = aio.Locks()
        self._timers: dict[str, asyncio.TimerHandle] = {}

    @asynccontextmanager
    async def shell(self, volume: VolumeRef) -> AsyncIterator[Shell]:
        """Open a shell in the volume's helper pod, which stays for a while after its last use."""
        data_id = volume.data_id
        self._users[data_id] += 1
        try:
            async with self._locks[data_id]:
                helper = await self._helper(volume)
            yield shell_in(self._api, helper, "files")
        finally:
            self._users[data_id] -= 1
            if timer := self._timers.get(data_id):
                timer.cancel()
            self._timers[data_id] = asyncio.get_running_loop().call_later(
                _LINGER_S, lambda: aio.spawn(self._dismiss_if_reachable(data_id))
            )

    async def exists(self, volume: VolumeRef) -> bool:
        claim = await self._api.get(
            "persistentvolumeclaims", self._manifests.claim_name(volume.data_id)
        )
        return bool(claim) and not states.is_deleting(claim) and claim["status"]["phase"] == "Bound"

    async def _helper(self, volume: VolumeRef) -> str:
        """Return the name of a running helper pod for the volume, and start one if need be."""
        pods, claim = await self._pods.now(), self._manifests.claim_name(volume.data_id)
        name = self._helpers.get(volume.data_id, "")
        if name not in pods or states.is_deleting(pods[name]) or states.is_over(pods[name], 0):
            # An unbound volume would be created on the helper's node, not where the GPUs are.
            if not await self.exists(volume):
                raise NotFound(f"{volume.job_name} has no files yet, since it has not run.")
            claims = claim, self._manifests.claim_name(volume.workspace_id)
            node = states.node_holding(claims, pods.values())
            name = self._helpers[volume.data_id] = f"{claim}-files-{secrets.token_hex(3)}"
            helper = self._manifests.helper_pod(volume, name, node)
            self._pods.note(await self._api.create("pods", helper))
        deadline, why = time.monotonic() + _START_S, None
        while (pod := (await self._pods.now()).get(name)) and time.monotonic() < deadline:
            if "running" in states.container_state(pod):
                return name
            if failure := states.start_failure(pod, time.time()):
                raise CosmicError(failure[1])
            why = states.waiting(pod, time.time(), False).message
            await self._pods.news()
        raise Unavailable(f"The pod that reads the job's volume did not start. {why or ''}")

    async def remove(self, data_id: str) -> None:
        await self.dismiss(data_id, even_in_use=True)
        await self._api.delete("persistentvolumeclaims", self._manifests.claim_name(data_id))
        await asyncio.to_thread(self._staging.clear, VolumeRef(Target("", 0), data_id, data_id))

    async def dismiss(self, data_id: str, even_in_use: bool = False) -> None:
        """Delete the volume's helper pod, unless it is in use.

        A helper may hold the volume on one node while the job is to start on another.
        """
        if self._users[data_id] and not even_in_use:
            return
        self._helpers.pop(data_id, None)
        if not self._users[data_id]:
            del self._users[data_id]
            self._timers.pop(data_id, None)
        for name, pod in list((await self._pods.now()).items()):
            if pod["metadata"]["labels"].get(HELPER_LABEL) == data_id:
                await self._api.delete("pods", name)

    async def _dismiss_if_reachable(self, data_id: str) -> None:
        with suppress(CosmicError):
            await self.dismiss(data_id)

    async def dismiss_strays(self) -> None:
        """Delete the helper pods left behind by a killed daemon."""
        with suppress(CosmicError):
            for pod in list((await self._pods.now()).values()):
                if data_id := pod["metadata"]["labels"].get(HELPER_LABEL):
                    await self.dismiss(data_id)

    async def read(self, volume: VolumeRef, path: str) -> AsyncGenerator[bytes, None]:
        _check_on_volume(path)
        try:
            async with (
                self.shell(volume) as shell,
                aclosing(shell.stream(f"read {path}", _READ, path)) as chunks,
            ):
                async for chunk in chunks:
                    yield chunk
        except ScriptFailed as error:
            if error.exit_code == _EXIT_ABSENT:
                raise NotFound(f"{volume.job_name} has no {path}.") from error
            raise

    async def write(self, volume: VolumeRef, folder: str, tar: AsyncIterator[bytes]) -> None:
        _check_on_volume(folder)
        async with self.shell(volume) as shell:
            await _unpack(shell, (chunk async for chunk in tar), _UNPACK, folder)

    async def deliver(self, pod: str, volume: VolumeRef) -> None:
        """Copy the staged files into the pod's init container, then mark the upload as done.

        The init container ends once it sees that mark.
        """
        shell = shell_in(self._api, pod, "files")
        for top, folder in self._staging.waiting_for(volume).items():
            (folder / _COMPLETE_MARK).write_text("\n")
            names = [
                *sorted({entry.name for entry in folder.iterdir()} - {_COMPLETE_MARK}),
                _COMPLETE_MARK,
            ]
            await _unpack(shell, local_tar.packed(folder, names), _UPLOAD, top, _COMPLETE_MARK)
        # The mark ends the container, and the script with it.
        with suppress(Conflict, Unavailable):
            await shell.run("start the job", f": >{UPLOADED}")
