"""One user's uploaded files, each kept once under its SHA-256. Every method blocks."""

import hashlib
import os
import shutil
import tarfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from cosmic.protocol.errors import Conflict, Invalid
from cosmic.transfer import archive, file_list
from cosmic.transfer.file_list import FILE, FOLDER, LINK, FileList, Item
from cosmicd.backends.host import durability

Put = Callable[[Iterable[bytes]], str]
"""Takes a file's content, and returns its digest."""


class Damaged(Conflict):
    def __init__(self) -> None:
        super().__init__(
            "Some of its uploaded files are gone from the daemon's disk. Submit the job again."
        )


def member_of(name: str, item: Item) -> tarfile.TarInfo:
    """Every user in the job may read and write it."""
    member = tarfile.TarInfo(name)
    member.size, member.mtime = item.size, item.mtime
    member.mode = 0o666 if item.kind == FILE else 0o777
    if item.kind == FOLDER:
        member.type = tarfile.DIRTYPE
    elif item.kind == LINK:
        member.type, member.linkname = tarfile.SYMTYPE, item.value
    return member


def blocks_of(data: IO[bytes]) -> Iterator[bytes]:
    try:
        yield from iter(lambda: data.read(archive.BLOCK), b"")
    except tarfile.TarError as error:
        raise Invalid("The archive is cut short.") from error


class Contents:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @contextmanager
    def adding(self) -> Iterator[Put]:
        """A file gets its name only once it is on the disk, so a name always has its content.

        What was whole before a failure is kept, and need not be sent again.
        """
        (stage := self._folder / f"partial-{os.urandom(6).hex()}").mkdir(parents=True)

        def put(chunks: Iterable[bytes]) -> str:
            digest = hashlib.sha256()
            with open(partial := f"{stage}/partial", "wb") as file:
                for chunk in chunks:
                    digest.update(chunk)
                    file.write(chunk)
            if not os.path.exists(f"{self._folder}/{digest.hexdigest()}"):
                os.replace(partial, f"{stage}/{digest.hexdigest()}")
            return digest.hexdigest()

        try:
            try:
                yield put
            finally:
                (stage / "partial").unlink(missing_ok=True)
                durability.flush(stage)
                for name in os.listdir(stage):
                    os.replace(f"{stage}/{name}", f"{self._folder}/{name}")
                stage.rmdir()
                durability.flush_names(self._folder)
        except ConnectionError:
            raise
        except OSError as error:
            shutil.rmtree(stage, ignore_errors=True)
            raise Conflict(f"The daemon cannot store the files: {error.strerror}.") from error

    def put_list(self, files: FileList) -> str:
        with self.adding() as put:
            return put([file_list.encode(files)])

    def has(self, digest: str) -> bool:
        return (self._folder / digest).exists()

    def read_list(self, list_id: str) -> FileList:
        with self.open(list_id) as file:
            return file_list.decode(file.read())

    def open(self, digest: str) -> IO[bytes]:
        try:
            return open(f"{self._folder}/{digest}", "rb", buffering=0)
        except FileNotFoundError as error:
            raise Damaged from error

    def open_file(self, item: Item) -> IO[bytes]:
        if os.fstat((file := self.open(item.value)).fileno()).st_size == item.size:
            return file
        file.close()
        raise Damaged

    def members(self, files: FileList) -> Iterator[archive.Member]:
        for name, item in files.items():
            if item.is_file:
                with self.open_file(item) as data:
                    yield member_of(name, item), data
            else:
                yield member_of(name, item), None

    def names(self) -> set[str]:
        with suppress(FileNotFoundError):
            return set(os.listdir(self._folder))
        return set()

    def sizes(self) -> dict[str, int]:
        found = {}
        for name in self.names():
            with suppress(FileNotFoundError):
                found[name] = os.stat(f"{self._folder}/{name}").st_size
        return {name: size for name, size in found.items() if not name.startswith("partial")}

    def missing(self, files: FileList) -> set[str]:
        return {item.value for item in files.values() if item.is_file} - self.names()

    def needed_by(self, list_ids: Iterable[str]) -> set[str]:
        needed = set(list_ids)
        for list_id in list(needed):
            with suppress(Damaged, Invalid):
                needed.update(i.value for i in self.read_list(list_id).values() if i.is_file)
        return needed

    def bytes_of(self, names: Iterable[str]) -> int:
        total = 0
        for name in names:
            with suppress(FileNotFoundError):
                path = self._folder / name
                inside = path.iterdir() if name.startswith("partial") else [path]
                total += sum(each.stat().st_blocks * 512 for each in inside)
        return total

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            if name.startswith("partial"):
                shutil.rmtree(self._folder / name, ignore_errors=True)
            else:
                (self._folder / name).unlink(missing_ok=True)
        # An emptied folder keeps the size that its names took.
        with suppress(OSError):
            self._folder.rmdir()
