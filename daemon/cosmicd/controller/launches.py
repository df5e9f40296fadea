"""What a back end is told about a job."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from cosmic.protocol.states import ENDED, JobType
from cosmic.transfer.archive import Member
from cosmicd.auth.job_keys import JobKeys
from cosmicd.backends.interface.launch import (
    Allocation,
    Command,
    ContainerRef,
    Environment,
    Input,
    Launch,
    Scheduling,
)
from cosmicd.guest.commands import command_of
from cosmicd.guest.paths import CHECKPOINT_DIR, INPUTS_DIR, OUTPUT_DIR
from cosmicd.guest.sbatch import setup as sbatch_setup
from cosmicd.model.job import Job
from cosmicd.model.observation import Target
from cosmicd.model.spec import Mount, Spec
from cosmicd.model.variables import CUDA_DEVICES, layered, names_other_cards
from cosmicd.scheduler.policy import Policy
from cosmicd.settings import Settings
from cosmicd.store.accounts import Accounts
from cosmicd.transfer.content_store import ContentStore

MASTER_PORT = 29500


@dataclass(frozen=True)
class Launches:
    """Builds a job's launches from its config and from what the daemon gives every job."""

    settings: Settings
    mounts: tuple[Mount, ...]
    policy: Policy
    accounts: Accounts
    keys: JobKeys
    contents: ContentStore

    def ref(self, job: Job, shard: int = 0) -> ContainerRef:
        """Return the reference by which a back end finds one shard's container and files."""
        mounts = job.spec.mounts
        if job.status in ENDED:
            mounts = self.policy.still_open(job.owner, mounts)
        return ContainerRef(
            target=Target(job.id, job.attempt_number, shard),
            name=job.name,
            workspace_id=job.workspace_id,
            stays_up=job.spec.keeps_disk,
            owner=job.owner,
            mounts=self.mounts + mounts,
            inputs=tuple(
                Input(dependency.job_id, dependency.data_id, f"{INPUTS_DIR}/{dependency.name}")
                for dependency in job.dependencies
                if dependency.is_input
            ),
            pool=job.spec.pool,
            borrows_workspace=job.spec.shares_workspace,
            peers=_peers_of(job.spec),
        )

    def refs(self, job: Job) -> list[ContainerRef]:
        return [self.ref(job, shard) for shard in range(job.spec.shards)]

    def all_of(self, job: Job) -> list[Launch]:
        return [self.of(job, shard) for shard in range(job.spec.shards)]

    def _recipe_files(self, job: Job) -> Iterator[Member]:
        if job.spec.recipe:
            contents = self.contents.of(job.owner)
            yield from contents.members(contents.read_list(job.spec.recipe.list_id))

    def of(self, job: Job, shard: int = 0) -> Launch:
        """Return everything that a back end needs to start one shard of the job."""
        spec, grace_s = job.spec, self.policy.allowed_grace_s(job.owner, job.spec)
        identity = {
            "COSMIC_JOB_ID": job.id,
            "COSMIC_JOB_NAME": job.former_name or job.name,
            "COSMIC_ATTEMPT": str(job.attempt_number),
            "COSMIC_OUTPUT_DIR": OUTPUT_DIR,
            "COSMIC_CHECKPOINT_DIR": CHECKPOINT_DIR,
            "COSMIC_SHARD_ID": str(shard),
            "COSMIC_TOTAL_SHARDS": str(spec.shards),
        }
        peers = _peers_of(spec)
        rendezvous = {
            "MASTER_ADDR": peers[0] if peers else "localhost",
            "MASTER_PORT": str(MASTER_PORT),
            "NODE_RANK": str(shard),
        }
        command, values = command_of(job)
        if spec.service:
            identity["PORT"] = str(spec.service.port)
        if spec.entrypoint:
            identity["COSMIC_USES_ENTRYPOINT"] = "1"
        if spec.type is JobType.BATCH and job.has_run:
            identity["RESUME_FROM_CHECKPOINT"] = "true"
        # These libraries size their thread pools by the machine's cores, and then crawl under a CPU
        # limit.
        pools = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
        tasks = spec.sbatch.tasks_on(spec.shards)[0] if spec.sbatch else 1
        cores = max(1, math.ceil(spec.needs.cpus) // tasks)
        threads = dict.fromkeys(pools if spec.needs.cpus else (), str(cores))
        # torchrun would kill its workers after 30 s, in the middle of a large last checkpoint.
        shutdown_timeout = {"TORCH_ELASTIC_SHUTDOWN_TIMEOUT": str(max(30, math.ceil(grace_s)))}
        defaults = threads, shutdown_timeout, _share_variables(job), rendezvous, self.settings.env
        env = layered(*defaults, spec.public_env, values, identity)
        if names_other_cards(env, spec.needs.gpu_count):
            del env[CUDA_DEVICES]
        stored, needs = self.accounts.secrets_of(job.owner).values(), spec.needs
        return Launch(
            **vars(self.ref(job, shard)),
            environment=replace(
                image_of(job),
                recipe_files=partial(self._recipe_files, job),
                user=spec.user,
                has_snapshot=bool(spec.source or job.snapshot),
                fresh=job.may_start_afresh,
                registries=self.accounts.registries_of(job.owner),
            ),
            command=Command(
                argv=command,
                env=env,
                secrets=spec.credentials
                | {
                    secret.name: secret.value
                    for secret in stored
                    if secret.name in spec.secrets and not secret.username
                },
                files=sbatch_setup.files(spec.sbatch, self.keys.of(job)) if spec.sbatch else {},
                job_key=self.keys.of(job),
                attached=spec.attached,
                retries=spec.retries or 0,
                log_limit=self.settings.log_limit,
            ),
            allocation=Allocation(
                gpus=job.gpus_of(shard),
                gpu_count=needs.gpu_count,
                gpu_filter=needs.gpu_filter,
                gpu_memory=needs.gpu_memory,
                cpus=needs.cpus,
                memory=needs.memory,
                max_processes=self.settings.max_processes,
            ),
            scheduling=Scheduling(
                grace_s,
                spec.priority,
                bool(spec.preemptible),
                spec.time_limit_s,
                spec.slurm_options,
            ),
            private_port=spec.service.port if spec.service and not spec.service.public else None,
        )


def image_of(job: Job) -> Environment:
    """Return the part of a job's environment that says which image it is."""
    spec = job.spec
    return Environment(
        spec.image,
        job.pinned_image_id,
        spec.requirements,
        spec.recipe,
        saved_template=spec.saved_template,
    )


def _share_variables(job: Job) -> dict[str, str]:
    """Return the environment variables that tell a job its share of a GPU's memory.

    The limits of torch and JAX are set from COSMIC_GPU_FRACTION.
    """
    if not job.spec.needs.gpu_memory:
        return {}
    fraction = (job.attempt or job.spec).gpu_fraction
    text = f"{max(0.0001, math.floor(fraction * 10_000) / 10_000):.4f}"
    return {"COSMIC_GPU_FRACTION": text, "COSMIC_GPU_MEMORY": str(job.spec.needs.gpu_memory)}


def _peers_of(spec: Spec) -> tuple[str, ...]:
    return tuple(map(spec.shard_name, range(spec.shards))) if spec.shards > 1 else ()
