"""The daemon's asyncio tools."""

import asyncio

import pytest

from cosmicd import aio

pytestmark = pytest.mark.anyio


async def test_a_cancelled_copy_closes_its_source_while_its_thread_waits_for_more():
    is_waiting, closed = asyncio.Event(), []

    async def source():
        try:
            yield b"first"
            is_waiting.set()
            await asyncio.Future()
        finally:
            closed.append(True)

    async def copy():
        async with aio.as_blocking_iterator(source()) as chunks:
            await asyncio.to_thread(list, chunks)

    copying = asyncio.create_task(copy())
    await is_waiting.wait()
    copying.cancel()
    with pytest.raises(asyncio.CancelledError):
        await copying
    assert closed
