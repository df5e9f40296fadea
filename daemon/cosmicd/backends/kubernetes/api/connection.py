"""The connection to the API server. Objects are the plain JSON that it speaks."""

import json
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlencode

import httpx2
import websockets
from lightkube import ConfigError
from websockets.asyncio.client import ClientConnection, connect

from cosmic.protocol.errors import Conflict, CosmicError, Unavailable
from cosmicd.backends.kubernetes.api.kubeconfig import read_kubeconfig

Object = dict[str, Any]

_WATCH_S = 45
"""The length of one watch. A watch that does not end on time reveals a silent server."""


class Refused(CosmicError):
    """The API server rejected a request, with the HTTP status `status`."""

    def __init__(self, status: int, cause: str) -> None:
        super().__init__(f"Kubernetes refused: {cause.rstrip('.')}.")
        self.status = status


def _failure(status: int, body: bytes) -> CosmicError:
    try:
        cause = str(json.loads(body)["message"])
    except (ValueError, KeyError, TypeError):
        cause = body[:300].decode(errors="replace")
    if status == 401:
        return Unavailable("Kubernetes does not accept our credentials. Renew the kubeconfig's.")
    if status >= 500 or status == 429:
        return Unavailable(f"Kubernetes is not ready: {cause}")
    return Refused(status, cause)


class Api:
    """A client of the API server, for one namespace."""

    def __init__(self, kubeconfig: str | None, context: str | None, namespace: str | None) -> None:
        self.arguments = [kubeconfig, context, namespace]
        cluster = read_kubeconfig(kubeconfig, context)
        self._settings, self.server = cluster.http_options, cluster.server
        self.namespace = namespace or cluster.namespace
        self.place = f"the namespace {self.namespace} of {self.server}"
        self._http = httpx2.AsyncClient(**self._settings)
        self._authorization: str | None = None

    def path(self, kind: str, *rest: str) -> str:
        group = "apis/networking.k8s.io/v1" if kind == "networkpolicies" else "api/v1"
        return "/".join(["", group, "namespaces", self.namespace, kind, *rest])

    @contextmanager
    def _reachable(self) -> Iterator[None]:
        """Turn connection errors into `Unavailable`."""
        try:
            yield
        except (httpx2.TransportError, OSError, ConfigError, websockets.InvalidHandshake) as error:
            is_silent = isinstance(error, httpx2.TimeoutException | TimeoutError)
            cause = "it is silent" if is_silent else str(error) or type(error).__name__
            raise Unavailable(f"Kubernetes does not answer at {self.server} ({cause}).") from error

    async def call(
        self, method: str, path: str, body: object = None, harmless: int = 0, **query: str
    ) -> Object:
        """Send a request and return its JSON reply, or {} if its status is `harmless`."""
        kind = "strategic-merge-patch+json" if method == "PATCH" else "json"
        with self._reachable():
            reply = await self._http.request(
                method,
                path,
                params=query,
                json=body,
                headers={"Content-Type": f"application/{kind}"},
            )
        self._authorization = reply.request.headers.get("Authorization", "")
        if reply.status_code == harmless:
            return {}
        if not reply.is_success:
            raise _failure(reply.status_code, reply.content)
        return dict(reply.json())

    async def create(self, kind: str, body: Object) -> Object:
        """Create an object and return it, or {} if it exists already."""
        return await self.call("POST", self.path(kind), body, harmless=409)

    async def get(self, kind: str, name: str) -> Object:
        """Return an object, or {} if it does not exist."""
        return await self.call("GET", self.path(kind, name), harmless=404)

    async def delete(self, kind: str, name: str, **options: object) -> Object:
        return await self.call("DELETE", self.path(kind, name), options, harmless=404)

    async def watch(self, path: str, **query: str) -> AsyncIterator[Object]:
        """Yield events until the server ends the watch. Fail if it stays silent past that."""
        query |= {"watch": "1", "allowWatchBookmarks": "1", "timeoutSeconds": str(_WATCH_S)}
        timeout = httpx2.Timeout(30, read=_WATCH_S + 10)
        with self._reachable():
            async with self._http.stream("GET", path, params=query, timeout=timeout) as reply:
                if not reply.is_success:
                    raise _failure(reply.status_code, await reply.aread())
                # aiter_lines would also split at line separators inside JSON strings.
                rest = b""
                async for chunk in reply.aiter_bytes():
                    *lines, rest = (rest + chunk).split(b"\n")
                    for event in map(json.loads, lines):
                        if event["type"] == "ERROR":
                            status = event["object"]
                            raise _failure(status["code"], json.dumps(status).encode())
                        yield event

    async def stream(
        self, pod: str, verb: str, query: Sequence[tuple[str, str]], version: int
    ) -> ClientConnection:
        """Open a websocket to a pod's `exec` or `portforward`, with that protocol version.

        exec needs version 5 to close its stdin, and portforward supports only version 4.
        """
        url = f"ws{self.server.removeprefix('http')}{self.path('pods', pod, verb)}"
        for tries_left in (1, 0):
            # Only an ordinary request fetches or renews the token.
            if self._authorization is None:
                await self.get("pods", pod)
            with self._reachable():
                try:
                    return await connect(
                        f"{url}?{urlencode(query)}",
                        ssl=self._settings["verify"] if url.startswith("wss") else None,
                        additional_headers={"Authorization": self._authorization}
                        if self._authorization
                        else None,
                        subprotocols=[websockets.Subprotocol(f"v{version}.channel.k8s.io")],
                        compression=None,
                        max_size=None,
                        open_timeout=30,
                        close_timeout=1,
                        # A slow reader on our side also delays the replies to pings.
                        ping_timeout=None,
                    )
                except websockets.InvalidStatus as refusal:
                    status = refusal.response.status_code
                    failure = _failure(status, bytes(refusal.response.body))
            if status != 401 or not tries_left:
                break
            self._authorization = None
        if status in (400, 404):
            raise Conflict("The job's container is not running.")
        raise failure
