"""A job's files as a user fetches them: each one whole, and with links that still work.

A file that the job changed while it was read is sent again, further on in the same tar. One that
never keeps still is withdrawn.
"""

import asyncio
import posixpath
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import aclosing

from cosmic.protocol.errors import NotFound
from cosmic.transfer import archive, changing_files, links
from cosmicd import tar_streams
from cosmicd.backends.interface import Backend
from cosmicd.backends.interface.launch import ContainerRef
from cosmicd.tar_streams import Chunks
from cosmicd.transfer import files
from cosmicd.transfer.sent_files import SentFiles

# Together they outlast FRESH_S, after which a file that is left alone counts as whole.
PAUSES_S = (0.25, 0.5, 1, 2)
_MAX_SENT_AGAIN = 200


async def download(
    backend: Backend,
    container: ContainerRef,
    running: bool,
    path: str,
    may_skip: Sequence[str] = (),
    changes: ContainerRef | None = None,
    keeps_owners: bool = False,
    may_vanish: bool = False,
) -> tuple[int, Chunks]:
    """Return the rough size of `path` in a job (0 if unknown), and a tar of it under its name.

    `may_skip` and `may_vanish` are as for `files.send`. With `changes`, which is what
    `Freezer.changes_of` returned, the tar has only what the job wrote. With `keeps_owners`, modes
    and links stay as they are too.
    """
    if changes:
        size, tar = 0, backend.storage.read_archive(changes, path)
    else:
        size, tar = await files.send(backend, container, running, path, may_skip, may_vanish)
    path = files.normalized(path)
    return size, _Download(backend, container, running, path, keeps_owners).chunks(tar)


class _Download:
    def __init__(
        self,
        backend: Backend,
        container: ContainerRef,
        running: bool,
        path: str,
        keeps_owners: bool,
    ) -> None:
        self._keeps_owners = keeps_owners
        self._backend, self._container, self._running = backend, container, running
        self._path = path
        self._parent, self._name = posixpath.split(path)
        self._sent = SentFiles(backend.access, container.target, path)

    async def chunks(self, tar: Chunks) -> Chunks:
        async with aclosing(self._portable_and_recorded(tar, self._name)) as chunks:
            async for chunk in chunks:
                yield chunk
        changed = await self._sent.changed() if self._running else []
        for pause_s in PAUSES_S:
            if not changed or len(changed) > _MAX_SENT_AGAIN:
                break
            await asyncio.sleep(pause_s)
            async with aclosing(self._read_again(changed)) as chunks:
                async for chunk in chunks:
                    yield chunk
            changed = await self._sent.changed()
        withdrawals = (archive.header(changing_files.withdrawal(name)) for name in changed)
        yield b"".join(withdrawals) + archive.END

    async def _read_again(self, names: list[str]) -> Chunks:
        for name in names:
            try:
                path = posixpath.join(self._parent, name)
                _, tar = await files.send(self._backend, self._container, True, path)
                async with aclosing(self._portable_and_recorded(tar, name)) as chunks:
                    async for chunk in chunks:
                        yield chunk
            except NotFound:
                # A folder's temporary files come and go, but the file that was asked for must not.
                if name == self._name:
                    raise
                yield archive.header(changing_files.withdrawal(name, is_removed=True))

    def _portable_and_recorded(self, tar: Chunks, name: str) -> Chunks:
        def rewrite(found: Iterator[archive.Member]) -> Iterator[archive.Member]:
            found = archive.moved(found, name)
            if not self._keeps_owners:
                found = self._portable(found)
            return self._sent.record(found) if self._running else found

        return tar_streams.with_members(tar, rewrite)

    def _portable(self, found: Iterable[archive.Member]) -> Iterator[archive.Member]:
        """Yield the files, folders and links, without owners, setuid bits or absolute targets."""
        for member, data in found:
            # An overlay mount's upper folder has a device for each file that was removed.
            if member.isdev():
                continue
            copy = files.plain_copy(member)
            # Every user in a job may write its workspace, but not so on the user's machine.
            copy.mode &= ~stat.S_IWOTH
            if member.issym():
                link = posixpath.join(self._parent, member.name)
                copy.linkname = links.portable_target(member.linkname, link, self._path)
            yield copy, data
