"""This installation's pods, kept current by one watch."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from cosmic.protocol.errors import Unavailable
from cosmicd.backends.kubernetes.api.connection import Api, Object, Refused

_GONE = 410


class Pods:
    """A cache of the pods that match a label selector."""

    def __init__(self, api: Api, selector: str) -> None:
        self.on_change: Callable[[], None] = lambda: None
        self.version: str | None = None
        """The resource version that the watch resumes from. If None, pods are listed first."""
        self._api = api
        self._selector = selector
        self._by_name: dict[str, Object] = {}
        self._problem: str | None = None
        self._news = asyncio.Event()

    async def now(self) -> dict[str, Object]:
        """Return the cached pods by name. This makes no request, but `watch` must be running."""
        while not (self.version or self._problem):
            await self.news()
        if self._problem:
            raise Unavailable(self._problem)
        return self._by_name

    async def news(self, at_most_s: float = 1) -> None:
        """Wait for the next change, or for `at_most_s` seconds."""
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._news.wait(), at_most_s)

    def changed(self) -> None:
        """Wake the callers of `news`, and call `on_change`."""
        news, self._news = self._news, asyncio.Event()
        news.set()
        self.on_change()

    def note(self, pod: Object) -> None:
        """Add a pod that we have just created, which the watch may not have reported yet."""
        if pod:
            self._by_name.setdefault(pod["metadata"]["name"], pod)

    async def watch(self) -> None:
        while True:
            try:
                await self._follow()
            except Exception as error:
                self.version = None
                if not (isinstance(error, Refused) and error.status == _GONE):
                    self._problem = str(error)
                    self.changed()
                    raise
            await asyncio.sleep(0.25)

    async def _follow(self) -> None:
        path = self._api.path("pods")
        if self.version is None:
            listed = await self._api.call("GET", path, labelSelector=self._selector)
            self._by_name = {pod["metadata"]["name"]: pod for pod in listed["items"]}
            self.version, self._problem = str(listed["metadata"]["resourceVersion"]), None
            self.changed()
        events = self._api.watch(path, labelSelector=self._selector, resourceVersion=self.version)
        async for event in events:
            pod = event["object"]
            self.version = pod["metadata"]["resourceVersion"]
            if event["type"] == "DELETED":
                self._by_name.pop(pod["metadata"]["name"], None)
            elif event["type"] != "BOOKMARK":
                self._by_name[pod["metadata"]["name"]] = pod
            self.changed()
