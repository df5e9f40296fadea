"""Why a queued job waits, in words."""

from collections.abc import Mapping

from cosmic.states import Reason
from cosmic.units import format_size
from cosmicd.backends.interface import Gpu, Node
from cosmicd.jobs.capacity import Capacity
from cosmicd.store.records import Job, Needs

ROOM_IS_COMING = "Waiting for the jobs that are stopping to end. It starts by itself."
SAVING = "Saving the disk of its last run first, which can take minutes after a large install."


def behind(job: Job) -> str:
    return f"What is free is kept for {job.name}, which is ahead in the queue. It starts by itself."


def lacking(
    needs: Needs, node: Node, free: Capacity, holders: Mapping[Gpu, str]
) -> tuple[Reason, str]:
    if needs.gpu_count and node.driver_problem:
        return Reason.DRIVER, (
            f"Waiting for the NVIDIA driver ({node.driver_problem}). It starts once the driver "
            "is loaded; `cosmicac doctor` says more."
        )
    short = []
    if len(free.matching(needs)) < needs.gpu_count:
        users = (holders.get(gpu) or gpu.outsider for gpu in Capacity.of(node).matching(needs))
        names = ", ".join(dict.fromkeys(filter(None, users)))
        short.append(
            f"{needs.gpu_count} x {needs.gpu_type or 'GPU'} ({len(free.matching(needs))} free"
            + (f"; in use by {names})" if names else ")")
        )
    if not free.fits(Needs(cpus=needs.cpus)):
        short.append(f"{needs.cpus:g} CPUs ({max(0, free.millicores) / 1000:g} free)")
    if not free.fits(Needs(memory=needs.memory)):
        short.append(
            f"{format_size(needs.memory)} of memory ({format_size(max(0, free.memory))} free)"
        )
    return Reason.RESOURCES, f"Waiting for {' and '.join(short)}. It starts by itself."
