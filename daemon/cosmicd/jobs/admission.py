"""From a config to a spec: defaults, and the refusal of what could never run."""

import os
from collections.abc import Iterable

from cosmic.errors import Invalid
from cosmic.states import JobType
from cosmic.units import format_size
from cosmicd.backends.interface import Node
from cosmicd.jobs import gpu_types
from cosmicd.jobs.config import JobConfig
from cosmicd.jobs.fields import MountConfig, suggestion
from cosmicd.jobs.pools import pools
from cosmicd.settings import Settings
from cosmicd.store.records import Mount, Needs, Spec


def admit(config: JobConfig, settings: Settings, node: Node) -> Spec:
    _refuse_unsupported(config)
    batch = config.type is JobType.BATCH
    if batch and not config.command:
        raise Invalid('command: a BATCH job needs one, such as "python3 train.py".')
    needs = config.applied_to(_pool(config.pool, settings, node) if config.pool else Needs())
    check_fits(needs, node)
    default_image = settings.python_image if config.requirements else settings.default_image
    return Spec(
        type=config.type,
        image=config.image or default_image,
        needs=needs,
        command=tuple(config.command),
        env=config.env,
        mounts=resolve_mounts(config.mounts, settings),
        priority=config.priority,
        preemptible=batch if config.preemptible is None else config.preemptible,
        time_limit_s=config.time_limit,
        grace_s=Spec.grace_s if config.grace is None else config.grace,
        retries=config.retries,
        requirements=tuple(config.requirements),
    )


def _refuse_unsupported(config: JobConfig) -> None:
    asked = {
        "secrets": config.secrets,
        "idle_timeout": config.idle_timeout,
        "shards": config.shards > 1,
    }
    for field, value in asked.items():
        if value:
            raise Invalid(f"{field}: this version of cosmicac does not support it. Leave it out.")


def _pool(name: str, settings: Settings, node: Node) -> Needs:
    known = {each.lower(): needs for each, needs in pools(node, settings.pools).items()}
    if name.lower() not in known:
        raise Invalid(f"pool: none is named {name[:80]!r}. The pools are: {', '.join(known)}.")
    return known[name.lower()]


def check_fits(needs: Needs, node: Node) -> None:
    matching = sum(gpu_types.matches(needs.gpu_type, gpu) for gpu in node.gpus)
    if needs.gpu_count > matching:
        asked = f"gpu: the job asks for {needs.gpu_count} x {needs.gpu_type or 'any whole GPU'}"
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
            f"cpus: the job asks for {needs.cpus:g}, and this machine has {node.cpus:g}. "
            "Ask for fewer."
        )
    if needs.memory > node.memory:
        raise Invalid(
            f"memory: the job asks for {format_size(needs.memory)}, and this machine has "
            f"{format_size(node.memory)}. Ask for less."
        )


def resolve_mounts(mounts: Iterable[MountConfig], settings: Settings) -> tuple[Mount, ...]:
    return tuple(_resolve_mount(mount, settings) for mount in mounts)


def _resolve_mount(mount: MountConfig, settings: Settings) -> Mount:
    source, target, read_only = os.path.expanduser(mount.source), mount.target, mount.read_only
    if not os.path.isabs(source):
        volume = settings.volumes.get(mount.source)
        if volume is None:
            raise Invalid(
                f"mounts: no volume is named {mount.source!r}. "
                f"{suggestion(mount.source, settings.volumes, 'volumes')} "
                "A folder's path starts with /, ./ or ~/."
            )
        target = target or volume.target or f"/volumes/{mount.source}"
        source, read_only = os.path.expanduser(volume.path), read_only or volume.read_only
    try:
        os.stat(source)
    except PermissionError:
        pass  # the engine is root, and may reach what we cannot
    except OSError as error:
        raise Invalid(
            f"mounts: {source}: {error.strerror}. Create it, or mend the path."
        ) from error
    return Mount(source, target or source, read_only)
