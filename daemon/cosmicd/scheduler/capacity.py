"""Arithmetic on a machine's resources: GPUs, shares of their memory, cores and memory."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from types import MappingProxyType

from cosmicd.model.gpu_types import GpuFilter
from cosmicd.model.job import Job
from cosmicd.model.node import Gpu, Node
from cosmicd.model.spec import Needs
from cosmicd.scheduler.topology import best_connected

Shares = Mapping[tuple[int, str], int]
"""Bytes of GPU memory, keyed by the card's bit and the user who has the share."""

_NO_SHARES: Shares = MappingProxyType({})


def holders(node: Node, jobs: Iterable[Job]) -> dict[str, list[Job]]:
    """Return the jobs that hold each GPU, by its UUID, the oldest job first."""
    running = {job.id: job for job in jobs if job.open_attempt}
    by_uuid = defaultdict(list)
    for gpu in node.gpus:
        if gpu.job_id in running:
            by_uuid[gpu.uuid].append(running[gpu.job_id])
    for job in sorted(running.values(), key=lambda job: job.created_at):
        for uuid in job.gpu_uuids:
            by_uuid[uuid].append(job)
    return dict(by_uuid)


def needs_of(job: Job) -> Needs:
    """Return a job's total needs. A share names its owner, as a card may be limited to one user."""
    total = job.spec.total
    return _shared_by(job.owner, total) if total.gpu_memory else total


# A long queue has few different needs, and `replace` is slow.
@lru_cache(maxsize=1024)
def _shared_by(owner: str, needs: Needs) -> Needs:
    return replace(needs, sharer=owner)


def _each_bit(bits: int) -> Iterator[int]:
    while bits:
        yield bits & -bits
        bits &= bits - 1


class Cards:
    """A machine's GPUs, numbered as bits so that placement can treat a set of them as an int.

    The card that is handed out first has the lowest bit.
    """

    def __init__(self, node: Node) -> None:
        self._gpus = sorted(node.gpus, key=lambda gpu: (gpu.index, gpu.uuid))
        self._bits = {gpu.uuid: 1 << n for n, gpu in enumerate(self._gpus)}
        self._of_type: dict[GpuFilter, int] = {}
        self._choices: dict[tuple[GpuFilter, int], list[int]] = {}
        self._drained = self._bits_of(gpu for gpu in node.gpus if gpu.drained)
        self.sharing = node.sharing
        self._has_unified_memory = any(gpu.has_unified_memory for gpu in node.gpus)
        self.usable = {self._bits[g.uuid]: (g.memory or 0) - g.memory_kept for g in self._gpus}
        self.held_indefinitely = 0
        """The bits of the cards that have a share whose job may never end."""
        self.all = Capacity(self, self._bits_of(node.gpus), round(node.cpus * 1000), node.memory)
        self.nothing = Capacity(self, 0, 0, 0)

    def _bits_of(self, gpus: Iterable[Gpu]) -> int:
        return sum({self._bits[gpu.uuid] for gpu in gpus})

    def bits_of(self, uuids: Iterable[str]) -> int:
        return sum(self._bits.get(uuid, 0) for uuid in uuids)

    def of_type(self, wanted: GpuFilter) -> int:
        if wanted not in self._of_type:
            self._of_type[wanted] = self._bits_of(filter(wanted.matches, self._gpus))
        return self._of_type[wanted]

    def choices_for(self, needs: Needs) -> list[int]:
        """Return the bits of each type that `needs` names and that there are enough cards of."""
        if (key := (needs.gpu_filter, needs.gpu_count)) not in self._choices:
            of_each = [self.of_type(kind) for kind in needs.gpu_filter.alternatives()]
            enough = [bits for bits in of_each if bits.bit_count() >= needs.gpu_count]
            self._choices[key] = enough or of_each
        return self._choices[key]

    def listed(self, bits: int) -> list[Gpu]:
        """Return the GPUs that these bits stand for."""
        return [gpu for n, gpu in enumerate(self._gpus) if bits >> n & 1]

    def memory_for(self, needs: Needs) -> int:
        """Return how much of the machine's own memory `needs` takes."""
        return needs.memory + (needs.gpu_memory if self._has_unified_memory else 0)

    def piece(self, needs: Needs, bits: int) -> "Capacity":
        """Return the capacity that `needs` takes up on the cards in `bits`."""
        cores = round(needs.cpus * 1000)
        if not needs.gpu_memory:
            return Capacity(self, bits, cores, needs.memory)
        cost = needs.gpu_memory + self.sharing.margin
        shares = {(bit, needs.sharer): -cost for bit in _each_bit(bits)}
        return Capacity(self, 0, cores, self.memory_for(needs), shares)

    def last_used_by(self, job: Job) -> "Capacity | None":
        """Return the job's needs placed on its last GPUs, or None if those no longer suit it."""
        needs, bits = needs_of(job), self.bits_of(job.last_gpus or ())
        alike = (bits & self.of_type(needs.gpu_filter)).bit_count()
        return self.piece(needs, bits) if 0 < needs.gpu_count == alike == bits.bit_count() else None

    def held_by(self, job: Job) -> "Capacity":
        return self.piece(needs_of(job), self.bits_of(job.gpu_uuids) & ~self._drained)

    def held_by_all(self, jobs: Iterable[Job]) -> "Capacity":
        """Return what these jobs hold together. Jobs with the same grant hold its cards once."""
        held, grants = self.nothing, set()
        for job in jobs:
            held_by_job, grant = self.held_by(job), (job.grant, job.attempt and job.attempt.gpus)
            held += held_by_job.without_gpus() if grant in grants else held_by_job
            grants.add(grant)
        return held

    def free(self, running: Iterable[Job]) -> "Capacity":
        taken = self._bits_of(g for g in self._gpus if g.outsider or g.drained or g.job_id)
        return self.all - Capacity(self, taken, 0, 0) - self.held_by_all(running)


def _combined(first: Shares, second: Shares, sign: int) -> Shares:
    """Return `first` plus `second` if `sign` is 1, or minus it if -1, without zero entries."""
    if not second:
        return first
    both = dict(first)
    for key, size in second.items():
        if total := both.pop(key, 0) + sign * size:
            both[key] = total
    return both


@dataclass(slots=True)
class Capacity:
    """An amount of a machine's resources, which can be added and subtracted.

    Treat it as immutable. It is not frozen only because that would make it three times as slow to
    create.
    """

    cards: Cards
    gpus: int
    millicores: int
    memory: int
    shares_taken: Shares = field(default_factory=lambda: _NO_SHARES)
    """The GPU memory that shares have taken out of the cards in `gpus`.

    A capacity that stands for a share has no bits in `gpus`, and a negative size here.
    """
    _rooms: dict[object, dict[int, int]] | None = None
    _shared: int | None = None

    def __bool__(self) -> bool:
        return bool(self.gpus or self.millicores or self.memory or self.shares_taken)

    def __add__(self, other: "Capacity") -> "Capacity":
        cores, memory = self.millicores + other.millicores, self.memory + other.memory
        shares_taken = _combined(self.shares_taken, other.shares_taken, 1)
        return Capacity(self.cards, self.gpus | other.gpus, cores, memory, shares_taken)

    def __sub__(self, other: "Capacity") -> "Capacity":
        cores, memory = self.millicores - other.millicores, self.memory - other.memory
        shares_taken = _combined(self.shares_taken, other.shares_taken, -1)
        return Capacity(self.cards, self.gpus & ~other.gpus, cores, memory, shares_taken)

    def without_gpus(self) -> "Capacity":
        return Capacity(self.cards, 0, self.millicores, self.memory)

    @property
    def shared(self) -> int:
        """The bits of the cards that have shares on them."""
        if self._shared is None:
            self._shared = sum({bit for bit, _ in self.shares_taken}) if self.shares_taken else 0
        return self._shared

    def touches(self, needs: Needs) -> int:
        """Count the cards of the needed type that this capacity has all or part of."""
        return ((self.gpus | self.shared) & self.cards.of_type(needs.gpu_filter)).bit_count()

    def room_for_shares(self, wanted: GpuFilter, user: str) -> dict[int, int]:
        """Return the largest share that fits on each card of this type that the user may share."""
        sharing, alike = self.cards.sharing, self.gpus & self.cards.of_type(wanted)
        self._rooms, key = self._rooms or {}, (alike, sharing.between == "one_user" and user)
        if key in self._rooms:
            return self._rooms[key]
        room = {bit: self.cards.usable[bit] - sharing.margin for bit in _each_bit(alike)}
        self._rooms[key] = room
        for (bit, holder), size in self.shares_taken.items():
            if bit not in room:
                continue
            if sharing.allows(user, holder):
                room[bit] -= size
            else:
                del room[bit]
        return room

    def largest_share(self, needs: Needs, user: str) -> int:
        """Return the largest share that fits on as many cards of the needed type as are needed."""
        rooms = sorted(self.room_for_shares(needs.gpu_filter, user).values(), reverse=True)
        return max([0, *rooms[needs.gpu_count - 1 : needs.gpu_count]])

    def fitting(self, needs: Needs, among: int = ~0) -> int:
        """Return the bits of the cards that could serve `needs`, whole or as a share.

        They are of the first type that has enough such cards, or else of the one that has most.
        """
        if needs.gpu_memory:
            room = self.room_for_shares(needs.gpu_filter, needs.sharer)
            usable = sum(bit for bit, size in room.items() if size >= needs.gpu_memory)
        else:
            usable = self.gpus & ~self.shared
        best = 0
        for of_type in self.cards.choices_for(needs):
            if (bits := usable & among & of_type).bit_count() >= needs.gpu_count:
                return bits
            if bits.bit_count() > best.bit_count():
                best = bits
        return best

    def best_portion_for(self, needs: Needs) -> "Capacity":
        """Return `portion_for`, on the best-connected set if `needs` has several whole cards."""
        if needs.gpu_count < 2 or needs.gpu_memory:
            return self.portion_for(needs)
        chosen = best_connected(self.cards.listed(self.fitting(needs)), needs.gpu_count)
        return self.portion_for(needs, self.cards.bits_of(gpu.uuid for gpu in chosen))

    def count(self, needs: Needs) -> int:
        return self.fitting(needs).bit_count()

    def matching(self, needs: Needs) -> list[Gpu]:
        """Return the GPUs of the needed type that this capacity has all or part of."""
        return self.cards.listed((self.gpus | self.shared) & self.cards.of_type(needs.gpu_filter))

    def portion_for(self, needs: Needs, among: int = ~0) -> "Capacity":
        """Return as much of `needs` as this capacity has, using only the cards in `among`.

        For each card that is missing, the result includes the whole of a shared card, so that no
        new share keeps that card busy for longer.
        """
        fitting = self.fitting(needs, among)
        if needs.gpu_memory:
            # Choosing the fullest card that has room keeps whole cards free.
            room, shared = self.room_for_shares(needs.gpu_filter, needs.sharer), self.shared
            order = sorted(_each_bit(fitting), key=lambda bit: (not bit & shared, room[bit], bit))
            chosen = sum(order[: needs.gpu_count])
        else:
            left = fitting
            for _ in range(min(needs.gpu_count, fitting.bit_count())):
                left &= left - 1
            chosen = fitting ^ left
        piece = self.cards.piece(needs, chosen)
        piece.millicores = max(0, min(self.millicores, piece.millicores))
        piece.memory = max(0, min(self.memory, piece.memory))
        if self.shares_taken and (short := needs.gpu_count - chosen.bit_count()):
            piece.gpus |= self._nearest_to_empty(needs, short, among & ~chosen)
        return piece

    def _nearest_to_empty(self, needs: Needs, count: int, among: int) -> int:
        """Return the bits of up to `count` shared cards that are likely to be empty soonest."""
        cards = self.cards
        taken: defaultdict[int, int] = defaultdict(int)
        among &= self.gpus & cards.of_type(needs.gpu_filter)
        for (bit, _), size in self.shares_taken.items():
            if bit & among and cards.usable[bit] >= needs.gpu_memory + cards.sharing.margin:
                taken[bit] += size
        order = sorted(
            taken, key=lambda bit: (bool(bit & cards.held_indefinitely), taken[bit], bit)
        )
        return sum(order[:count])

    def has_gpus_of(self, piece: "Capacity") -> bool:
        """Return whether the exact cards or shares of `piece` are available here."""
        for (bit, user), size in piece.shares_taken.items():
            room = self.room_for_shares(GpuFilter(self.cards.listed(bit)[0].name), user)
            if bit not in room or room[bit] + self.cards.sharing.margin < -size:
                return False
        return not piece.gpus & ~(self.gpus & ~self.shared)

    def fits(self, needs: Needs) -> bool:
        return (
            self.count(needs) >= needs.gpu_count
            and round(needs.cpus * 1000) <= max(0, self.millicores)
            and self.cards.memory_for(needs) <= max(0, self.memory)
        )
