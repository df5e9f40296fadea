"""Bringing layers into a pod, whose folder for them is its own or its owner's lasting cache."""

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
"""Every layer has this file, so it shows that all before it came."""


class Deliveries:
    def __init__(self, api: Api, stacks: Stacks) -> None:
        self._api = api
        self._stacks = stacks
        self._turns = aio.Locks()

    async def bring(self, pod: str, wanted: Sequence[str]) -> None:
        shell = shell_in(self._api, pod)

        async def present() -> set[str]:
            listed = await shell.ask("list its layers", f"ls {LAYERS_DIR}")
            return set(re.findall(r"(?m)^[0-9a-f]{32}(?:\.new)?$", listed.decode(errors="replace")))

        if (found := await present()) >= set(wanted):
            return
        in_use = {*wanted, *self._stacks.layers_in_use()}
        if spare := [each for each in found if each.removesuffix(".new") not in in_use][:500]:
            await shell.ask("remove old layers", f'cd {LAYERS_DIR} && rm -rf "$@"', *spare)
        for layer_id in (each for each in wanted if each not in found):
            # Pods that share a cache need it brought only once.
            had_to_wait = (turn := self._turns[layer_id]).locked()
            async with turn:
                if had_to_wait and layer_id in await present():
                    continue
                folder = self._stacks.layer(layer_id)
                names = [e for e in layers.FILES if e != _LAST and (folder / e).exists()]
                tar = local_tar.packed(folder, [*names, _LAST])
                await shell.ask("bring its environment", _SCRIPT, layer_id, stdin=tar)
