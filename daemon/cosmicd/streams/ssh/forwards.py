"""`ssh -R` and `-A`: forwarding from a job back to the client."""

import asyncio
import socket

import asyncssh

from cosmic.protocol.errors import CosmicError, Invalid, TooMany
from cosmicd.backends.interface.access import Access
from cosmicd.model.observation import Target
from cosmicd.streams.ssh import internals
from cosmicd.streams.ssh.listeners import Listener, Streams

_MAX_PORTS = 64


class Forwards:
    """The remote port forwards and the agent forward of one ssh connection.

    asyncssh closes each listener when it is cancelled, or when the connection ends.
    """

    def __init__(
        self, access: Access, target: Target, connection: asyncssh.SSHServerConnection
    ) -> None:
        self._access = access
        self._target = target
        self._connection = connection
        self._ports: list[Listener] = []
        self._agent: Listener | None = None
        self._agent_lock = asyncio.Lock()
        self._refusals: list[str] = []
        internals.on_agent_request(connection, self._listen_for_agent)

    async def take_refusals(self) -> list[str]:
        """Wait for the pending forwarding requests, and return the reasons for any that failed.

        The protocol's refusals carry no reason, so the next session prints them.
        """
        await internals.global_requests_answered(self._connection)
        refusals, self._refusals = self._refusals, []
        return refusals

    def _refuse(self, error: CosmicError) -> None:
        self._refusals = [*self._refusals, str(error)][-_MAX_PORTS:]

    async def listen_on_port(self, host: str, port: int) -> Listener | None:
        """Listen on a port in the job for `ssh -R`. Returns None if that is refused.

        The port is on the job's loopback whatever `host` is, as with sshd's `GatewayPorts no`.
        """

        async def open_channel(accepted: socket.socket) -> Streams:
            caller = "127.0.0.1", 0
            # A cluster's connections arrive on a Unix socket.
            if accepted.family != socket.AF_UNIX:
                accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                caller = accepted.getpeername()[:2]
            # The client finds its forwarding by the host that it named.
            return await self._connection.open_connection(host, listener.get_port(), *caller)

        self._ports = [other for other in self._ports if other.is_open]
        try:
            if port > 65535:
                raise Invalid(f"There is no port {port}. Give one up to 65535.")
            if len(self._ports) >= _MAX_PORTS:
                raise TooMany(f"A connection can have {_MAX_PORTS} of -R. Open another.")
            listener = Listener(await self._access.listen(self._target, port), open_channel)
        except CosmicError as error:
            self._refuse(error)
            return None
        if self._connection.is_closed():
            listener.close()
            return None
        self._ports.append(listener)
        return listener

    async def _listen_for_agent(self) -> Listener | None:
        """Return the agent's socket in the job, which all of the connection's sessions share."""
        async with self._agent_lock:
            if self._agent is None:
                try:
                    file = await self._access.listen(self._target, None)
                    self._agent = Listener(file, lambda _: self._connection.open_agent_connection())
                except CosmicError as error:
                    self._refuse(error)
        return self._agent
