"""One ssh connection, carried by a stream."""

import ctypes
import logging
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache, partial

import asyncssh

from cosmicd import aio
from cosmicd.backends.interface.access import Access
from cosmicd.model.job import Job
from cosmicd.model.observation import Target
from cosmicd.streams.link import Link
from cosmicd.streams.ports import relay_socket
from cosmicd.streams.ssh.forwards import Forwards
from cosmicd.streams.ssh.listeners import Listener
from cosmicd.streams.ssh.login import ACCEPTED_VARIABLES
from cosmicd.streams.ssh.sessions import Session, serve_session
from cosmicd.streams.ssh.sftp import JobFiles
from cosmicd.streams.ssh.tunnels import open_tunnel

# Clients would choose ChaCha20, which is several times slower in asyncssh.
_CIPHERS = ["aes128-gcm@openssh.com", "aes256-gcm@openssh.com", "aes256-ctr"]
# OpenSSH's client says that its stdout has closed only to a server whose name begins like this.
# Without that, `ssh JOB.cosmic yes | head` would never end.
_VERSION = "OpenSSH_compatible cosmicac"

# At its default level, asyncssh would log every connection with its commands.
asyncssh.set_log_level(logging.WARNING)


@cache
def _host_key() -> asyncssh.SSHKey:
    """Generate a host key. The protocol needs one, but nobody checks it, so it is not saved."""
    return asyncssh.generate_private_key("ssh-ed25519")


def _return_memory() -> None:
    """Return freed memory to the system.

    glibc keeps what a transfer's buffers took, which would swell an idle daemon by a quarter.
    """
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


class _Server(asyncssh.SSHServer):
    """The ssh server for one connection.

    Requests with no override here are refused: Unix sockets and tunnel devices.
    """

    def __init__(self, access: Access, job: Job, target: Target) -> None:
        self._access = access
        self._job = job
        self._target = target
        self._forwards: Forwards
        self._sessions: set[Session] = set()

    def connection_made(self, conn: asyncssh.SSHServerConnection) -> None:
        self._forwards = Forwards(self._access, self._target, conn)

    def begin_auth(self, username: str) -> bool:
        """Skip authentication, since the client was already allowed to open the stream."""
        return False

    def connection_requested(
        self, dest_host: str, dest_port: int, orig_host: str, orig_port: int
    ) -> Awaitable[asyncssh.SSHTCPSession[bytes]]:
        return open_tunnel(self._access, self._target, dest_host, dest_port)

    async def server_requested(self, listen_host: str, listen_port: int) -> Listener | bool:
        return await self._forwards.listen_on_port(listen_host, listen_port) or False

    async def serve_session(self, session: Session) -> None:
        self._sessions.add(session)
        try:
            await serve_session(self._access, self._job, self._target, self._forwards, session)
            await session.channel.wait_closed()
        finally:
            self._sessions.remove(session)

    async def disconnect_after(
        self, run_ended: Callable[[], Awaitable[None]], connection: asyncssh.SSHServerConnection
    ) -> None:
        """Disconnect once the job's run has ended and every session has closed.

        Otherwise a ControlMaster would stay, and send every later ssh to the run that ended.
        """
        await run_ended()
        # The client may still have output and an exit status to receive.
        for session in list(self._sessions):
            await session.channel.wait_closed()
        connection.disconnect(asyncssh.DISC_BY_APPLICATION, "The job is no longer running.")


async def serve_ssh(
    link: Link, access: Access, job: Job, target: Target, run_ended: Callable[[], Awaitable[None]]
) -> None:
    """Serve one ssh connection to a job over `link`. `run_ended` returns when the run is over."""
    outer, inner = socket.socketpair()
    server = _Server(access, job, target)

    async def converse() -> None:
        with suppress(asyncssh.Error, OSError):
            connection = await asyncssh.run_server(
                inner,
                config=None,
                server_factory=lambda: server,
                server_version=_VERSION,
                server_host_keys=[_host_key()],
                process_factory=server.serve_session,
                sftp_factory=partial(JobFiles, access, target),
                encoding=None,
                line_editor=False,
                accept_env=ACCEPTED_VARIABLES,
                agent_forwarding=False,  # Forwards does it, with a socket in the job
                gss_host=None,
                encryption_algs=_CIPHERS,
                compression_algs=["none"],
            )
            async with aio.running(server.disconnect_after(run_ended, connection)):
                await connection.wait_closed()

    # However the stream ends, asyncssh sees its socket close, and closes its channels in turn.
    with outer:
        aio.spawn(converse()).add_done_callback(lambda _: _return_memory())
        await relay_socket(link, outer, half_close=False)
