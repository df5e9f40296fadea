"""The ways from a job back to its ssh client, with no engine."""

import asyncio
import socket
from contextlib import ExitStack
from unittest.mock import AsyncMock

import asyncssh
import pytest

from cosmic.protocol.errors import Conflict
from cosmicd.backends.interface.access import Listening
from cosmicd.model.observation import Target
from cosmicd.streams.ssh.forwards import Forwards
from cosmicd.streams.ssh.listeners import Listener
from ssh import connected

pytestmark = pytest.mark.anyio


async def test_the_next_session_hears_why_each_was_refused():
    access = AsyncMock()

    def refuse(target, port):
        raise Conflict("No port." if port else "No agent.")

    access.listen.side_effect = refuse

    class Server(asyncssh.SSHServer):
        def server_requested(self, host, port):
            return forwards.listen_on_port(host, port)

    async def session(process):
        process.stdout.write("\n".join(await forwards.take_refusals()))
        process.exit(0)

    async with connected(Server, session) as (server, client):
        forwards = Forwards(access, Target("job", 1, 0), server)
        with pytest.raises(asyncssh.ChannelListenError):
            await client.forward_remote_port("localhost", 7000, "localhost", 9)
        port, agent = (await client.run("true")).stdout.splitlines()
    assert (port, agent) == ("No port.", "No agent.")


async def test_a_job_can_hold_only_so_many_connections_and_the_rest_wait():
    opened, refuse = asyncio.Queue(), asyncio.Event()

    async def open_channel(connection):
        opened.put_nowait(connection)
        await refuse.wait()
        raise ConnectionResetError

    listening = socket.create_server(("127.0.0.1", 0), backlog=200)
    listener = Listener(Listening([listening], "7000"), open_channel)
    with ExitStack() as clients:
        for _ in range(140):
            clients.enter_context(socket.create_connection(listening.getsockname()))
        for _ in range(300):  # Each turn of the loop could accept one.
            await asyncio.sleep(0)
        assert opened.qsize() == 128
        refuse.set()
        for _ in range(140):
            await opened.get()
    listener.close()
