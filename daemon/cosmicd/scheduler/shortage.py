"""What a queued job lacks and who holds it, in words."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

from cosmic.protocol.states import JobType, Reason
from cosmic.rules.units import counted, format_room, format_size
from cosmicd.model.job import Job
from cosmicd.model.node import Node
from cosmicd.model.spec import Needs
from cosmicd.scheduler.capacity import Capacity
from cosmicd.scheduler.waiting import cannot_evict, name_shown_to, unevictable_by_reason

_MAX_NAMES_SHOWN = 6


class Shortage:
    """Why jobs with the same needs wait, when too little is free.

    A queue has many such jobs, so the facts are gathered once, and only worded for each job.
    """

    def __init__(
        self,
        needs: Needs,
        node: Node,
        free: Capacity,
        holders: Mapping[str, Sequence[Job]],
        running: Sequence[Job],
    ) -> None:
        self._needs = needs
        self._node = node
        self._free = free
        self._holders = holders
        self._running = running
        self._cards = free.cards.all.matching(needs)
        self._free_cards = free.count(needs)
        self._lacks_cards = self._free_cards < needs.gpu_count
        self._explanations: dict[object, tuple[Reason, str]] = {}
        self._by_owner: dict[object, tuple[str, str]] = {}
        self._in_the_way: dict[int, Mapping[str, Job]] = {}

    def explain(self, job: Job) -> tuple[Reason, str]:
        """Return the reason and the message for one of the jobs."""
        if (key := (job.owner, job.spec.source, job.spec.priority)) not in self._explanations:
            self._explanations[key] = self._worded_for(job)
        return self._explanations[key]

    def _worded_for(self, job: Job) -> tuple[Reason, str]:
        if self._needs.gpu_count and (problem := self._node.driver_problem):
            return Reason.DRIVER, (
                f"Waiting for the NVIDIA driver ({problem}). It starts once the driver is "
                "loaded; `cosmicac doctor` says more."
            )
        if (key := (job.owner, job.spec.source)) not in self._by_owner:
            cards = [self._cards_lacking(job.owner)] if self._lacks_cards else []
            hint = "" if self._others_lacking else self._same_gpu_hint(job)
            self._by_owner[key] = " and ".join([*cards, *self._others_lacking]), hint
        lacking, hint = self._by_owner[key]
        if (priority := job.spec.priority) not in self._in_the_way:
            self._in_the_way[priority] = unevictable_by_reason(job, self._unevictable)
        unevictable = cannot_evict(job, self._in_the_way[priority])
        return Reason.RESOURCES, f"Waiting for {lacking}.{unevictable} {self._outlook}{hint}"

    @cached_property
    def _outlook(self) -> str:
        if sum(not gpu.drained for gpu in self._cards) < self._needs.gpu_count <= len(self._cards):
            return "It starts once an admin has run `cosmicac gpus resume`."
        return "It starts by itself."

    @cached_property
    def _others_lacking(self) -> list[str]:
        """The cores and the memory that are lacking, in words."""
        needs, free, lacking = self._needs, self._free, []
        if not free.fits(Needs(cpus=needs.cpus)):
            free_cpus = max(0, free.millicores) / 1000
            lacking.append(f"{counted(needs.cpus, 'CPU')} ({free_cpus:g} free)")
        if (memory := free.cards.memory_for(needs)) > (left := max(0, free.memory)):
            lacking.append(f"{format_size(memory)} of memory ({format_size(left)} free)")
        return lacking

    def _cards_lacking(self, viewer: str) -> str:
        needs, free, kind = self._needs, self._free, self._needs.gpu_filter.in_words("GPU")
        room = free.largest_share(needs, viewer)
        wanted, facts = f"{needs.gpu_count} x {kind}", [f"{self._free_cards} free"]
        if needs.gpu_memory:
            cards = wanted if needs.gpu_count > 1 else kind
            wanted = f"{format_size(needs.gpu_memory)} of {cards}"
            facts = [f"the largest share left is {format_room(room)}"]
            slices = () if needs.gpu_type else free.cards.listed(free.gpus & ~free.shared)
            for gpu in slices:
                if gpu.profile and (gpu.memory or 0) > needs.gpu_memory:
                    facts.append(f"a MIG slice is free, with --gpu {gpu.profile}")
                    break
        elif room > 0 and not self._free_cards:
            facts.append(f"a share of up to {format_room(room)} could start now")
        if self._occupants:
            facts.append(f"in use by {self._occupants_shown_to(viewer)}")
        if drained := [gpu for gpu in self._cards if gpu.drained]:
            sick = sum(bool(gpu.fault) for gpu in drained)
            which = "" if sick == len(drained) else f", {sick} of them"
            cause = f"{which} for a hardware fault" if sick else ""
            facts.append(f"{len(drained)} drained{cause}")
        return f"{wanted} ({'; '.join(facts)})"

    @cached_property
    def _occupants(self) -> list[Job | str]:
        """Who uses each suitable card: one job of each grant, and any outsider by name."""
        occupants: list[Job | str] = []
        for gpu in self._cards:
            by_grant: dict[object, Job] = {}
            for job in (holders := self._holders.get(gpu.uuid, ())):
                by_grant.setdefault(job.grant, job)
            occupants += by_grant.values()
            if gpu.outsider and all(job.spec.needs.gpu_memory for job in holders):
                occupants.append(gpu.outsider)
        return occupants

    def _occupants_shown_to(self, viewer: str) -> str:
        """Return a list in words of who uses the cards, with the size of any shares."""
        sizes: dict[str, int] = {}
        for occupant in self._occupants:
            if isinstance(occupant, str):
                sizes[occupant] = 0
            else:
                name = name_shown_to(viewer, occupant)
                sizes[name] = sizes.get(name, 0) + occupant.spec.needs.gpu_memory
        shown = list(sizes.items())[:_MAX_NAMES_SHOWN]
        more = f" and {len(sizes) - len(shown)} more" if len(sizes) > len(shown) else ""
        users = (f"{name} ({format_size(size)})" if size else name for name, size in shown)
        return ", ".join(users) + more

    @cached_property
    def _joinable(self) -> list[Job]:
        """The jobs whose cards would be enough for a run beside them."""
        needs = self._needs
        return [
            other
            for gpu in self._cards
            for other in self._holders.get(gpu.uuid, ())
            if not (other.ending or other.spec.same_gpu_as)
            if other.spec.shards == 1 and other.spec.needs.gpu_count >= needs.gpu_count
            if (other.spec.needs.gpu_memory or math.inf) >= (needs.gpu_memory or math.inf)
        ]

    def _same_gpu_hint(self, job: Job) -> str:
        """Return a hint to use `--same-gpu`, if another of the owner's jobs holds enough GPUs."""
        own = [other for other in self._joinable if other.owner == job.owner]
        candidates = [other for other in own if other.id == job.spec.source]
        candidates += [other for other in own if other.spec.type is JobType.GPU_CONTAINER]
        if not (candidates and self._lacks_cards) or self._node.sharing.between == "nobody":
            return ""
        name = candidates[0].name
        return (
            f" Or run it beside your {name}, in that job's environment: submit it with "
            f"`--from {name} --same-gpu`, and no --gpu or --gpu-memory."
        )

    @cached_property
    def _unevictable(self) -> list[Job]:
        """The jobs that hold what is lacking, and that no priority can evict."""
        needs, staying = self._needs, [job for job in self._running if not job.is_preemptible]
        if self._lacks_cards:
            usable = (gpu for gpu in self._cards if not gpu.drained)
            ids = {holder.id for gpu in usable for holder in self._holders.get(gpu.uuid, ())}
            return [job for job in staying if job.id in ids]
        return [
            job
            for job in staying
            if (needs.cpus and job.spec.needs.cpus) or (needs.memory and job.spec.needs.memory)
        ]
