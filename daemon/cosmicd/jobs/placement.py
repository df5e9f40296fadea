"""Which queued jobs start on this machine, which running ones make room, and why the rest wait.

A waiting job keeps for itself the free part of what it needs, so nothing behind it can starve it.
A job behind it may still use that part when the waiting one could evict it, or, for a limited
number of turns, when it has the same priority and is sure to end.
"""

import itertools
import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from cosmic.states import JobType, Reason
from cosmicd.backends.interface import Gpu, Node
from cosmicd.jobs import waiting
from cosmicd.jobs.capacity import Capacity
from cosmicd.store.records import Job, Needs, Quota

MAX_OVERTAKES = 3
_MAX_VICTIM_SETS = 500


@dataclass(frozen=True)
class Start:
    job: Job
    gpus: tuple[Gpu, ...]
    overtakes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Evict:
    job: Job
    in_favour_of: Job


@dataclass(frozen=True)
class Wait:
    job: Job
    position: int
    reason: Reason
    message: str


Decision = Start | Evict | Wait


def rank(job: Job) -> tuple[int, bool, float]:
    return -job.spec.priority, not job.evicted, job.queued_at


def place(
    queue: Sequence[Job], node: Node, running: Sequence[Job], quotas: Mapping[str, Quota] = {}
) -> list[Decision]:
    plan = _Plan(node, running, quotas)
    for job in _in_turn(queue, running):
        plan.consider(job)
    return plan.decisions


def _in_turn(queue: Sequence[Job], running: Sequence[Job]) -> Iterator[Job]:
    """Within a priority, the next is of whoever would by then hold the fewest GPUs."""
    held: Counter[str] = Counter()
    for job in running:
        held[job.owner] += job.spec.total.gpu_count
    for _, peers in itertools.groupby(sorted(queue, key=rank), lambda job: job.spec.priority):
        lines: defaultdict[str, deque[Job]] = defaultdict(deque)
        for job in peers:
            lines[job.owner].append(job)
        ahead = held.copy()
        while lines:
            owner = min(lines, key=lambda each: (ahead[each], rank(lines[each][0])))
            yield (job := lines[owner].popleft())
            ahead[owner] += job.spec.total.gpu_count
            if not lines[owner]:
                del lines[owner]


def _can_evict(job: Job, other: Job) -> bool:
    return other.spec.preemptible and other.spec.priority < job.spec.priority


def _will_end(job: Job) -> bool:
    return job.spec.type is JobType.BATCH or job.spec.time_limit_s is not None


@dataclass
class _Claim:
    """A waiting job's hold on what comes free."""

    job: Job
    needs: Needs
    overtaken: int
    room_is_coming: bool

    def gives_way_to(self, other: Job) -> bool:
        if self.room_is_coming:
            return False
        peer = other.spec.priority == self.job.spec.priority
        patient = peer and _will_end(other) and self.overtaken < MAX_OVERTAKES
        return patient or _can_evict(self.job, other)


class _Plan:
    def __init__(self, node: Node, running: Sequence[Job], quotas: Mapping[str, Quota]) -> None:
        self.decisions: list[Decision] = []
        self._node = node
        self._free = Capacity.free_on(node, running)
        self._holds = {job.id: Capacity.held_by(job, node) for job in running}
        self._holders = {gpu: job for job in running for gpu in self._holds[job.id].gpus}
        self._quotas = quotas
        self._gpus_of: Counter[str] = Counter()
        self._reserved_gpus_of: Counter[str] = Counter()
        for job in running:
            self._count(job)
        self._staying = [job for job in running if job.attempt and not job.attempt.ending]
        self._leaving = self._held([job for job in running if job.attempt and job.attempt.ending])
        self._ours = self._free + self._held(running)
        self._claims: list[_Claim] = []
        self._position = 0
        self._blocked: dict[object, tuple[Reason, str]] = {}

    def _count(self, job: Job) -> None:
        self._gpus_of[job.owner] += job.spec.total.gpu_count
        self._reserved_gpus_of[job.owner] += 0 if job.spec.preemptible else job.spec.total.gpu_count

    def _held(self, jobs: Sequence[Job]) -> Capacity:
        return sum((self._holds[job.id] for job in jobs), Capacity())

    def _left_for(self, job: Job, pool: Capacity, by_right: bool = False) -> Capacity:
        """What the waiting jobs ahead leave of `pool`; `by_right` counts on none giving way."""
        for claim in self._claims:
            if by_right or not claim.gives_way_to(job):
                pool -= pool.share_for(claim.needs)
        return pool

    def consider(self, job: Job) -> None:
        spec = job.spec
        if why := waiting.for_disk(self._node) or waiting.for_quota(
            job,
            self._quotas.get(job.owner, Quota()),
            self._gpus_of[job.owner],
            self._reserved_gpus_of[job.owner],
        ):
            return self._wait(job, *why)
        shape = (job.owner, spec.total, spec.priority, spec.preemptible, _will_end(job))
        if shape in self._blocked:
            return self._wait(job, *self._blocked[shape])
        if self._free.fits(spec.total) and self._left_for(job, self._free).fits(spec.total):
            return self._start(job)
        victims = self._victims(job)
        if victims is not None:
            self._evict(victims, job)
            self._count(job)
            self._claims.append(_Claim(job, spec.total, job.overtaken, room_is_coming=True))
            return self._wait(job, Reason.RESOURCES, waiting.ROOM_IS_COMING)
        self._blocked[shape] = self._why_blocked(job)
        self._claim(job)
        return self._wait(job, *self._blocked[shape])

    def _start(self, job: Job) -> None:
        needs, overtaken = job.spec.total, []
        pool = self._left_for(job, self._free, by_right=True)
        if not pool.fits(needs):
            pool = self._left_for(job, self._free)
            overtaken = [
                claim
                for claim in self._claims
                if claim.gives_way_to(job) and not _can_evict(claim.job, job)
            ]
        for claim in overtaken:
            claim.overtaken += 1
        share = pool.share_for(needs)
        self._free -= share
        self._holders.update(dict.fromkeys(share.gpus, job))
        self._count(job)
        gpus = tuple(share.matching(needs))
        self.decisions.append(Start(job, gpus, tuple(claim.job.id for claim in overtaken)))

    def _victims(self, job: Job) -> Sequence[Job] | None:
        """The fewest, then lowest, then newest jobs whose end makes room; None if none would."""

        def enough(victims: Sequence[Job]) -> bool:
            pool = self._free + self._leaving + self._held(victims)
            needs = job.spec.total
            return pool.fits(needs) and self._left_for(job, pool, by_right=True).fits(needs)

        candidates = [
            other
            for other in self._staying
            if _can_evict(job, other) and self._holds[other.id] != Capacity()
        ]
        if not enough(candidates):
            return None
        candidates.sort(key=lambda other: (other.spec.priority, -_began(other)))
        for count in range(len(candidates)):
            if math.comb(len(candidates), count) > _MAX_VICTIM_SETS:
                break
            if sets := list(filter(enough, itertools.combinations(candidates, count))):
                return min(sets, key=lambda jobs: [each.spec.priority for each in jobs[::-1]])
        # Too many sets to try them all: spare whichever can be spared, the highest first.
        for spared in candidates[::-1]:
            if enough(rest := [other for other in candidates if other is not spared]):
                candidates = rest
        return candidates

    def _evict(self, victims: Sequence[Job], job: Job) -> None:
        self.decisions += [Evict(victim, job) for victim in victims]
        self._leaving += self._held(victims)
        self._staying = [other for other in self._staying if other not in victims]

    def _claim(self, job: Job) -> None:
        needs = job.spec.total
        # What outsiders or a missing driver withhold may never come; keeping the rest wastes it.
        if not self._ours.fits(needs):
            return
        # Only the first in line for a kind of GPU keeps cores too, or a long queue for GPUs would
        # shut out every job that needs none.
        if needs.gpu_count and any(
            claim.needs.gpu_count and claim.needs.gpu_type == needs.gpu_type
            for claim in self._claims
        ):
            needs = replace(needs, cpus=0, memory=0)
        if self._free.share_for(needs) != Capacity() or needs is job.spec.total:
            self._claims.append(_Claim(job, needs, job.overtaken, room_is_coming=False))

    def _why_blocked(self, job: Job) -> tuple[Reason, str]:
        needs = job.spec.total
        if self._free.fits(needs):
            ahead = next(
                claim.job
                for claim in self._claims
                if not claim.gives_way_to(job) and self._free.share_for(claim.needs) != Capacity()
            )
            return Reason.PRIORITY, waiting.behind(ahead, job)
        return waiting.lacking(job, self._node, self._free, self._holders)

    def _wait(self, job: Job, reason: Reason, message: str) -> None:
        self._position += 1
        self.decisions.append(Wait(job, self._position, reason, message))


def _began(job: Job) -> float:
    return job.attempt.created_at if job.attempt else 0
