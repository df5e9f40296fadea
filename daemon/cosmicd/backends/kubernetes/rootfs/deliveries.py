"""Copying layers into a pod's layer folder, which is its own or its owner's lasting cache."""

import re
from collections.abc import Sequence

from cosmicd import aio
from cosmicd.backends.cluster.control_files import LAYERS_DIR
from cosmicd.backends.cluster.stacks import Stacks
from cosmicd.backends.host import local_tar
from cosmicd.backends.kubernetes.access.process import shell_in
from cosmicd.backends.kubernetes.api.connection import Api
from cosmicd.backends.rootfs import layers
from cosmicd.guest.scripts import script_text

_SCRIPT = script_text("kubernetes/receive_layer.sh")
_LAST = "mounts"
"""The file that is sent last. Every layer has it, so it shows that the rest arrived."""


class Deliveries:
    def __init__(self, api: Api, stacks: Stacks) -> None:
        self._api = api
        self._stacks = stacks
        self._locks = aio.Locks()

    async def bring(self, pod: str, wanted: Sequence[str]) -> None:
        """Copy in the wanted layers that the pod lacks, after removing any unused ones."""
        shell = shell_in(self._api, pod)

        async def present() -> set[str]:
            listed = await shell.run("list its layers", f"ls {LAYERS_DIR}")
            return set(re.findall(r"(?m)^[0-9a-f]{32}(?:\.new)?$", listed.decode(errors="replace")))

        if (existing := await present()) >= set(wanted):
            return
        in_use = {*wanted, *self._stacks.layers_in_use()}
        if unused := [name for name in existing if name.removesuffix(".new") not in in_use][:500]:
            await shell.run("remove old layers", f'cd {LAYERS_DIR} && rm -rf "$@"', *unused)
        for layer_id in (layer for layer in wanted if layer not in existing):
            # Pods that share a cache need the layer only once, so check again after waiting.
            had_to_wait = (lock := self._locks[layer_id]).locked()
            async with lock:
                if had_to_wait and layer_id in await present():
                    continue
                folder = self._stacks.layer(layer_id)
                names = [
                    name for name in layers.FILES if name != _LAST and (folder / name).exists()
                ]
                tar = local_tar.packed(folder, [*names, _LAST], is_exact=False)
                await shell.run("bring its environment", _SCRIPT, layer_id, stdin=tar)
