"""Layers that are taken through a shell: of a root disk's changes, and of pip's own folder."""

import asyncio
import re
from pathlib import Path

from cosmicd.backends.cluster.shell import Shell
from cosmicd.backends.cluster.stacks import Stacks, digest_of
from cosmicd.backends.control_files import USER_BASE
from cosmicd.backends.rootfs import layers
from cosmicd.backends.rootfs.listings import LINKER_CACHE, Changes, File, Listing, changes_between
from cosmicd.guest.scripts import script_text

_PIP_FOLDER = script_text("rootfs/pip_folder.sh")
_GROWTH_BYTES = 256 << 20


async def changes_since(before: Listing, now: Listing) -> Changes:
    changes = await asyncio.to_thread(changes_between, [before], now)
    # No toolkit has put a driver in this cache, and no launcher could make it anew.
    if changes.relink:
        changes.written.append(File(0, 1 << 20, b"f", LINKER_CACHE, b""))
    return changes


async def packed(stacks: Stacks, shell: layers.RootShell, changes: Changes) -> Path:
    return (await layers.pack(shell, changes, stacks.new_layer(changes.space), ())).folder


async def pip_layer(
    stacks: Stacks, shell: Shell, owner: str, folder: str = USER_BASE
) -> str | None:
    """Its id, or None if pip has put nothing there."""
    said = await shell.ask("list pip's installs", _PIP_FOLDER, folder, "describe")
    if not (found := re.fullmatch(rb"(\d{1,12}) (\w{64})\s*", said)):
        return None
    layer_id, size = digest_of(owner, found[2]), int(found[1]) << 10
    if not stacks.layer(layer_id).exists():
        new = stacks.new_layer(size)
        await shell.save(
            "copy pip's installs", new / "files.tar", 2 * size + _GROWTH_BYTES, _PIP_FOLDER, folder
        )
        await stacks.keep(new, layer_id)
    return layer_id
