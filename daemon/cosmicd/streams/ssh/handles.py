"""A file that an sftp client has open."""

from cosmicd.streams.ssh.file_shell import FileShell

# Each operation starts programs in the job, so small reads and writes are gathered into blocks.
_BLOCK = 1 << 20


class Handle:
    """An open file, with buffered reads and writes.

    It follows a path, not an inode. A failed write is reported by a later call.
    """

    def __init__(self, shell: FileShell, path: bytes, appends: bool) -> None:
        self.path = path
        self.mode: int | None = None
        """The mode to set on closing. A read-only file could not be reopened for the next block."""
        self._shell = shell
        self._appends = appends
        self._read_ahead, self._read_ahead_at = b"", 0
        self._unwritten, self._unwritten_at = bytearray(), 0

    async def read(self, offset: int, size: int) -> bytes:
        await self.flush()
        size, start = min(size, _BLOCK), offset - self._read_ahead_at
        # A short block reached the end of the file, and the file may have grown since.
        needed = size if len(self._read_ahead) == _BLOCK else 1
        if start < 0 or start + needed > len(self._read_ahead):
            self._read_ahead = await self._shell.run("read", self.path, offset, _BLOCK)
            self._read_ahead_at, start = offset, 0
        return self._read_ahead[start : start + size]

    async def write(self, offset: int, data: bytes) -> None:
        if offset != self._unwritten_at + len(self._unwritten):
            await self.flush()
            self._unwritten_at = offset
        self._unwritten += data
        if len(self._unwritten) >= _BLOCK:
            await self.flush()

    async def flush(self) -> None:
        if data := bytes(self._unwritten):
            offset = "end" if self._appends else self._unwritten_at
            self._read_ahead, self._unwritten = b"", bytearray()
            self._unwritten_at += len(data)
            await self._shell.run("write", self.path, offset, len(data), data=data)

    async def close(self) -> None:
        try:
            await self.flush()
        finally:
            if self.mode is not None:
                await self._shell.run("chmod", self.path, f"{self.mode & 0o7777:04o}")
