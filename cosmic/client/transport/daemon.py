"""Requests to the daemon."""

from __future__ import annotations

import base64
import json
import os
import socket
import ssl
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPResponse
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from cosmic import PROTOCOL
from cosmic.client.transport import private
from cosmic.client.transport.logins import FROM_INSIDE, Login
from cosmic.client.transport.reconnect import retrying
from cosmic.protocol import errors

_PROTOCOL = "Cosmic-Protocol"


def route(*parts: object, **query: object) -> str:
    """Build an API path under /v1, escaping its parts and leaving out query values of None."""
    if any(part == "" or "/" in str(part) for part in parts):
        kind = str(parts[0]).removesuffix("s")
        raise errors.NotFound(f"No {kind} has the name or id {parts[1]!r}.")
    for text in map(str, (*parts, *query.values())):
        if text.encode(errors="replace").decode() != text:
            raise errors.Invalid(f"{text!a} is not valid UTF-8. Rename it, or name its folder.")
    path = "/".join(quote(str(part), safe="") for part in parts)
    parameters = {name: value for name, value in query.items() if value is not None}
    return f"/v1/{path}?{urlencode(parameters, doseq=True)}" if parameters else f"/v1/{path}"


def lost(error: object) -> errors.Disconnected:
    """Return the error for a lost connection to the daemon."""
    return errors.Disconnected(f"The connection to the daemon was lost ({error}).")


_CUT_OFF = (ConnectionResetError, HTTPException, ssl.SSLError, TimeoutError)


def _refusal(reply: HTTPResponse) -> errors.CosmicError:
    """Return the error that a failed reply stands for."""
    try:
        error = errors.from_wire(json.load(reply)["error"])
    except (ValueError, KeyError, TypeError):
        status = f"{reply.status} {reply.reason}"
        if reply.status in (502, 503, 504):
            return lost(f"its proxy says {status}")
        return errors.CosmicError(
            f"The answer was {status}, and not from a cosmicac daemon. Check the address, and any "
            "proxy's settings against docs/reference/team.md."
        )
    if isinstance(error, errors.Incompatible) and reply.getheader(_PROTOCOL) != str(PROTOCOL):
        return errors.Incompatible(
            f"{error} Over ssh, `cosmicac login ssh://HOST --install` does that. A daemon takes "
            "up an upgrade once it is restarted."
        )
    return error


class Transport:
    """The way to one daemon. Each request makes a connection of its own."""

    def __init__(
        self, login: Login | None, start_daemon: bool = True, prompts: bool = True
    ) -> None:
        """Use a login's daemon, or the private daemon if there is no login.

        `prompts` is whether ssh may ask questions on the terminal.
        """
        self._prompts = prompts
        self.url = login.url if login else "local"
        self.ssh_url = login.url if login and login.is_ssh else None
        login = None if self.ssh_url else login
        self._login = login
        self._start_daemon = start_daemon
        self.job_key = login.key if login and login.url == FROM_INSIDE else None
        self._address = urlsplit(login.url if login else "http://localhost")
        self._headers = {"Host": self._address.netloc}
        if login:
            self._headers["Authorization"] = f"Bearer {login.key}"

    def _headers_for(self, path: str) -> dict[str, str]:
        # A daemon of any protocol can be asked about itself, so that it can be stopped.
        is_about_daemon = path == route("daemon")
        return self._headers if is_about_daemon else self._headers | {_PROTOCOL: str(PROTOCOL)}

    def may_be_starting(self) -> bool:
        """Return whether the daemon is one that starts on demand, on a machine that answers."""
        if self.ssh_url:
            from cosmic.client.transport.ssh import connections

            return connections.answers(self.ssh_url)
        return self._login is None

    def _connect(self) -> socket.socket:
        if self.job_key:
            return private.connect_from_inside()
        if self.ssh_url:
            from cosmic.client.transport.ssh import connections

            return connections.connect(self.ssh_url, prompts=self._prompts)
        if self._login:
            from cosmic.client.transport import remote

            return remote.connect(self._login)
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
        """Send one request, and yield its reply for the caller to read."""
        connection = HTTPConnection("localhost")
        connection.sock = self._connect()
        try:
            # The daemon may refuse before the whole body is sent. Its reply then says more than
            # the failed write does.
            with suppress(ConnectionError, ssl.SSLError):
                connection.request(
                    method, self._address.path + path, body, {**self._headers_for(path), **headers}
                )
            reply = connection.getresponse()
            if reply.status >= 300:
                raise _refusal(reply)
            yield reply
        except _CUT_OFF as error:
            raise lost(type(error).__name__) from error
        finally:
            connection.close()

    def upgrade(self, path: str) -> socket.socket:
        """Open a websocket, and return its socket. The daemon sends no frame before we do."""
        headers = {
            "Connection": "Upgrade",
            "Upgrade": "websocket",
            "Sec-WebSocket-Version": "13",
            "Sec-WebSocket-Key": base64.b64encode(os.urandom(16)).decode(),
        }
        connection = HTTPConnection("localhost")
        connection.sock = stream = self._connect()
        try:
            connection.request(
                "GET", self._address.path + path, headers=self._headers_for(path) | headers
            )
            with connection.getresponse() as reply:
                if reply.status == HTTPStatus.SWITCHING_PROTOCOLS:
                    return stream
                refusal = _refusal(reply)
        except (OSError, HTTPException) as error:
            connection.close()
            raise lost(type(error).__name__) from error
        connection.close()
        raise refusal

    def get(self, *parts: object, **query: object) -> Any:
        """Return the decoded reply to a GET of the `route` with these parts and this query."""
        return self.call("GET", route(*parts, **query))

    def call(self, method: str, path: str, body: object = None) -> Any:
        """Send a JSON request, and return the decoded reply.

        Every such request is safe to repeat and is retried, so a restart of the daemon goes unseen.
        """
        headers = {"Content-Type": "application/json", "Idempotency-Key": os.urandom(12).hex()}
        content = None if body is None else json.dumps(body).encode()

        def attempt() -> Any:
            with self.open(method, path, content, headers) as reply:
                return json.loads(reply.read() or b"null")

        return retrying(attempt)
