"""Small asyncio tools that the layers share."""

import asyncio
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Awaitable,
    Coroutine,
    Hashable,
    Iterable,
    Iterator,
)
from contextlib import asynccontextmanager
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from cosmic.protocol.errors import Unavailable

T = TypeVar("T")

_background: set[asyncio.Task[Any]] = set()


def spawn(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Start a task that nobody waits for. The loop alone would let it be collected."""
    task = asyncio.create_task(work)
    _background.add(task)
    task.add_done_callback(_background.discard)
    return task


async def to_the_end(work: Coroutine[Any, Any, T]) -> T:
    """The work goes on if its caller is cancelled, and any error of its is then dropped."""
    task = spawn(work)
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    return await asyncio.shield(task)


async def even_if_cancelled(work: Coroutine[Any, Any, T]) -> T:
    """A caller that is cancelled goes on only once the work has ended."""
    task = spawn(work)
    try:
        return await asyncio.shield(task)
    finally:
        await asyncio.wait([task])


@asynccontextmanager
async def running(*work: Awaitable[Any]) -> AsyncIterator[list[asyncio.Task[Any]]]:
    """Run the work beside the block, and cancel what is left of it at the end."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        yield tasks
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def first(*work: Awaitable[Any]) -> Any:
    """The result or error of whichever ends first. The rest are cancelled."""
    async with running(*work) as tasks:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task in done).result()


async def within(seconds: float, what: str, work: Awaitable[T]) -> T:
    # Before Python 3.12, wait_for swallows a cancellation that comes just as the work ends.
    async with running(work) as (task,):
        if (await asyncio.wait([task], timeout=seconds))[0]:
            result: T = task.result()
            return result
    raise Unavailable(f"{what} gave no answer in {seconds:g} s.")


class Locks:
    """A lock for each key, which is forgotten once nobody holds it or waits for it."""

    def __init__(self) -> None:
        self._locks: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()

    def __getitem__(self, key: Hashable) -> asyncio.Lock:
        return self._locks.setdefault(key, asyncio.Lock())


async def each(work: Iterable[Awaitable[Any]]) -> None:
    """Let all of the work end, side by side, and only then raise the first error."""
    for result in await asyncio.gather(*work, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result


async def ready(descriptor: int, to_write: bool = False) -> None:
    loop, event = asyncio.get_running_loop(), asyncio.Event()
    (loop.add_writer if to_write else loop.add_reader)(descriptor, event.set)
    try:
        await event.wait()
    finally:
        (loop.remove_writer if to_write else loop.remove_reader)(descriptor)


async def wait_at_most(seconds: float, event: asyncio.Event) -> None:
    timer = asyncio.get_running_loop().call_later(seconds, event.set)
    try:
        await event.wait()
    finally:
        timer.cancel()


async def iterate_in_thread(items: Iterator[T]) -> AsyncGenerator[T, None]:
    while (item := await asyncio.to_thread(lambda: next(items, None))) is not None:
        yield item


def iterate_from_thread(items: AsyncIterator[T]) -> Iterator[T]:
    """Call on the loop; consume in a thread."""
    loop = asyncio.get_running_loop()

    async def take() -> T | None:
        return await anext(items, None)

    return iter(lambda: asyncio.run_coroutine_threadsafe(take(), loop).result(), None)


@asynccontextmanager
async def lent_to_thread(items: AsyncGenerator[T, None]) -> AsyncIterator[Iterator[T]]:
    """Give a thread the items, and close them at the end, even while the thread waits for one."""
    loop = asyncio.get_running_loop()
    taking: asyncio.Task[T | None] | None = None
    is_over = False

    async def take() -> T | None:
        nonlocal taking
        if is_over:
            raise asyncio.CancelledError
        taking = asyncio.current_task()
        return await anext(items, None)

    try:
        yield iter(lambda: asyncio.run_coroutine_threadsafe(take(), loop).result(), None)
    finally:
        is_over = True
        # A generator cannot be closed while it is being awaited.
        if taking and taking.cancel():
            await asyncio.wait([taking])
        await items.aclose()
