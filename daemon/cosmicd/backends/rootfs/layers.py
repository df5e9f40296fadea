"""Layers: sets of changes to a root disk, which are taken from inside a container.

Nothing here needs an engine. A layer is a folder: files.tar, and the lists that apply_layers.sh
reads.
"""

import asyncio
import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Protocol

from cosmic.protocol.errors import Conflict
from cosmicd.backends.host import durability
from cosmicd.backends.host.layout import make_folder, write_file
from cosmicd.backends.rootfs.listings import (
    MAX_LISTING_BYTES,
    Changes,
    File,
    Listing,
    changes_between,
)
from cosmicd.guest.scripts import script_text

APPLY = script_text("rootfs/apply_layers.sh")
_LIST, _PACK = script_text("rootfs/list_files.sh"), script_text("rootfs/pack_layer.sh")
FILES = "files.tar", "retyped", "removed", "mounts", "relink"
"""The names of all the files that a layer's folder can have."""
_HEADER_BYTES = 8192
_GROWTH_BYTES = 256 << 20


def packed_size(layer: Path) -> int:
    return (layer / "files.tar").stat().st_size


def suits(layer: Path, mounts: Iterable[str]) -> bool:
    """Return whether a layer can be unpacked with no risk of writing into these mounts."""
    return set(mounts) <= set((layer / "mounts").read_text().split("\0"))


class RootShell(Protocol):
    async def __call__(self, script: str, stdin: bytes, stdout: Path, most_bytes: int) -> int:
        """Run a script as root on some root disk, save its output, and return its exit code.

        The code is 2 if the output exceeds `most_bytes`.
        """


async def list_files(shell: RootShell, path: Path) -> Listing | None:
    """List a root disk's files into `path`. Return None for an image that has no `find`.

    Call `wait_for_next_ctime` before you copy or change the files that it lists.
    """
    # find exits with 1 when a file vanishes under it. A higher code means that it was killed.
    if await shell(_LIST, b"", path, MAX_LISTING_BYTES) > 1:
        return None
    listing = Listing(path)
    return listing if await asyncio.to_thread(any, listing.files()) else None


async def wait_for_next_ctime(listing: Listing | None) -> None:
    """Wait until any further change must get a ctime that differs from those in `listing`."""
    if listing and listing.has_whole_seconds:
        await asyncio.sleep(1)


class DiskChanged(Exception):
    """A root disk changed under a capture, which may have caught an install half done."""

    def __init__(self, path: bytes | None = None) -> None:
        super().__init__(path)
        self._path = path

    def as_refusal(self, job_name: str) -> Conflict:
        """Return the error for the user, once no more tries are left."""
        what = repr(os.fsdecode(self._path)) if self._path else "The disk"
        return Conflict(
            f"{what} keeps changing in {job_name}, as during an install. Retry when that has "
            "ended. Data that never stops changing belongs in /workspace or $COSMIC_OUTPUT_DIR."
        )


async def check_settled(shell: RootShell, listing: Listing, path: Path) -> None:
    """List the disk again, into `path`. Raises `DiskChanged` if an installed file has changed."""
    if not (later := await list_files(shell, path)):
        raise DiskChanged
    changes = await asyncio.to_thread(changes_between, [listing], later)
    if changed := changes.installed_file:
        raise DiskChanged(changed)


def _nul_separated(paths: Iterable[bytes]) -> bytes:
    return b"".join(b"." + path + b"\0" for path in paths)


async def write_tar(shell: RootShell, files: Sequence[File], tar: Path) -> None:
    """Read these files of a root disk into the file `tar`."""
    most_bytes = sum(file.space + _HEADER_BYTES for file in files) + _GROWTH_BYTES
    if await shell(_PACK, _nul_separated(file.path for file in files), tar, most_bytes):
        raise Conflict("tar could not read the changed files.")


async def pack(shell: RootShell, changes: Changes, folder: Path, mounts: Sequence[str]) -> Path:
    """Pack the changed files into a new layer in `folder`, and return that folder.

    `mounts` are the paths at which the disk's container has the user's own mounts.
    """
    await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
    folder.mkdir()
    folder.chmod(0o755)
    await write_tar(shell, changes.written, tar := folder / "files.tar")
    tar.chmod(0o644)
    write_file(folder / "removed", _nul_separated(changes.removed), 0o644)
    write_file(folder / "retyped", _nul_separated(changes.retyped), 0o644)
    write_file(folder / "mounts", "\0".join(mounts).encode(), 0o644)
    if changes.relink:
        write_file(folder / "relink", b"", 0o644)
    await asyncio.to_thread(durability.flush, folder)
    return folder


def layers_in(folder: Path) -> tuple[Path, ...]:
    return tuple(sorted(folder.glob("*")))


def link_layers(layers: Sequence[Path], folder: Path) -> None:
    """Make `folder` hold just these layers.

    Their files are hard links, so the space is freed when the last folder that has them is removed.
    """
    shutil.rmtree(folder, ignore_errors=True)
    for number, layer in enumerate(layers):
        make_folder(folder, 0o755)
        shutil.copytree(layer, folder / f"{number:03}", copy_function=os.link)
