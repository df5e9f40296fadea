"""Which queued jobs start on this machine, which running ones make room, and why the rest wait.

A waiting job keeps for itself the free part of what it needs, so nothing behind it can starve it.
A job behind it may still use that part when the waiting one could evict it, or, for a limited
number of times, when it has the same priority and is sure to end.
"""

import heapq
import itertools
import math
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from cosmic.protocol.states import JobType, Reason
from cosmicd.model.accounts import Quota
from cosmicd.model.job import Job
from cosmicd.model.node import Gpu, Node
from cosmicd.model.spec import Needs
from cosmicd.scheduler import waiting
from cosmicd.scheduler.capacity import Capacity, Cards, holders, needs_of
from cosmicd.scheduler.quotas import QuotaLedger
from cosmicd.scheduler.shortage import Shortage
from cosmicd.scheduler.victims import choose_victims

MAX_OVERTAKES = 3


@dataclass(frozen=True)
class Start:
    job: Job
    gpus: tuple[Gpu, ...]
    overtakes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Evict:
    job: Job
    in_favour_of: Job


class Wait(NamedTuple):
    job: Job
    position: int
    reason: Reason
    message: str


Decision = Start | Evict | Wait


def rank(job: Job) -> tuple[int, bool, float]:
    """Return a job's sort key in the queue: highest priority, then evicted jobs, then oldest."""
    return -job.spec.priority, not job.evicted, job.queued_at


def place(
    queue: Sequence[Job], node: Node, running: Sequence[Job], quotas: Mapping[str, Quota] = {}
) -> list[Decision]:
    """Decide which queued jobs start, which running ones are evicted, and why the rest wait."""
    plan = _Plan(node, running, quotas)
    for job in _in_fair_order(queue, running):
        plan.consider(job)
    return plan.decisions


def _in_fair_order(queue: Sequence[Job], running: Sequence[Job]) -> Iterator[Job]:
    """Yield the queued jobs by priority, and within a priority fairly between users.

    The next job belongs to the user who would by then hold the fewest GPUs. Jobs that this priority
    may evict are not counted, or an eviction could undo the order that caused it.
    """
    for _, peers in itertools.groupby(sorted(queue, key=rank), lambda job: job.spec.priority):
        lines: defaultdict[str, deque[Job]] = defaultdict(deque)
        for job in peers:
            lines[job.owner].append(job)
        held: defaultdict[str, float] = defaultdict(float)
        by_grant = {other.grant: other for other in running if not _can_evict(job, other)}
        for holder in by_grant.values():
            held[holder.owner] += holder.spec.gpus
        next_up = [(held[owner], rank(line[0]), owner) for owner, line in lines.items()]
        heapq.heapify(next_up)
        while next_up:
            ahead, _, owner = heapq.heappop(next_up)
            yield (job := lines[owner].popleft())
            if lines[owner]:
                entry = ahead + job.spec.gpus, rank(lines[owner][0]), owner
                heapq.heappush(next_up, entry)


def _can_evict(job: Job, other: Job) -> bool:
    return other.is_preemptible and other.spec.priority < job.spec.priority


def _will_end(job: Job) -> bool:
    return job.spec.type is JobType.BATCH or job.spec.time_limit_s is not None


@dataclass
class _Claim:
    """A waiting job's reservation of resources as they come free."""

    job: Job
    needs: Needs
    overtaken: int
    room_is_coming: bool
    """Whether jobs that are stopping will free enough for this one."""
    awaited: int = ~0
    """The bits of the cards that the job will get once the stopping jobs have ended."""

    def gives_way_to(self, other: Job) -> bool:
        """Return whether `other` may use the resources that this claim reserves."""
        if self.room_is_coming:
            return False
        peer = other.spec.priority == self.job.spec.priority
        may_overtake = peer and _will_end(other) and self.overtaken < MAX_OVERTAKES
        return may_overtake or _can_evict(self.job, other)


class _Plan:
    """The state of one placement pass, which considers the queued jobs one at a time."""

    def __init__(self, node: Node, running: Sequence[Job], quotas: Mapping[str, Quota]) -> None:
        self.decisions: list[Decision] = []
        self._node = node
        self._cards = cards = Cards(node)
        self._no_disk = waiting.for_disk(node)
        self._free = cards.free(running)
        self._holds = {job.id: cards.held_by(job) for job in running}
        self._holders = holders(node, running)
        self._ledger = QuotaLedger(quotas, running, node.cpus)
        self._staying = [job for job in running if job.attempt and not job.attempt.ending]
        self._grants: defaultdict[object, list[Job]] = defaultdict(list)
        for job in running:
            self._grants[_grant_key(job)].append(job)
            if not _will_end(job):
                cards.held_indefinitely |= self._holds[job.id].shared
        self._ending_ids = {job.id for job in running if job.attempt and job.attempt.ending}
        """The ids of the jobs that are ending, and of those that this pass evicts."""
        self._leaving = self._freed_by([job for job in running if job.id in self._ending_ids])
        self._evicted = {
            j.grant for j in running if j.ending and j.ending.reason is Reason.PREEMPTED
        }
        sick = {gpu.uuid for gpu in node.gpus if gpu.fault}
        self._open_grants = {
            job.grant: job.gpu_uuids for job in self._staying if sick.isdisjoint(job.gpu_uuids)
        }
        self._ours = self._free + cards.held_by_all(running)
        self._claims: list[_Claim] = []
        self._left_cache: dict[object, tuple[int, Capacity]] = {}
        self._evictable: dict[int, tuple[list[Job], Capacity, Capacity]] = {}
        """A cache by priority: the jobs it may evict, and the capacity without and with theirs.

        Both capacities include what is free now and what the stopping jobs will free.
        """
        self._position = 0
        self._blocked: dict[object, Job | None] = {}
        self._shortages: dict[object, Shortage] = {}

    def _freed_by(self, jobs: Sequence[Job]) -> Capacity:
        """Return the capacity that ending `jobs` frees. A grant's cards wait for its last job."""
        freed, counted = self._cards.nothing, set()
        for job in jobs:
            held, together = self._holds[job.id], self._grants[grant := _grant_key(job)]
            if len(together) > 1:
                ending = self._ending_ids | {other.id for other in jobs}
                if grant in counted or not all(other.id in ending for other in together):
                    held = held.without_gpus()
                counted.add(grant)
            freed += held
        return freed

    def _left_for(self, job: Job, pool: Capacity, by_right: bool = False) -> Capacity:
        """Return what is left of `pool` for a job after the claims of the waiting jobs ahead.

        If `by_right` is true, even the claims that would give way to the job are subtracted.
        """
        # Claims are only ever added, so a cached result needs only the newer claims subtracted.
        kind = by_right, job.spec.priority, job.is_preemptible, _will_end(job)
        key = kind, pool.gpus, pool.millicores, pool.memory, frozenset(pool.shares_taken.items())
        counted, pool = self._left_cache.get(key, (0, pool))
        for claim in self._claims[counted:]:
            if not (pool.gpus or claim.needs.cpus or claim.needs.memory):
                continue
            if by_right or not claim.gives_way_to(job):
                pool -= pool.portion_for(claim.needs, claim.awaited)
            # A job that the claim's job could evict gets no card of that type. It would change what
            # is reserved for whom, and be the next victim.
            if claim.room_is_coming and claim.needs.gpu_count and _can_evict(claim.job, job):
                pool -= Capacity(self._cards, self._cards.of_type(claim.needs.gpu_filter), 0, 0)
        self._left_cache[key] = len(self._claims), pool
        return pool

    def _granted(self, job: Job) -> tuple[str, ...]:
        """Return the UUIDs of the cards on which the job can join another job of its grant."""
        uuids = self._open_grants.get(job.grant, ())
        return () if uuids and job.grant in self._evicted else uuids

    def consider(self, job: Job) -> None:
        """Decide whether a queued job starts, evicts others or waits, and record the decision."""
        spec, needs = job.spec, needs_of(job)
        # A job that already has a disk may start on a full machine, so that it can be cleaned up.
        no_disk = self._no_disk if job.last_gpus is None else None
        if why := no_disk or self._ledger.refusal(job):
            self._wait(job, *why)
            return
        if granted := needs.gpu_count and self._granted(job):
            needs = Needs(cpus=needs.cpus, memory=needs.memory)
        if job.cannot_move and granted != job.last_gpus:
            last, left = self._cards.last_used_by(job), self._left_for(job, self._free)
            if granted or not (last and left.has_gpus_of(last)):
                self._wait(job, Reason.DISK, job.cannot_move)
                return
        # Skip the search for a job whose resource shape has already failed in this pass.
        sharer = needs.sharer if self._node.sharing.between == "one_user" else ""
        gpus = needs.gpu_count, needs.gpu_filter, needs.gpu_memory, sharer
        amounts = gpus, needs.cpus, needs.memory
        shape = amounts, spec.priority, job.is_preemptible, _will_end(job)
        if shape not in self._blocked:
            if self._free.fits(needs) and self._left_for(job, self._free).fits(needs):
                self._start(job, needs)
                return
            if (victims := self._victims(job, needs)) is not None:
                self._evict(victims, job)
                self._ledger.add(job)
                awaited = self._awaited(job, needs)
                self._claims.append(_Claim(job, needs, job.overtaken, True, awaited))
                self._wait(job, Reason.RESOURCES, waiting.ROOM_IS_COMING)
                return
            self._blocked[shape] = self._who_is_ahead(job, needs)
            self._claim(job, needs)
        if ahead := self._blocked[shape]:
            self._wait(job, Reason.PRIORITY, waiting.behind(ahead, job))
            return
        if (shortage := self._shortages.get(amounts)) is None:
            shortage = Shortage(needs, self._node, self._free, self._holders, self._staying)
            self._shortages[amounts] = shortage
        self._wait(job, *shortage.explain(job))

    def _start(self, job: Job, needs: Needs) -> None:
        overtaken = []
        pool = self._left_for(job, self._free, by_right=True)
        last = self._cards.last_used_by(job) if needs.gpu_count else None
        if not pool.fits(needs) or (job.cannot_move and last and not pool.has_gpus_of(last)):
            pool = self._left_for(job, self._free)
            overtaken = [
                claim
                for claim in self._claims
                if claim.gives_way_to(job) and not _can_evict(claim.job, job)
            ]
        for claim in overtaken:
            claim.overtaken += 1
        share = last if last and pool.has_gpus_of(last) else pool.best_portion_for(needs)
        self._free -= share
        self._ledger.add(job)
        granted = self._cards.listed(self._cards.bits_of(self._granted(job)))
        gpus = tuple(share.matching(needs) if needs.gpu_count else granted)
        self._open_grants[job.grant] = tuple(gpu.uuid for gpu in gpus)
        for gpu in gpus:
            self._holders.setdefault(gpu.uuid, []).append(job)
        self._shortages.clear()
        self._left_cache.clear()
        self._evictable.clear()
        self.decisions.append(Start(job, gpus, tuple(claim.job.id for claim in overtaken)))

    def _victims(self, job: Job, needs: Needs) -> Sequence[Job] | None:
        """Return the jobs to evict so that this one fits, or None if no eviction is enough.

        The result is empty if the jobs that are already stopping will free enough.
        """
        if job.spec.priority not in self._evictable:
            coming = self._free + self._leaving
            weaker = [
                other for other in self._staying if _can_evict(job, other) and self._holds[other.id]
            ]
            self._evictable[job.spec.priority] = weaker, coming, coming + self._freed_by(weaker)
        candidates, coming, most = self._evictable[job.spec.priority]
        if not (most.fits(needs) and self._left_for(job, most, by_right=True).fits(needs)):
            return None
        # Counting the GPUs that jobs ahead are sure to take rules out most sets of victims quickly.
        alike = (
            claim.needs for claim in self._claims if claim.needs.gpu_filter == needs.gpu_filter
        )
        taken = 0
        if not (needs.gpu_memory or self._cards.choices_for(needs)[1:]):
            taken = sum(ahead.gpu_count for ahead in alike if not ahead.gpu_memory)
        shortfall = needs.gpu_count + taken - coming.count(needs) if needs.gpu_count else 0
        cards_held = {other.id: self._holds[other.id].touches(needs) for other in candidates}

        def is_enough(victims: Sequence[Job]) -> bool:
            if sum(cards_held[victim.id] for victim in victims) < shortfall:
                return False
            pool = coming + self._freed_by(victims)
            return pool.fits(needs) and self._left_for(job, pool, by_right=True).fits(needs)

        def frees_card(victims: Sequence[Job]) -> bool:
            return (coming + self._freed_by(victims)).count(needs) > coming.count(needs)

        at_least = max(0, math.ceil(shortfall / max([1, *cards_held.values()])))
        return choose_victims(candidates, needs, is_enough, at_least, frees_card)

    def _evict(self, victims: Sequence[Job], job: Job) -> None:
        self.decisions += [Evict(victim, job) for victim in victims]
        self._leaving += self._freed_by(victims)
        self._evictable.clear()
        self._ending_ids |= {victim.id for victim in victims}
        self._evicted |= {victim.grant for victim in victims}
        self._staying = [other for other in self._staying if other.id not in self._ending_ids]

    def _awaited(self, job: Job, needs: Needs) -> int:
        """Return the bits of the cards that the job will get once the stopping jobs end.

        Cards that are already free are chosen first.
        """
        coming = self._left_for(job, self._free + self._leaving, by_right=True)
        fitting, choices = coming.fitting(needs), self._cards.choices_for(needs)
        of_type = next(bits for bits in choices if fitting & bits == fitting)
        piece = coming.portion_for(needs, self._free.fitting(needs, fitting))
        ready = piece.gpus | piece.shared
        rest = replace(needs, gpu_count=needs.gpu_count - ready.bit_count())
        piece = coming.portion_for(rest, of_type & ~ready)
        return ready | piece.gpus | piece.shared

    def _claim(self, job: Job, needs: Needs) -> None:
        # GPUs that outsiders or a missing driver withhold may never come free, and reserving the
        # rest would waste it.
        if not self._ours.fits(needs):
            return
        # Only the first in line for a kind of GPU keeps cores too, or a long queue for GPUs would
        # shut out every job that needs none.
        if needs.gpu_count and any(
            claim.needs.gpu_count and claim.needs.gpu_filter == needs.gpu_filter
            for claim in self._claims
        ):
            needs = replace(needs, cpus=0, memory=0)
        self._claims.append(_Claim(job, needs, job.overtaken, room_is_coming=False))

    def _who_is_ahead(self, job: Job, needs: Needs) -> Job | None:
        """Return the job whose claim blocks this one, or None if too little is free anyway."""
        if not self._free.fits(needs):
            return None
        return next(
            claim.job
            for claim in self._claims
            if not claim.gives_way_to(job)
            if claim.room_is_coming or self._free.portion_for(claim.needs)
        )

    def _wait(self, job: Job, reason: Reason, message: str) -> None:
        self._position += 1
        self.decisions.append(Wait(job, self._position, reason, message))


def _grant_key(job: Job) -> object:
    """Return a key that is equal for jobs that run on the same cards under one grant."""
    return job.grant, job.attempt and job.attempt.gpus
