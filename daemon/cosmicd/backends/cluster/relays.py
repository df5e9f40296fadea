"""The way from `cosmicac` inside a cluster's job to the daemon, which no node need reach.

The command's first use is noted in the job's record. From then on the daemon keeps a process in the
job, which brings the client and passes on the connections made to a socket there.
"""

import asyncio
import io
import socket
import threading
import zipfile
from collections.abc import Mapping
from contextlib import closing, suppress
from functools import cache

from cosmic import paths
from cosmic.multiplexer import Multiplexer
from cosmic.protocol.errors import CosmicError
from cosmic.protocol.frames import CHUNK
from cosmicd import aio
from cosmicd.backends import client_bundle
from cosmicd.backends.cluster.shell import chunks_of
from cosmicd.backends.interface.access import Access, Process
from cosmicd.failures import report
from cosmicd.guest.scripts import script_text
from cosmicd.model.observation import Observation, Target

_START = client_bundle.FIND_PYTHON + script_text("runtime/start_relay.sh")
_RELAY = script_text("runtime/relay.py")
_MOST_CONNECTIONS = 64
_MAX_PAUSE_S = 30


class Relays:
    def __init__(self, access: Access) -> None:
        self._access = access
        self._tasks: dict[Target, asyncio.Task[None]] = {}

    def keep_for(self, seen: Mapping[Target, Observation]) -> None:
        for target, each in seen.items():
            if each.calls_daemon and target not in self._tasks:
                self._tasks[target] = aio.spawn(self._keep(target))

    def forget(self, job_id: str) -> None:
        for target in [each for each in self._tasks if each.job_id == job_id]:
            self._tasks.pop(target).cancel()

    async def _keep(self, target: Target) -> None:
        clock, pause_s = asyncio.get_running_loop().time, 1.0
        while True:
            began = clock()
            try:
                bundle = await asyncio.to_thread(_bundle)
                argv = ["/bin/sh", "-c", _START, "cosmicac", _RELAY, str(len(bundle))]
                with closing(await self._access.exec(target, argv)) as process:
                    async for chunk in chunks_of(bundle):
                        await process.write(chunk)
                    await _serve(process)
            except (CosmicError, OSError):
                pass  # It is ending, or the cluster does not answer.
            except Exception as error:
                report(f"The relay of job {target.job_id}", error)
            pause_s = 1 if clock() - began > _MAX_PAUSE_S else min(2 * pause_s, _MAX_PAUSE_S)
            await asyncio.sleep(pause_s)


@cache
def _bundle() -> bytes:
    with zipfile.ZipFile(zipped := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as bundle:
        for name, content in client_bundle.files():
            bundle.writestr(str(name), content)
    return zipped.getvalue()


def _dial(_: bytes) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    with suppress(OSError), paths.socket_address(paths.jobs_socket()) as address:
        connection.connect(address)
    return connection


def _multiplex(link: socket.socket) -> None:
    with suppress(OSError), link, link.makefile("rb") as reader, link.makefile("wb") as writer:
        Multiplexer(reader, writer, _dial, _MOST_CONNECTIONS).run()
        link.shutdown(socket.SHUT_RDWR)


async def _serve(process: Process) -> None:
    async def inward() -> None:
        while data := await loop.sock_recv(ours, CHUNK):
            await process.write(data)

    async def outward() -> None:
        while data := await process.read(1):
            await loop.sock_sendall(ours, data)

    async def discard_complaints() -> None:
        while await process.read(2):
            pass

    loop, (ours, theirs) = asyncio.get_running_loop(), socket.socketpair()
    threading.Thread(target=_multiplex, args=[theirs], daemon=True).start()
    with ours:
        ours.setblocking(False)
        async with aio.running(discard_complaints()):
            await aio.first(inward(), outward())
