"""Frozen workspaces in folders that the daemon can read and write. Each run gets a whole copy."""

import asyncio
import json
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from cosmic.protocol.errors import Conflict
from cosmicd.backends.host import durability
from cosmicd.backends.host.layout import Layout, make_folder
from cosmicd.backends.interface.freezer import Freezer, FreezeRequest
from cosmicd.guest.paths import WORKSPACE
from cosmicd.guest.scripts import script_text

_SCRIPT = script_text("files/freeze.py")


def script_arguments(verb: str, **request: object) -> list[str]:
    """Return the arguments with which Python runs guest/files/freeze.py."""
    return ["-ISc", _SCRIPT, verb, json.dumps(request, default=str)]


def answer_in(printed: bytes) -> dict[str, Any]:
    """Parse the output of freeze.py. Raises `Conflict` if it failed."""
    if not printed:
        raise Conflict("The process that copies the files was killed.")
    answer: dict[str, Any] = json.loads(printed)
    if "error" in answer:
        raise Conflict(f"{answer['error']}.")
    return answer


async def run_script(verb: str, **request: object) -> dict[str, Any]:
    """Run freeze.py, and return its answer.

    It gets a process of its own, since a large workspace would hold up the daemon's threads.
    """
    arguments = script_arguments(verb, **request)
    process = await asyncio.create_subprocess_exec(
        sys.executable, *arguments, stdout=asyncio.subprocess.PIPE
    )
    try:
        return answer_in((await process.communicate())[0])
    finally:
        with suppress(ProcessLookupError):
            process.kill()


class LocalFreezer(Freezer):
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.folder = layout.root / "frozen"

    async def freeze(self, request: FreezeRequest) -> dict[str, Any]:
        source = request.source
        self._layout.make_data_folders(source)
        (mount,) = (
            mount for mount in self._layout.data_mounts(source) if mount.target == WORKSPACE
        )
        return await run_script(
            "freeze",
            source=mount.source,
            trees=request.trees,
            prefix=source.workspace_id,
            room=request.room,
        )

    async def thaw(self, workspace_id: str, tree: Path, check_room: Callable[[], None]) -> None:
        check_room()
        make_folder(workspace := self._layout.workspace(workspace_id), 0o777)
        await run_script("copy", files=tree / "files", workspace=workspace)
        await asyncio.to_thread(durability.flush, workspace)
