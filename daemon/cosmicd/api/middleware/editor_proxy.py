"""A reverse proxy from browsers to the editors that run in jobs, routed by host name."""

import asyncio
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

import h11
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import Message, Receive, Scope, Send
from websockets.asyncio.client import connect
from websockets.exceptions import WebSocketException

from cosmic.protocol.errors import CosmicError
from cosmic.protocol.frames import CHUNK
from cosmic.protocol.states import Status
from cosmicd import aio
from cosmicd.api.middleware.credentials import Identity
from cosmicd.assembly import Daemon
from cosmicd.model.job import Job
from cosmicd.model.observation import Target

LABEL_LENGTH = 32
_HOST = re.compile(rf"([0-9a-f]{{{LABEL_LENGTH}}}\.[a-z0-9.-]+)(?::\d+)?")
_HOP_BY_HOP_HEADERS = {b"connection", b"keep-alive", b"upgrade", b"expect", b"te", b"trailer"}
_LARGEST_MESSAGE = 100 << 20
_SPARE_CONNECTIONS = 6
_GONE = "This editor is not open now. Open it again from its job's page in the dashboard.\n"

Pairs = list[tuple[bytes, bytes]]
Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


@dataclass
class OpenEditor:
    """An editor that runs in a job, and the credentials of the user who opened it."""

    target: Target
    port: int
    opened_by: Identity
    spare: list[Connection] = field(default_factory=list)
    """Idle connections for reuse, since on a cluster each new one takes a job step or an exec."""

    @property
    def host(self) -> bytes:
        return b"127.0.0.1:%d" % self.port


def _request_headers(scope: Scope, editor: OpenEditor) -> Pairs:
    """Return the headers to forward, with our host in Origin and Referer replaced by the editor's.

    Editors accept only their own address. Another site's origin is left as it is, so that the
    editor can still refuse it.
    """
    proxy_origin = re.compile(rb"^https?://%b(?=/|$)" % re.escape(dict(scope["headers"])[b"host"]))
    return [
        (
            name,
            proxy_origin.sub(b"http://" + editor.host, value)
            if name in (b"origin", b"referer")
            else value,
        )
        for name, value in scope["headers"]
        if name not in _HOP_BY_HOP_HEADERS and name != b"host"
    ]


def _reply_headers(headers: Iterable[tuple[bytes, bytes]], editor: OpenEditor) -> Pairs:
    """Return the headers to pass back, with redirects to the editor's address made relative."""
    editor_origin = b"http://" + editor.host
    return [
        (name, value.removeprefix(editor_origin) if name == b"location" else value)
        for name, value in headers
        if name not in _HOP_BY_HOP_HEADERS and name not in (b"transfer-encoding", b"date")
    ]


def _path_of(scope: Scope) -> bytes:
    path: bytes = scope["raw_path"]
    return b"%b?%b" % (path, scope["query_string"]) if scope["query_string"] else path


class EditorProxy:
    """Forwards HTTP requests and websockets to open editors.

    The editor itself authenticates the browser by its own secret, as it does with `jobs open`.
    """

    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._editors: dict[str, OpenEditor] = {}

    def add(self, host: str, editor: OpenEditor) -> None:
        """Register an editor under `host`, and forget any editors that are no longer open."""
        for name, registered in list(self._editors.items()):
            if name == host or not self._job_if_open(registered):
                for _, writer in self._editors.pop(name).spare:
                    writer.close()
        self._editors[host] = editor

    def host_of(self, scope: Scope) -> str | None:
        """Return the request's host name if it has the form of an editor's, open or not."""
        if not (match := _HOST.fullmatch(Headers(scope=scope).get("host", "").lower())):
            return None
        configured = (self._daemon.settings.editors_url or "").partition("*")[2].partition(":")[0]
        return match[1] if match[1][LABEL_LENGTH:] in (".localhost", configured) else None

    def _job_if_open(self, editor: OpenEditor) -> Job | None:
        """Return the editor's job, or None if its attempt is over or its user has signed out."""
        job, who = self._daemon.store.live.get(editor.target.job_id), editor.opened_by
        if job and (job.status, job.attempt_number) == (Status.RUNNING, editor.target.attempt):
            is_signed_in = self._daemon.store.accounts.stands(who.key_id, who.session)
            return job if is_signed_in else None
        return None

    async def serve(self, host: str, scope: Scope, receive: Receive, send: Send) -> None:
        has_answered = False

        async def tracked_send(message: Message) -> None:
            nonlocal has_answered
            has_answered = True
            await send(message)

        if (editor := self._editors.get(host)) and (job := self._job_if_open(editor)):
            self._daemon.idle.touch(job)
            who = editor.opened_by
            relay = self._relay_request if scope["type"] == "http" else self._relay_websocket
            with (
                self._daemon.users.watching(who.key_id, who.session) as revoked,
                suppress(CosmicError, OSError, h11.ProtocolError, WebSocketException),
            ):
                await aio.first(relay(editor, scope, receive, tracked_send), revoked.wait())
        if not has_answered:
            await PlainTextResponse(_GONE, 502)(scope, receive, send)

    async def _connection_to(self, editor: OpenEditor) -> Connection:
        while editor.spare:
            reader, writer = editor.spare.pop()
            if not (reader.at_eof() or writer.is_closing()):
                return reader, writer
            writer.close()
        link = await self._daemon.backend.access.dial(editor.target, "localhost", editor.port)
        return await asyncio.open_connection(sock=link)

    async def _relay_request(
        self, editor: OpenEditor, scope: Scope, receive: Receive, send: Send
    ) -> None:
        reader, writer = await self._connection_to(editor)
        http = h11.Connection(h11.CLIENT)

        async def write(event: h11.Request | h11.Data | h11.EndOfMessage) -> None:
            writer.writelines(http.send_with_data_passthrough(event) or [])
            await writer.drain()

        async def send_request_and_await_disconnect() -> None:
            headers = [(b"host", editor.host), *_request_headers(scope, editor)]
            await write(
                h11.Request(method=scope["method"], target=_path_of(scope), headers=headers)
            )
            while (message := await receive())["type"] == "http.request":
                if body := message.get("body"):
                    await write(h11.Data(body))
                if not message.get("more_body"):
                    await write(h11.EndOfMessage())

        async def send_reply() -> None:
            while not isinstance(event := http.next_event(), h11.EndOfMessage):
                if event is h11.NEED_DATA:
                    http.receive_data(await reader.read(CHUNK))
                elif isinstance(event, h11.Response):
                    start = {"type": "http.response.start", "status": event.status_code}
                    await send({**start, "headers": _reply_headers(event.headers, editor)})
                elif isinstance(event, h11.Data):
                    part = {"type": "http.response.body", "body": bytes(event.data)}
                    await send({**part, "more_body": True})
                elif not isinstance(event, h11.InformationalResponse):
                    return
            await send({"type": "http.response.body"})

        try:
            await aio.first(send_reply(), send_request_and_await_disconnect())
        finally:
            is_reusable = http.our_state is http.their_state is h11.DONE
            if is_reusable and len(editor.spare) < _SPARE_CONNECTIONS:
                editor.spare.append((reader, writer))
            else:
                writer.close()

    async def _relay_websocket(
        self, editor: OpenEditor, scope: Scope, receive: Receive, send: Send
    ) -> None:
        await receive()
        headers = [
            (name.decode("latin-1"), value.decode("latin-1"))
            for name, value in _request_headers(scope, editor)
            if not name.startswith(b"sec-websocket-")
        ]
        async with connect(
            (b"ws://" + editor.host + _path_of(scope)).decode("latin-1"),
            sock=await self._daemon.backend.access.dial(editor.target, "localhost", editor.port),
            additional_headers=headers,
            subprotocols=scope["subprotocols"] or None,
            user_agent_header=None,
            compression=None,
            ping_interval=None,
            max_size=_LARGEST_MESSAGE,
        ) as server:
            await send({"type": "websocket.accept", "subprotocol": server.subprotocol})

            async def to_editor() -> None:
                while (message := await receive())["type"] == "websocket.receive":
                    if job := self._daemon.store.live.get(editor.target.job_id):
                        self._daemon.idle.touch(job)
                    text = message.get("text")
                    await server.send(message["bytes"] if text is None else text)

            async def to_browser() -> None:
                async for data in server:
                    kind = "text" if isinstance(data, str) else "bytes"
                    await send({"type": "websocket.send", kind: data})
                await send({"type": "websocket.close"})

            await aio.first(to_editor(), to_browser())
