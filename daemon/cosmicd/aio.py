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
    """Start a background task, and keep a reference so that it is not garbage-collected."""
    task = asyncio.create_task(work)
    _background.add(task)
    task.add_done_callback(_background.discard)
    return task


async def run_shielded(work: Coroutine[Any, Any, T]) -> T:
    """Await `work`, which continues in the background if the caller is cancelled.

    In that case any error that it raises is dropped.
    """
    task = spawn(work)
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    return await asyncio.shield(task)


async def even_if_cancelled(work: Coroutine[Any, Any, T]) -> T:
    """Await `work`, and delay the caller's cancellation until the work has ended."""
    task = spawn(work)
    try:
        return await asyncio.shield(task)
    finally:
        await asyncio.wait([task])


@asynccontextmanager
async def running(*work: Awaitable[Any]) -> AsyncIterator[list[asyncio.Task[Any]]]:
    """Run `work` as tasks during the `async with` block, and cancel unfinished ones at its end."""
    tasks = [asyncio.ensure_future(awaitable) for awaitable in work]
    try:
        yield tasks
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def first(*work: Awaitable[Any]) -> Any:
    """Return the result (or raise the error) of the first to finish, and cancel the rest."""
    async with running(*work) as tasks:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task in done).result()


async def within(seconds: float, what: str, work: Awaitable[T]) -> T:
    """Await `work` with a timeout. If it expires, raise Unavailable, naming `what`."""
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
    """Run all of `work` concurrently, and raise the first error only after all have finished."""
    for result in await asyncio.gather(*work, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result


async def ready(descriptor: int, to_write: bool = False) -> None:
    """Wait until a file descriptor is readable, or writable if `to_write` is set."""
    loop, event = asyncio.get_running_loop(), asyncio.Event()
    (loop.add_writer if to_write else loop.add_reader)(descriptor, event.set)
    try:
        await event.wait()
    finally:
        (loop.remove_writer if to_write else loop.remove_reader)(descriptor)


async def wait_at_most(seconds: float, event: asyncio.Event) -> None:
    """Wait until `event` is set. After `seconds`, set it and return."""
    timer = asyncio.get_running_loop().call_later(seconds, event.set)
    try:
        await event.wait()
    finally:
        timer.cancel()


async def iterate_in_thread(items: Iterator[T]) -> AsyncGenerator[T, None]:
    """Yield the items of a blocking iterator, fetching each one in a worker thread."""
    while (item := await asyncio.to_thread(lambda: next(items, None))) is not None:
        yield item


def iterate_from_thread(items: AsyncIterator[T]) -> Iterator[T]:
    """Wrap an async iterator as a blocking one, for a worker thread to consume.

    Call this function on the event loop.
    """
    loop = asyncio.get_running_loop()

    async def take() -> T | None:
        return await anext(items, None)

    return iter(lambda: asyncio.run_coroutine_threadsafe(take(), loop).result(), None)


@asynccontextmanager
async def as_blocking_iterator(items: AsyncGenerator[T, None]) -> AsyncIterator[Iterator[T]]:
    """Wrap an async generator as a blocking iterator, for a worker thread to consume.

    The generator is closed when the block ends, even if the thread is waiting for an item.
    """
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
