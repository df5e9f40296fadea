"""A throw-away container is removed however its user ends."""

import asyncio

import pytest

from cosmic.protocol.errors import Unavailable
from cosmicd.backends.docker.engine import throwaway
from cosmicd.backends.docker.engine.connection import Engine
from cosmicd.backends.docker.engine.host import Host

pytestmark = pytest.mark.anyio


class SlowEngine(Engine):
    """An engine that has a container from the moment of the request, and replies when told."""

    def __init__(self):
        super().__init__("installation", "")
        self.containers, self.asked = set(), asyncio.Event()
        self.reply = asyncio.get_running_loop().create_future()

    async def host(self):
        return Host()

    async def create(self, config, name=None):
        self.containers.add("id")
        self.asked.set()
        return await self.reply

    async def remove_container(self, name):
        self.containers.remove(name)


async def use(engine):
    async with throwaway.container(engine, "image"):
        await asyncio.Event().wait()


async def test_a_container_is_removed_if_its_user_is_cancelled_during_its_creation():
    engine = SlowEngine()
    using = asyncio.create_task(use(engine))
    await engine.asked.wait()
    using.cancel()
    engine.reply.set_result("id")
    with pytest.raises(asyncio.CancelledError):
        await using
    assert not engine.containers


async def test_a_failed_creation_raises_the_engines_own_error():
    engine = SlowEngine()
    engine.reply.set_exception(Unavailable("The engine is down."))
    with pytest.raises(Unavailable, match="down"):
        await use(engine)
