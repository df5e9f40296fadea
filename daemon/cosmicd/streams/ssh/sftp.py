"""An SFTP server for a job's files. scp uses the same protocol."""

import posixpath
import re
import time
from collections.abc import AsyncIterator
from stat import S_ISLNK
from typing import NoReturn

import asyncssh
from asyncssh import SFTPAttrs, SFTPName, SFTPVFSAttrs

from cosmicd import aio
from cosmicd.backends.interface.access import Access
from cosmicd.guest.paths import WORKSPACE
from cosmicd.model.observation import Target
from cosmicd.streams.ssh.file_shell import FileShell
from cosmicd.streams.ssh.handles import Handle

_MAX_OPEN = 128
_NAMES_AT_ONCE = 128


def _absolute(path: bytes) -> bytes:
    """Resolve a path against /workspace. This also keeps a name from being read as an option."""
    return posixpath.join(WORKSPACE.encode(), path)


def _attributes(fields: bytes) -> SFTPAttrs:
    mode, *numbers = fields.split()
    size, uid, gid, atime, mtime, links = map(int, numbers)
    # The protocol's times have 32 bits and no sign.
    atime, mtime = (min(max(seconds, 0), (1 << 32) - 1) for seconds in (atime, mtime))
    return SFTPAttrs(
        permissions=int(mode, 16),
        size=size,
        uid=uid,
        gid=gid,
        atime=atime,
        mtime=mtime,
        nlink=links,
    )


def _handle(file_obj: object) -> Handle:
    assert isinstance(file_obj, Handle)
    return file_obj


class JobFiles(asyncssh.SFTPServer):
    """SFTP operations on a job's files.

    The base class would serve the daemon's own files, so each of its operations is replaced.
    """

    def __init__(
        self, access: Access, target: Target, channel: asyncssh.SSHServerChannel[bytes]
    ) -> None:
        super().__init__(channel)
        self._shell = FileShell(access, target)
        self._run = self._shell.run
        self._open: set[Handle] = set()
        aio.spawn(channel.wait_closed()).add_done_callback(lambda _: self._shell.close())

    def exit(self) -> None:
        # scp counts a channel that closes with no status as a failure.
        self.channel.exit(0)

    def _refuse(self, *arguments: object, **options: object) -> NoReturn:
        raise asyncssh.SFTPOpUnsupported("A job's sftp server does not do that.")

    # The base class passes every path through map_path, so refusing that also blocks any operation
    # that a later asyncssh adds.
    map_path = reverse_map_path = open56 = lock = unlock = _refuse

    def format_user(self, uid: int | None) -> str:
        return str(uid)

    def format_group(self, gid: int | None) -> str:
        return str(gid)

    async def open(self, path: bytes, pflags: int, attrs: SFTPAttrs) -> Handle:
        if len(self._open) >= _MAX_OPEN:
            raise asyncssh.SFTPFailure(f"{_MAX_OPEN} files are open already. Close some.")
        path = _absolute(path)
        file = Handle(self._shell, path, appends=bool(pflags & asyncssh.FXF_APPEND))
        created = b""
        if not pflags & asyncssh.FXF_CREAT:
            await self._run("writable" if pflags & asyncssh.FXF_WRITE else "readable", path)
        else:
            which = "new" if pflags & asyncssh.FXF_EXCL else "any"
            mode = 0o666 if attrs.permissions is None else attrs.permissions & 0o777
            created = await self._run("create", path, which, f"{mode:o}")
        if created and ~int(created) & 0o600:
            file.mode = int(created)
        if pflags & asyncssh.FXF_TRUNC and not created:
            await self._run("truncate", path, 0)
        self._open.add(file)
        return file

    async def close(self, file_obj: object) -> None:
        self._open.discard(_handle(file_obj))
        await _handle(file_obj).close()

    async def read(self, file_obj: object, offset: int, size: int) -> bytes:
        return await _handle(file_obj).read(offset, size)

    async def write(self, file_obj: object, offset: int, data: bytes) -> int:
        await _handle(file_obj).write(offset, data)
        return len(data)

    async def _flushed(self, file_obj: object) -> bytes:
        """Flush an open file, and return its path."""
        await _handle(file_obj).flush()
        return _handle(file_obj).path

    async def fsync(self, file_obj: object) -> None:
        await self._run("sync", await self._flushed(file_obj))

    async def stat(self, path: bytes) -> SFTPAttrs:
        return _attributes(await self._run("stat", _absolute(path)))

    async def lstat(self, path: bytes) -> SFTPAttrs:
        return _attributes(await self._run("lstat", _absolute(path)))

    async def fstat(self, file_obj: object) -> SFTPAttrs:
        return await self.stat(await self._flushed(file_obj))

    async def statvfs(self, path: bytes) -> SFTPVFSAttrs:
        *sizes, free_files, longest = map(
            int, (await self._run("statvfs", _absolute(path))).split()
        )
        return SFTPVFSAttrs(*sizes, free_files, free_files, 0, 0, longest)

    async def fstatvfs(self, file_obj: object) -> SFTPVFSAttrs:
        return await self.statvfs(_handle(file_obj).path)

    async def setstat(self, path: bytes, attrs: SFTPAttrs) -> None:
        path = _absolute(path)
        if attrs.size is not None:
            await self._run("truncate", path, attrs.size)
        await self._set_owner_and_times(path, attrs, flag="")
        if attrs.permissions is not None:
            await self._run("chmod", path, f"{attrs.permissions & 0o7777:04o}")
            for file in self._open:
                if file.path == path:
                    file.mode = None

    async def lsetstat(self, path: bytes, attrs: SFTPAttrs) -> None:
        if await self._is_link(path):
            await self._set_owner_and_times(_absolute(path), attrs, flag="-h")
        else:
            await self.setstat(path, attrs)

    async def _is_link(self, path: bytes) -> bool:
        return S_ISLNK((await self.lstat(path)).permissions or 0)

    async def fsetstat(self, file_obj: object, attrs: SFTPAttrs) -> None:
        if attrs.permissions is not None:
            _handle(file_obj).mode, attrs.permissions = attrs.permissions, None
        await self.setstat(await self._flushed(file_obj), attrs)

    async def _set_owner_and_times(self, path: bytes, attrs: SFTPAttrs, flag: str) -> None:
        if attrs.uid is not None:
            await self._run("chown", path, f"{attrs.uid}:{attrs.gid}", flag)
        if attrs.mtime is not None:
            times = (time.gmtime(seconds) for seconds in (attrs.atime, attrs.mtime))
            await self._run(
                "touch", path, *(time.strftime("%Y%m%d%H%M.%S", moment) for moment in times), flag
            )

    async def scandir(self, path: bytes) -> AsyncIterator[SFTPName[bytes]]:
        path = _absolute(path)
        listed = (await self._run("names", path)).split(b"/")[:-1]
        # A shell pattern that matches nothing is printed as it is, which may repeat a real name.
        names = [b"./" + name for name in dict.fromkeys([b".", b"..", *listed])]
        for start in range(0, len(names), _NAMES_AT_ONCE):
            entries = await self._run("entries", path, *names[start : start + _NAMES_AT_ONCE])
            for fields, name in re.findall(rb"([^.]+) \./([^/]+)/\n", entries):
                yield SFTPName(name, attrs=_attributes(fields))

    async def realpath(self, path: bytes) -> bytes:
        return (await self._run("realpath", _absolute(path)))[:-1]

    async def readlink(self, path: bytes) -> bytes:
        return (await self._run("readlink", _absolute(path)))[:-1]

    async def mkdir(self, path: bytes, attrs: SFTPAttrs) -> None:
        mode = 0o777 if attrs.permissions is None else attrs.permissions & 0o777
        await self._run("mkdir", _absolute(path), f"{mode:o}")

    async def rmdir(self, path: bytes) -> None:
        await self._run("rmdir", _absolute(path))

    async def remove(self, path: bytes) -> None:
        await self._run("remove", _absolute(path))

    async def rename(self, oldpath: bytes, newpath: bytes) -> None:
        await self._move("rename", _absolute(oldpath), _absolute(newpath))

    async def posix_rename(self, oldpath: bytes, newpath: bytes) -> None:
        await self._move("replace", _absolute(oldpath), _absolute(newpath))

    async def _move(self, verb: str, old: bytes, new: bytes) -> None:
        await self._run(verb, old, new)
        for file in self._open:
            if (file.path + b"/").startswith(old + b"/"):
                file.path = new + file.path[len(old) :]

    async def symlink(self, oldpath: bytes, newpath: bytes) -> None:
        # asyncssh's client takes this server for OpenSSH's, and so sends the two paths in reverse
        # order.
        if "AsyncSSH" in self.channel.get_extra_info("client_version"):
            oldpath, newpath = newpath, oldpath
        await self._run("symlink", oldpath, _absolute(newpath))

    async def link(self, oldpath: bytes, newpath: bytes) -> None:
        await self._run("link", _absolute(oldpath), _absolute(newpath))
