"""File operations in a job, run by one shell: entering the container for each would be slow."""

import re
import secrets

import asyncssh

from cosmic.protocol.errors import CosmicError
from cosmicd.backends.interface.access import Access, Process
from cosmicd.guest.scripts import script_text
from cosmicd.model.observation import Target
from cosmicd.streams import processes

_SCRIPT = script_text("ssh/file_operations.sh")
_MAX_REPLY = 32 << 20
# The ends of the complaints of coreutils, busybox, dash and bash, in the C locale.
_MISSING = re.compile(r"(no such file( or directory)?|nonexistent( directory)?|not a directory)$")
_DENIED = ("permission denied", "operation not permitted")


def _line(argument: object) -> bytes:
    text = argument if isinstance(argument, bytes) else str(argument).encode()
    if b"\0" in text:
        raise asyncssh.SFTPBadMessage("A file name cannot hold a NUL.")
    return re.sub(rb"[^ -\[\]-~]", lambda found: b"\\0%03o" % found[0][0], text) + b"\n"


def _failure(complaint: str) -> asyncssh.SFTPError:
    if _MISSING.search(complaint.lower()):
        return asyncssh.SFTPNoSuchFile(complaint)
    if complaint.lower().endswith(_DENIED):
        return asyncssh.SFTPPermissionDenied(complaint)
    return asyncssh.SFTPFailure(complaint)


class FileShell:
    """file_operations.sh has the operations and the protocol. Ask for one at a time."""

    def __init__(self, access: Access, target: Target) -> None:
        self._access = access
        self._target = target
        self._mark = secrets.token_hex(16).encode()
        self._shell: Process | None = None
        self._closed = False

    async def run(self, verb: str, *arguments: object, data: bytes = b"") -> bytes:
        request = b"%b %b %d\n" % (self._mark, verb.encode(), len(arguments))
        request += b"".join(map(_line, arguments))
        try:
            reply = await self._exchange(request + data)
        except CosmicError as error:
            self.close()
            raise asyncssh.SFTPFailure(str(error)) from error
        output, result, _ = reply.rsplit(self._mark, 2)
        status, _, complaint = result.decode(errors="replace").strip().partition(" ")
        if status != "0":
            raise _failure(complaint)
        return output

    async def _exchange(self, request: bytes) -> bytes:
        if self._shell is None and not self._closed:
            argv = processes.script(_SCRIPT, self._mark.decode())
            self._shell = await self._access.exec(self._target, argv)
        if self._shell is None or self._closed:
            raise CosmicError("The shell that served these files has ended. Connect again.")
        await self._shell.write(request)
        reply = bytearray()
        while not reply.endswith(self._mark + b"\n"):
            if not (chunk := await self._shell.read(1)):
                cause = (await processes.read_all(self._shell, 2)).decode(errors="replace")
                raise CosmicError(cause.strip() or "The job has ended.")
            reply += chunk
            if len(reply) > _MAX_REPLY:
                raise CosmicError("The folder has too many names for sftp. Use rsync.")
        return bytes(reply)

    def close(self) -> None:
        """The shell ends with its input."""
        self._closed = True
        if self._shell:
            self._shell.close()
