"""Requests to the daemon."""

from __future__ import annotations

import base64
import json
import os
import socket
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPResponse
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

from cosmic import errors
from cosmic.client import private

TRIES = 5

T = TypeVar("T")


def route(*parts: object, **query: object) -> str:
    """A path under /v1. Its parts and values stay text, whatever is in them."""
    if any(part == "" or "/" in str(part) for part in parts):
        raise errors.NotFound(f"No job has the name or id {parts[1]!r}.")
    for text in map(str, (*parts, *query.values())):
        if text.encode(errors="replace").decode() != text:
            raise errors.Invalid(f"{text!a} is not valid UTF-8. Rename it, or name its folder.")
    path = "/".join(quote(str(part), safe="") for part in parts)
    given = {name: value for name, value in query.items() if value is not None}
    return f"/v1/{path}?{urlencode(given)}" if given else f"/v1/{path}"


def lost(error: object) -> errors.Disconnected:
    return errors.Disconnected(f"The connection to the daemon was lost ({error}).")


def retrying(attempt: Callable[[], T]) -> T:
    for _ in range(TRIES - 1):
        with suppress(errors.Disconnected):
            return attempt()
        time.sleep(0.1)
    return attempt()


class Transport:
    def __init__(self, start_daemon: bool = True) -> None:
        if os.environ.get("COSMIC_URL"):
            raise errors.Invalid(
                "COSMIC_URL is set, but this version has no remote access. Unset it."
            )
        self._start_daemon = start_daemon

    def connect(self) -> socket.socket:
        if self._start_daemon:
            return private.connect()
        if connection := private.connect_if_running():
            return connection
        raise errors.NotFound("The daemon is not running. The next command starts it.")

    @contextmanager
    def open(
        self,
        method: str,
        path: str,
        body: bytes | Iterable[bytes] | None = None,
        headers: Mapping[str, str] = {},
    ) -> Iterator[HTTPResponse]:
        """One request, with its reply left to be read."""
        connection = HTTPConnection("localhost")
        connection.sock = self.connect()
        try:
            # A refusal can come before the whole body is sent, and says more.
            with suppress(ConnectionError):
                connection.request(method, path, body, headers)
            reply = connection.getresponse()
            if reply.status >= 400:
                raise errors.from_wire(json.load(reply)["error"])
            yield reply
        except (ConnectionResetError, HTTPException) as error:
            raise lost(type(error).__name__) from error
        finally:
            connection.close()

    def upgrade(self, path: str) -> socket.socket:
        """A connection on which websocket frames follow. The daemon sends none before we do."""
        headers = {
            "Connection": "Upgrade",
            "Upgrade": "websocket",
            "Sec-WebSocket-Version": "13",
            "Sec-WebSocket-Key": base64.b64encode(os.urandom(16)).decode(),
        }
        connection = HTTPConnection("localhost")
        connection.sock = stream = self.connect()
        try:
            connection.request("GET", path, headers=headers)
            with connection.getresponse() as reply:
                if reply.status == HTTPStatus.SWITCHING_PROTOCOLS:
                    return stream
        except (OSError, HTTPException) as error:
            connection.close()
            raise lost(type(error).__name__) from error
        connection.close()
        raise errors.CosmicError(
            f"The daemon refused the stream ({reply.status} {reply.reason}). "
            "After an upgrade, run `cosmicac daemon stop`."
        )

    def call(self, method: str, path: str, body: object = None) -> Any:
        """A JSON request. Every one is safe to repeat, so a restart of the daemon goes unseen."""
        headers = {"Content-Type": "application/json", "Idempotency-Key": os.urandom(12).hex()}
        content = None if body is None else json.dumps(body).encode()

        def attempt() -> Any:
            with self.open(method, path, content, headers) as reply:
                return json.loads(reply.read() or b"null")

        return retrying(attempt)
