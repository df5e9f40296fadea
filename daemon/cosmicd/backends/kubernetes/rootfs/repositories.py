"""A repository of images, over the OCI distribution API."""

import base64
import hashlib
import json
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing
from typing import Any

import httpx2

from cosmic.protocol.errors import Conflict
from cosmicd.backends.kubernetes.api.connection import Object

Logins = Mapping[str, tuple[str, str]]
"""A username and a password, by host."""

OCI = "application/vnd.oci.image"
_DOCKER = "application/vnd.docker.distribution.manifest"
_MANIFEST = f"{OCI}.manifest.v1+json"
_ACCEPT = {"Accept": f"{_MANIFEST}, {OCI}.index.v1+json, {_DOCKER}.v2+json, {_DOCKER}.list.v2+json"}
_MAX_JSON_BYTES = 4 << 20
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")


def split_name(image: str) -> tuple[str, str, str]:
    """Split an image's name into its host, its path, and its digest or tag, as Docker does."""
    name, _, digest = image.partition("@")
    name, tag, *_ = *re.split(r":(?=[^/]*$)", name, maxsplit=1), ""
    host, slash, path = name.partition("/")
    if not (slash and re.search("[.:]|^localhost$", host)):
        host, path = "docker.io", name
    if host == "docker.io" and "/" not in path:
        path = f"library/{path}"
    return host, path, digest or tag or "latest"


def _checked_digest(digest: str) -> str:
    if not _DIGEST.fullmatch(digest):
        raise Conflict("the registry names something by what is no digest")
    return digest


class Repository:
    """A client of one repository in a registry."""

    def __init__(
        self, http: httpx2.AsyncClient, image: str, logins: Logins, plain_host: str | None
    ) -> None:
        """Address the repository of `image`. Only `plain_host` is reached without TLS."""
        self.host, self.path, self.reference = split_name(image)
        self._scheme = "http" if self.host == plain_host else "https"
        server = "registry-1.docker.io" if self.host == "docker.io" else self.host
        self._url = httpx2.URL(f"{self._scheme}://{server}/v2/{self.path}/")
        self._http = http
        self._login = logins.get(self.host)
        self._authorization: dict[str, str] = {}

    async def _send(
        self, method: str, place: str, headers: Mapping[str, str] = _ACCEPT, **options: Any
    ) -> httpx2.Response:
        """Send a request, and log in and resend it on a 401. The caller closes the reply.

        A streamed body cannot be sent again, so such a request is not retried.
        """
        url = self._url.join(place)
        for may_log_in in (isinstance(options.get("content", b""), bytes), False):
            auth_headers = self._authorization if url.netloc == self._url.netloc else {}
            request = self._http.build_request(
                method, url, headers={**headers, **auth_headers}, **options
            )
            reply = await self._http.send(request, stream=True, follow_redirects=method == "GET")
            if reply.status_code != 401 or not may_log_in:
                break
            await reply.aclose()
            await self._log_in(reply.headers.get("WWW-Authenticate", ""))
        return reply

    async def _log_in(self, challenge: str) -> None:
        fields = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        if not challenge.lower().startswith("bearer"):
            basic = base64.b64encode(":".join(self._login or ()).encode()).decode()
            self._authorization = {"Authorization": f"Basic {basic}"}
            return
        if not fields["realm"].startswith(("https://", f"{self._scheme}://")):
            raise Conflict(f"{self.host} asks for a password over plain HTTP")
        query = {"service": fields.get("service", ""), "scope": fields.get("scope", "").split()}
        request = self._http.build_request("GET", fields["realm"], params=query)
        granted = await self._json(await self._http.send(request, auth=self._login, stream=True))
        token = granted.get("token") or granted["access_token"]
        self._authorization = {"Authorization": f"Bearer {token}"}

    def _check(self, reply: httpx2.Response) -> None:
        if not reply.is_success:
            deed = f"{reply.request.method} of {self.path}"
            raise Conflict(f"{self.host} answered {reply.status_code} to a {deed}")

    async def _json(self, reply: httpx2.Response) -> Object:
        body = b""
        async with aclosing(reply):
            self._check(reply)
            async for chunk in reply.aiter_bytes():
                if len(body := body + chunk) > _MAX_JSON_BYTES:
                    raise Conflict(f"{self.host} gave far too long an answer")
        return dict(json.loads(body))

    async def _call(self, method: str, place: str, *more: Any, **options: Any) -> httpx2.Response:
        """Send a request whose answer is all in its headers, and close the reply."""
        async with aclosing(await self._send(method, place, *more, **options)) as reply:
            return reply

    async def digest_of(self, tag: str) -> str | None:
        if (reply := await self._call("HEAD", f"manifests/{tag}")).status_code == 404:
            return None
        self._check(reply)
        return _checked_digest(reply.headers["Docker-Content-Digest"])

    async def manifest(self, reference: str) -> Object:
        if not re.fullmatch(r"\w[\w.:-]*", reference):
            raise Conflict("the registry names an image by what is no digest")
        return await self._json(await self._send("GET", f"manifests/{reference}"))

    async def json_blob(self, blob: Object) -> Object:
        return await self._json(await self._send("GET", f"blobs/{_checked_digest(blob['digest'])}"))

    async def _has(self, blob: Object) -> bool:
        reply = await self._call("HEAD", f"blobs/{_checked_digest(blob['digest'])}")
        return reply.status_code < 400

    async def put_blob(self, blob: Object, content: AsyncIterator[bytes]) -> None:
        if not await self._has(blob):
            await self._finish_upload(await self._call("POST", "blobs/uploads/"), blob, content)

    async def _finish_upload(
        self, begun: httpx2.Response, blob: Object, content: AsyncIterator[bytes]
    ) -> None:
        self._check(begun)
        place = self._url.join(begun.headers["Location"]).copy_add_param("digest", blob["digest"])
        headers = {"Content-Type": "application/octet-stream", "Content-Length": str(blob["size"])}
        self._check(await self._call("PUT", str(place), headers, content=content))

    async def copy_from(self, source: "Repository", blob: Object) -> None:
        """Copy a blob from `source` unless it is here. Within a registry, try to mount it."""
        if await self._has(blob):
            return
        mount = {"mount": blob["digest"], "from": source.path} if source.host == self.host else {}
        if (begun := await self._call("POST", "blobs/uploads/", params=mount)).status_code == 201:
            return
        async with aclosing(await source._send("GET", f"blobs/{blob['digest']}")) as reply:
            source._check(reply)
            await self._finish_upload(begun, blob, reply.aiter_bytes())

    async def put_manifest(self, tag: str, fields: Object) -> str:
        body = json.dumps({"schemaVersion": 2, "mediaType": _MANIFEST, **fields}).encode()
        headers = {"Content-Type": _MANIFEST}
        self._check(await self._call("PUT", f"manifests/{tag}", headers, content=body))
        return f"sha256:{hashlib.sha256(body).hexdigest()}"
