"""Capturing layers through a shell: a root disk's changes, and pip's user folder."""

import asyncio
import re
from pathlib import Path

from cosmicd.backends.cluster.stacks import Stacks
from cosmicd.backends.control_files import USER_BASE
from cosmicd.backends.rootfs import layers
from cosmicd.backends.rootfs.listings import LINKER_CACHE, Changes, File, Listing, changes_between
from cosmicd.backends.rootfs.stack import digest_of
from cosmicd.backends.shell import Shell
from cosmicd.guest.scripts import script_text

_PIP_FOLDER = script_text("rootfs/pip_folder.sh")
_GROWTH_BYTES = 256 << 20


async def changes_since(before: Listing, now: Listing) -> Changes:
    """Return the changes between two listings, plus the linker's cache if it has changed."""
    changes = await asyncio.to_thread(changes_between, [before], now)
    # The cache is safe to keep, as no GPU toolkit has added a driver to it here. It must be kept,
    # as the launcher could not rebuild it.
    if changes.relink:
        changes.written.append(File(0, 1 << 20, b"f", LINKER_CACHE, b""))
    return changes


async def packed(stacks: Stacks, shell: layers.RootShell, changes: Changes) -> Path:
    """Pack the changes into a new layer folder, and return that folder."""
    return await layers.pack(shell, changes, stacks.new_layer(changes.space), ())


async def pip_layer(
    stacks: Stacks, shell: Shell, owner: str, folder: str = USER_BASE
) -> Path | None:
    """Store pip's user folder as a layer and return it, or None if the folder is empty."""
    output = await shell.run("list pip's installs", _PIP_FOLDER, folder, "describe")
    if not (match := re.fullmatch(rb"(\d{1,12}) (\w{64})\s*", output)):
        return None
    layer_id, size = digest_of(owner, match[2]), int(match[1]) << 10
    if not stacks.layer(layer_id).exists():
        layer_folder = stacks.new_layer(size)
        await shell.save(
            "copy pip's installs",
            layer_folder / "files.tar",
            2 * size + _GROWTH_BYTES,
            _PIP_FOLDER,
            folder,
        )
        await stacks.keep(layer_folder, layer_id)
    return stacks.layer(layer_id)
