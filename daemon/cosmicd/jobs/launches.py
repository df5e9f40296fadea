"""What a back end is told about a job."""

import math
from dataclasses import dataclass

from cosmic.states import JobType
from cosmicd.backends.interface import CHECKPOINT_DIR, OUTPUT_DIR, Launch, Target
from cosmicd.store.accounts import Accounts
from cosmicd.store.records import Job, Mount


def target_of(job: Job) -> Target:
    return Target(job.id, job.attempt_number)


@dataclass(frozen=True)
class Site:
    """What every job is given, beyond its own config."""

    env: dict[str, str]
    mounts: tuple[Mount, ...]
    max_processes: int
    accounts: Accounts

    def launch(self, job: Job) -> Launch:
        spec = job.spec
        identity = {
            "COSMIC_JOB_ID": job.id,
            "COSMIC_JOB_NAME": job.name,
            "COSMIC_ATTEMPT": str(job.attempt_number),
            "COSMIC_OUTPUT_DIR": OUTPUT_DIR,
            "COSMIC_CHECKPOINT_DIR": CHECKPOINT_DIR,
        }
        if spec.type is JobType.BATCH and job.attempt_number > 1:
            identity["RESUME_FROM_CHECKPOINT"] = "true"
        # These size their pools by the machine's cores, and then crawl under a limit.
        pools = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
        threads = dict.fromkeys(pools if spec.needs.cpus else (), str(math.ceil(spec.needs.cpus)))
        stored = self.accounts.secrets_of(job.owner).values()
        return Launch(
            target=target_of(job),
            name=job.name,
            owner=job.owner,
            max_processes=self.max_processes,
            secrets={
                each.name: each.value
                for each in stored
                if each.name in spec.secrets and not each.username
            },
            registries={each.name: (each.username, each.value) for each in stored if each.username},
            workspace_id=job.workspace_id,
            image=spec.image,
            stays_up=spec.type is JobType.GPU_CONTAINER,
            command=spec.command,
            attached=spec.attached,
            requirements=spec.requirements,
            env={**threads, **self.env, **spec.env, **identity},
            mounts=self.mounts + spec.mounts,
            gpus=job.attempt.gpus if job.attempt else (),
            cpus=spec.needs.cpus,
            memory=spec.needs.memory,
            grace_s=spec.grace_s,
        )
