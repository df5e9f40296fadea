"""Which queued jobs are handed to a cluster's scheduler: all that their owners' quotas allow."""

from collections import Counter
from collections.abc import Mapping, Sequence

from cosmicd.jobs import waiting
from cosmicd.jobs.placement import Decision, Start, Wait, rank
from cosmicd.store.records import Job, Quota


def submit(
    queue: Sequence[Job], submitted: Sequence[Job], quotas: Mapping[str, Quota]
) -> list[Decision]:
    """A job that the scheduler keeps waiting counts too, since it can start at any moment."""
    held: Counter[str] = Counter()
    reserved: Counter[str] = Counter()

    def count(job: Job) -> None:
        held[job.owner] += job.spec.total.gpu_count
        reserved[job.owner] += 0 if job.spec.preemptible else job.spec.total.gpu_count

    for job in submitted:
        count(job)
    decisions: list[Decision] = []
    position = 0
    for job in sorted(queue, key=rank):
        if why := waiting.for_quota(job, quotas[job.owner], held[job.owner], reserved[job.owner]):
            decisions.append(Wait(job, position := position + 1, *why))
        else:
            count(job)
            decisions.append(Start(job, ()))
    return decisions
