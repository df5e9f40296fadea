"""The cluster's nodes, listed when they are needed and not more often than every few seconds."""

import asyncio
import math
import time

from cosmicd.backends.kubernetes import inventory
from cosmicd.backends.kubernetes.api.connection import Api, Object

_FRESH_S = 10
_NVIDIA = "nvidia"


class Nodes:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._known: list[Object] = []
        self._listed_at = -math.inf
        self._listing = asyncio.Lock()

    async def now(self) -> list[Object]:
        async with self._listing:
            if time.monotonic() > self._listed_at + _FRESH_S:
                listed = await self._api.call("GET", "/api/v1/nodes", resourceVersion="0")
                self._known = sorted(listed["items"], key=lambda node: node["metadata"]["name"])
                self._listed_at = time.monotonic()
        return self._known

    async def gpu_runtime_class(self) -> str | None:
        """Where it is not the default, as on k3s, a pod without it starts with no GPU and no error.

        Raises `Refused` under a role that may not look.
        """
        path = f"/apis/node.k8s.io/v1/runtimeclasses/{_NVIDIA}"
        return _NVIDIA if await self._api.call("GET", path, harmless=404) else None

    def type_held_by(self, pod: Object) -> str | None:
        return inventory.type_held_by(pod, self._known)
