"""From a config to a spec: defaults, and the refusal of what could never run."""

from cosmic.errors import Invalid
from cosmic.states import JobType
from cosmic.units import format_size
from cosmicd.backends.interface import Node
from cosmicd.jobs import gpu_types
from cosmicd.jobs.config import JobConfig
from cosmicd.jobs.policy import Policy
from cosmicd.jobs.pools import pools
from cosmicd.settings import Settings
from cosmicd.store.records import Needs, Spec


def admit(owner: str, config: JobConfig, settings: Settings, policy: Policy, node: Node) -> Spec:
    batch = config.type is JobType.BATCH
    if batch and not config.command:
        raise Invalid('command: a BATCH job needs one, such as "python3 train.py".')
    needs = config.applied_to(_pool(config.pool, settings, node) if config.pool else Needs())
    default_image = settings.python_image if config.requirements else settings.default_image
    spec = Spec(
        type=config.type,
        image=config.image or default_image,
        needs=needs,
        command=tuple(config.command),
        env=config.env,
        mounts=policy.mounts(owner, config.mounts),
        priority=config.priority,
        preemptible=batch if config.preemptible is None else config.preemptible,
        time_limit_s=config.time_limit,
        grace_s=Spec.grace_s if config.grace is None else config.grace,
        retries=config.retries,
        requirements=tuple(config.requirements),
        secrets=tuple(config.secrets),
        idle_timeout_s=config.idle_timeout or (None if batch else settings.idle_timeout),
        shards=config.shards,
        shard_prefix=config.shard_prefix,
        workdir=config.workdir,
    )
    check_fits(spec, node)
    spec = policy.with_defaults(owner, spec, "priority" in config.model_fields_set)
    policy.check(owner, spec)
    return spec


def _pool(name: str, settings: Settings, node: Node) -> Needs:
    known = {each.lower(): needs for each, needs in pools(node, settings.pools).items()}
    if name.lower() not in known:
        raise Invalid(f"pool: none is named {name[:80]!r}. The pools are: {', '.join(known)}.")
    return known[name.lower()]


def check_fits(spec: Spec, node: Node) -> None:
    needs = spec.total
    asks = "the job asks" if spec.shards == 1 else f"its {spec.shards} shards together ask"
    matching = sum(gpu_types.matches(needs.gpu_type, gpu) for gpu in node.gpus)
    if needs.gpu_count > matching:
        asked = f"gpu: {asks} for {needs.gpu_count} x {needs.gpu_type or 'any whole GPU'}"
        if not node.gpus:
            cause = f" (no NVIDIA driver: {node.driver_problem})" if node.driver_problem else ""
            raise Invalid(
                f"{asked}, and this machine has no GPU{cause}.\n"
                'Run `cosmicac doctor`, or use the CPU: "gpu": null, or --gpu none.'
            )
        raise Invalid(
            f"{asked}, and this machine has {matching or 'none'}.\n"
            f"It has: {gpu_types.census(node.gpus)}. Ask for some of those."
        )
    if needs.cpus > node.cpus:
        raise Invalid(
            f"cpus: {asks} for {needs.cpus:g}, and this machine has {node.cpus:g}. Ask for fewer."
        )
    if needs.memory > node.memory:
        raise Invalid(
            f"memory: {asks} for {format_size(needs.memory)}, and this machine has "
            f"{format_size(node.memory)}. Ask for less."
        )
