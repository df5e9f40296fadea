"""The machine as it is offered to jobs: the back end's report, less what an admin holds back."""

import json
from dataclasses import replace

from cosmic.protocol.errors import Invalid, NotFound
from cosmicd.backends.interface import Backend
from cosmicd.backends.interface.containers import DRIVER_WAIT_S
from cosmicd.model.node import Feature, Node, Sharing
from cosmicd.settings import Settings
from cosmicd.store.store import Store


class Inventory:
    def __init__(self, store: Store, backend: Backend, settings: Settings) -> None:
        self._store = store
        self._backend = backend
        self._min_free_disk = settings.min_free_disk
        self._sharing = Sharing(settings.gpu_sharing.between, settings.gpu_sharing.margin)
        self._drained: set[str] = set(json.loads(store.setting("drained") or "[]"))

    async def node(self, driver_wait_s: float | None = DRIVER_WAIT_S) -> Node:
        """Return the machine's current resources.

        Wait up to `driver_wait_s` for the GPU driver. With None, the GPUs may be left out.
        """
        node = await self._backend.containers.info(driver_wait_s)
        gpus = tuple(
            replace(gpu, drained=True) if gpu.uuid in self._drained else gpu for gpu in node.gpus
        )
        return replace(node, gpus=gpus, min_free_disk=self._min_free_disk, sharing=self._sharing)

    async def for_job(self, needs_gpus: bool) -> Node:
        """Return the machine's resources. The GPUs may be left out if the job needs none."""
        return await self.node(DRIVER_WAIT_S if needs_gpus else None)

    async def set_drained(self, card: str, drained: bool) -> None:
        """Drain a GPU, or undo that. `card` is a UUID, or an index, which covers all its slices."""
        if alternative := self._backend.lacks.get(Feature.DRAINING):
            raise Invalid(alternative)
        gpus = (await self._backend.containers.info()).gpus
        uuids = {gpu.uuid for gpu in gpus if card in (str(gpu.index), gpu.uuid)}
        if not uuids:
            raise NotFound(f"There is no card {card[:80]!r}. Give a number from `cosmicac gpus`.")
        self._drained = self._drained | uuids if drained else self._drained - uuids
        self._store.set_setting("drained", json.dumps(sorted(self._drained)))
