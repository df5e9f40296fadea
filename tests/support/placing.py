"""A machine that is only its queue."""

import itertools
from dataclasses import replace

from cosmic.protocol.states import JobType, Status
from cosmicd.model.job import Job
from cosmicd.model.node import Gpu, Node
from cosmicd.model.observation import Observation, Phase
from cosmicd.model.spec import Needs, Spec
from cosmicd.model.transitions import attempt_end, lifecycle
from cosmicd.scheduler.fit import local_fraction
from cosmicd.scheduler.placement import Evict, Start, place

CARDS = [Gpu(f"GPU-{n}", "NVIDIA H100" if n < 3 else "NVIDIA L4", n) for n in range(4)]
NODE = Node(16, 64, (*CARDS, Gpu("MIG-0", "NVIDIA H100 MIG 1g.10gb", 4, "1g.10gb")))


class Machine:
    """The reconciler's use of placement and of the lifecycle, with no engine."""

    def __init__(self, node=NODE):
        self.node, self.jobs, self.clock, self.quotas = node, {}, itertools.count(1), {}

    def submit(self, name, gpus=0, kind="h100", cpus=0, memory=0, share=0, owner="me", **fields):
        fields = {"type": JobType.BATCH, "preemptible": True, **fields}
        needs = Needs(gpus, kind if gpus else None, cpus, memory, share)
        spec = Spec(image="x", needs=needs, **fields)
        spec = replace(spec, gpu_fraction=local_fraction(spec, self.node))
        now = next(self.clock)
        self.jobs[name] = Job(name, owner, name, name, spec, (), now, now)

    def having(self, *statuses):
        return [job for job in self.jobs.values() if job.status in statuses]

    def running(self):
        return self.having(Status.STARTING, Status.STOPPING)

    def decide(self):
        decisions = place(self.having(Status.QUEUED), self.node, self.running(), self.quotas)
        for each in decisions:
            now, name = next(self.clock), each.job.id
            if isinstance(each, Start):
                self.jobs[name] = lifecycle.begin_attempt(each.job, each.gpus, now)
                for passed in map(self.jobs.get, each.overtakes):
                    self.jobs[passed.id] = replace(passed, overtaken=passed.overtaken + 1)
            elif isinstance(each, Evict):
                self.jobs[name] = lifecycle.begin_ending(each.job, "preempted", "", now)
        return decisions

    def names(self, kind):
        return [each.job.id for each in self.decide() if isinstance(each, kind)]

    def end(self, name):
        stopping = self.jobs[name].status is Status.STOPPING
        seen = Observation(Phase.ENDED, None if stopping else 0, signalled=stopping)
        self.jobs[name] = attempt_end.ended(self.jobs[name], seen, next(self.clock))
