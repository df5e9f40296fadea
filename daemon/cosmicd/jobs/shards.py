"""A job's containers: naming one, and what their separate states mean for the job."""

import math
from collections.abc import Sequence
from dataclasses import replace

from cosmic.errors import Invalid, NotFound
from cosmic.states import Reason
from cosmicd.backends.interface import Observation, Phase, Target
from cosmicd.store.records import Job


def targets_of(job: Job) -> list[Target]:
    return [Target(job.id, job.attempt_number, shard) for shard in range(job.spec.shards)]


def shard_of(job: Job, reference: str | None) -> int:
    """`reference` is a shard's number or name, a container's id or a prefix of one."""
    shards = list(enumerate(job.container_ids))
    found = [
        shard for shard, _ in shards if reference in (str(shard), job.spec.shard_name(shard))
    ] or [shard for shard, container in shards if container.startswith(reference or "")]
    if len(found) == 1:
        return found[0]
    if len(shards) == 1:
        choice = f"Its container is {job.container_ids[0]}, which you can also leave out."
    else:
        choice = f"Give a shard's number, 0 to {len(shards) - 1}, or an id from `jobs list`."
    if found:
        raise Invalid(f"{job.name} has {len(shards)} containers. {choice}")
    raise NotFound(f"{job.name} has no container {str(reference)[:80]!r}. {choice}")


def first_to_fail(seen: Sequence[Observation]) -> int | None:
    """The others usually crash for want of it, so a known cause counts, or else the earliest."""
    failed = [
        shard
        for shard, each in enumerate(seen)
        if each.phase is Phase.ENDED and (each.signalled or each.exit_code != 0)
    ]
    return min(
        failed, key=lambda n: (not seen[n].reason, seen[n].ended_at or math.inf), default=None
    )


def as_one(seen: Sequence[Observation], ending: Reason | None) -> Observation:
    """How an attempt ended, once none of its shards runs."""
    cause = first_to_fail(seen)
    if cause is None:
        cause = next((n for n, each in enumerate(seen) if each.phase is not Phase.ENDED), 0)
    # A shard can see its peer go before its own signal arrives. That is no crash.
    told = ending not in (None, Reason.SHARD) and any(each.signalled for each in seen)
    return replace(
        seen[cause],
        signalled=told or seen[cause].signalled,
        has_checkpoint=any(each.has_checkpoint for each in seen),
        ended_at=max((each.ended_at for each in seen if each.ended_at), default=None),
    )
