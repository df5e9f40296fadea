"""Files that are already here, by SHA-256, which another machine need not send. All calls block."""

import functools
import hashlib
import heapq
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from cosmic.protocol.errors import Incompatible
from cosmic.protocol.limits import MAX_UPLOAD_FILES
from cosmic.transfer import archive
from cosmicd.transfer.contents import Contents


def _files_under(top: Path) -> Iterator[tuple[int, str]]:
    for folder, _, names in os.walk(top):
        for name in names:
            with suppress(OSError):
                status = os.lstat(path := f"{folder}/{name}")
                if stat.S_ISREG(status.st_mode):
                    yield status.st_size, path


@functools.lru_cache(1)
def _by_digest(frozen_files: Path) -> dict[str, tuple[int, str]]:
    """Return the size and path of a frozen tree's largest readable files, by digest."""
    files = {}
    for size, path in heapq.nlargest(MAX_UPLOAD_FILES, _files_under(frozen_files)):
        with suppress(OSError), open(path, "rb") as file:
            digest = hashlib.sha256()
            for block in archive.all_blocks(file):
                digest.update(block)
            files[digest.hexdigest()] = size, path
    return files


@dataclass(frozen=True)
class HeldContents:
    """A user's uploaded files, and those of the tree that an earlier copy of the job has left."""

    uploaded: Contents
    frozen_files: Path | None

    def _frozen(self) -> dict[str, tuple[int, str]]:
        return _by_digest(self.frozen_files) if self.frozen_files else {}

    def sizes(self) -> dict[str, int]:
        frozen = {digest: size for digest, (size, _) in self._frozen().items()}
        return frozen | self.uploaded.sizes()

    def open(self, digest: str) -> IO[bytes]:
        if self.uploaded.has(digest):
            return self.uploaded.open(digest)
        with suppress(KeyError, FileNotFoundError):
            return open(self._frozen()[digest][1], "rb")
        raise Incompatible("A file that was not sent has been removed from here meanwhile.")
