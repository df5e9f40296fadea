"""Cards that have a hardware fault: taking running jobs off them, and telling `doctor`."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from cosmic.protocol.states import Reason
from cosmicd.backends.interface.containers import Check
from cosmicd.controller.inventory import Inventory
from cosmicd.controller.reconciler import Reconciler
from cosmicd.model.job import Job
from cosmicd.model.node import Gpu
from cosmicd.model.transitions import attempt_end, lifecycle
from cosmicd.store.store import Store

EVERY_S = 5


@dataclass(frozen=True)
class GpuGuard:
    store: Store
    inventory: Inventory
    reconciler: Reconciler

    def _running_on_gpus(self) -> list[Job]:
        return [job for job in self.store.live.values() if job.open_attempt and job.gpu_uuids]

    async def poll(self) -> None:
        """Queue again each job on a sick card that can go on, since it may hang there for ever.

        Any other job would lose its work, so it is only told.
        """
        if not self._running_on_gpus():
            return
        await self.inventory.node()
        for job in self._running_on_gpus():
            if job.ending or not (fault := self.inventory.fault_among(job.gpu_uuids)):
                continue
            if attempt_end.can_go_on(job):
                self.store.save(lifecycle.begin_ending(job, Reason.GPU_FAULT, fault, time.time()))
                self.reconciler.wake(job.id)
                continue
            advice = f"{fault} If the job still runs there, stop it and start it again."
            if (told := lifecycle.with_notices(job, advice)) is not job:
                self.store.save(told)


def health_checks(gpus: Iterable[Gpu]) -> Iterator[Check]:
    """Yield a line of `doctor` for each card that is sick or slowed, or one if all are well."""
    cards = {gpu.index: gpu for gpu in gpus if not gpu.host}
    problems = [check for gpu in cards.values() if (check := _problem_of(gpu))]
    yield from problems
    if cards and not problems:
        hottest = max(gpu.health.temperature_c or 0 for gpu in cards.values())
        heat = f", and the hottest is at {hottest} °C" if hottest else ""
        yield Check("health", "ok", f"no card has shown a fault{heat}")


def _problem_of(gpu: Gpu) -> Check | None:
    if gpu.fault:
        fix = (
            f"Reset it (`sudo nvidia-smi --gpu-reset -i {gpu.index}`) or reboot, and then run "
            f"`cosmicac gpus resume {gpu.index}`. "
            "If the fault comes back, have the card looked at."
        )
        return Check("health", "failed", f"Card {gpu.index} is drained: {gpu.fault}.", fix)
    # A busy card is meant to run at its power limit.
    if causes := [cause for cause in gpu.health.throttled_by if cause != "power limit"]:
        detail = f"Card {gpu.index} is slowed by {' and '.join(causes)}."
        return Check("health", "warning", detail, "Check its cooling and its power cables.")
    return None
