"""File operations in a job, run by one shell: entering the container for each would be slow."""

import re
import secrets

import asyncssh

from cosmic.protocol.errors import CosmicError
from cosmicd.backends.interface.access import Access, Process
from cosmicd.backends.shell import script_in_job, stderr_of
from cosmicd.guest.scripts import script_text
from cosmicd.model.observation import Target

_SCRIPT = script_text("ssh/file_operations.sh")
_MAX_REPLY = 32 << 20
# These are the endings of the error messages of coreutils, busybox, dash and bash, in the C locale.
_MISSING = re.compile(r"(no such file( or directory)?|nonexistent( directory)?|not a directory)$")
_DENIED = ("permission denied", "operation not permitted")


def _line(argument: object) -> bytes:
    """Encode an argument as one line, with octal escapes for special bytes."""
    text = argument if isinstance(argument, bytes) else str(argument).encode()
    if b"\0" in text:
        raise asyncssh.SFTPBadMessage("A file name cannot hold a NUL.")
    return re.sub(rb"[^ -\[\]-~]", lambda match: b"\\0%03o" % match[0][0], text) + b"\n"


def _failure(message: str) -> asyncssh.SFTPError:
    """Return the SFTP error that fits a tool's error message."""
    if _MISSING.search(message.lower()):
        return asyncssh.SFTPNoSuchFile(message)
    if message.lower().endswith(_DENIED):
        return asyncssh.SFTPPermissionDenied(message)
    return asyncssh.SFTPFailure(message)


class FileShell:
    """A shell in the job that runs file operations, which must be requested one at a time.

    guest/ssh/file_operations.sh defines the operations and the protocol.
    """

    def __init__(self, access: Access, target: Target) -> None:
        self._access = access
        self._target = target
        self._delimiter = secrets.token_hex(16).encode()
        self._shell: Process | None = None
        self._closed = False

    async def run(self, verb: str, *arguments: object, data: bytes = b"") -> bytes:
        request = b"%b %b %d\n" % (self._delimiter, verb.encode(), len(arguments))
        request += b"".join(map(_line, arguments))
        try:
            reply = await self._exchange(request + data)
        except CosmicError as error:
            self.close()
            raise asyncssh.SFTPFailure(str(error)) from error
        output, result, _ = reply.rsplit(self._delimiter, 2)
        status, _, message = result.decode(errors="replace").strip().partition(" ")
        if status != "0":
            raise _failure(message)
        return output

    async def _exchange(self, request: bytes) -> bytes:
        if self._shell is None and not self._closed:
            argv = script_in_job(_SCRIPT, self._delimiter.decode())
            self._shell = await self._access.exec(self._target, argv)
        if self._shell is None or self._closed:
            raise CosmicError("The shell that served these files has ended. Connect again.")
        await self._shell.write(request)
        reply = bytearray()
        while not reply.endswith(self._delimiter + b"\n"):
            if not (chunk := await self._shell.read(1)):
                raise CosmicError(await stderr_of(self._shell) or "The job has ended.")
            reply += chunk
            if len(reply) > _MAX_REPLY:
                raise CosmicError("The folder has too many names for sftp. Use rsync.")
        return bytes(reply)

    def close(self) -> None:
        """End the shell by closing its input."""
        self._closed = True
        if self._shell:
            self._shell.close()
