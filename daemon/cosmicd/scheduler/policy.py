"""What each user may have: quotas, volumes and secrets."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, replace

from cosmic.protocol.errors import Forbidden, Invalid, MissingSecret
from cosmic.rules.units import counted, format_duration, format_size
from cosmicd.model.accounts import LOCAL, Quota
from cosmicd.model.config.fields import MountConfig, suggestion
from cosmicd.model.config.job_config import MIN_MEMORY
from cosmicd.model.node import Feature
from cosmicd.model.spec import Mount, Needs, Spec
from cosmicd.settings import Settings, Volume
from cosmicd.store.accounts import Accounts

_DEFAULT_SHARES = 4
"""A job that sets no CPUs or memory gets its owner's quota divided by this number."""


class Policy:
    """The rules for what each user's jobs may have.

    The daemon's own user has no limits, since that user controls the machine anyway.
    """

    def __init__(
        self, settings: Settings, accounts: Accounts, lacks: Mapping[Feature, str]
    ) -> None:
        self._lacks = lacks
        self._settings = settings
        self._accounts = accounts

    def supports(self, feature: Feature) -> bool:
        return feature not in self._lacks

    def require(self, feature: Feature, field: str = "") -> None:
        if alternative := self._lacks.get(feature):
            raise Invalid(f"{field}: {alternative}" if field else alternative)

    def quota_of(self, owner: str) -> Quota:
        user = self._accounts.users.get(owner)
        if user is None:
            return Quota()
        overrides = {name: value for name, value in asdict(user.quota).items() if value is not None}
        return replace(self._settings.quota.applied_to(Quota()), **overrides)

    def with_defaults(self, owner: str, spec: Spec, has_explicit_priority: bool) -> Spec:
        """Fill in the limits and the priority that a job leaves unset, within its owner's quota."""
        quota = self.quota_of(owner)
        priority = (
            spec.priority if has_explicit_priority else min(spec.priority, quota.priority or 10)
        )
        needs, parts = spec.needs, _DEFAULT_SHARES * spec.shards
        # A job with no limit could use the whole machine, and count for nothing.
        if quota.cpus and not needs.cpus:
            needs = replace(needs, cpus=max(0.01, math.floor(100 * quota.cpus / parts) / 100))
        if quota.memory and not needs.memory:
            needs = replace(needs, memory=max(MIN_MEMORY, quota.memory // parts))
        time_limit_s = spec.time_limit_s or quota.time_s
        return replace(spec, priority=priority, time_limit_s=time_limit_s, needs=needs)

    def allowed_grace_s(self, owner: str, spec: Spec) -> float:
        return spec.grace_s if owner == LOCAL else min(spec.grace_s, self._settings.max_grace)

    def notices(self, owner: str, requested: Needs, spec: Spec) -> Iterator[str]:
        """Yield a notice for each change that the admin's limits made to the job's request."""
        grace_s = self.allowed_grace_s(owner, spec)
        if grace_s < spec.grace_s and spec.grace_s != Spec.grace_s:
            yield (
                f"The admin allows a grace of {format_duration(grace_s)}, so it gets that and not "
                f"{format_duration(spec.grace_s)}."
            )
        if requested.cpus != spec.needs.cpus:
            yield f"It sets no `cpus`, so it is limited to {spec.needs.cpus:g}, from the quota."
        if requested.memory != spec.needs.memory:
            memory = format_size(spec.needs.memory)
            yield f"It sets no `memory`, so it is limited to {memory}, from the quota."

    def _must_be_preemptible(self, owner: str, spec: Spec) -> bool:
        limit = self.quota_of(owner).reserved_gpus
        return limit is not None and spec.gpus > limit

    def forces_preemption(self, owner: str, spec: Spec) -> bool:
        """Return whether the quota makes a job preemptible that did not say either way."""
        return spec.preemptible is None and self._must_be_preemptible(owner, spec)

    def check(self, owner: str, spec: Spec) -> None:
        """Raise an error if the job alone exceeds its owner's quota, or names a missing secret."""
        quota, count = self.quota_of(owner), spec.gpus
        if quota.gpus is not None and count > quota.gpus:
            raise _over("gpu", f"{counted(quota.gpus, 'GPU')} at once")
        if spec.preemptible is False and self._must_be_preemptible(owner, spec):
            most = f"{counted(quota.reserved_gpus or 0, 'GPU')} in jobs that cannot be evicted"
            raise _over("gpu", most, 'Ask for fewer, set "preemptible": true')
        if quota.cpus and round(spec.total.cpus, 3) > quota.cpus:
            raise _over("cpus", f"{counted(quota.cpus, 'CPU')} at once")
        if quota.memory and spec.total.memory > quota.memory:
            raise _over("memory", f"{format_size(quota.memory)} at once")
        if quota.priority and spec.priority > quota.priority:
            raise _over("priority", f"a priority of {quota.priority}")
        if quota.time_s and (spec.time_limit_s or 0) > quota.time_s:
            raise _over("time_limit", format_duration(quota.time_s))
        for name in self.secrets_lacking(owner, spec.secrets):
            raise MissingSecret.named(name)

    def secrets_lacking(self, owner: str, names: Iterable[str]) -> list[str]:
        stored = self._accounts.secrets_of(owner).items()
        return sorted(set(names) - {name for name, secret in stored if not secret.username})

    def mounts(self, owner: str, mounts: Iterable[MountConfig]) -> tuple[Mount, ...]:
        resolved = tuple(self.mount(owner, mount) for mount in mounts)
        if not all(mount.volume for mount in resolved):
            self.require(Feature.LOCAL_PATHS, "mounts")
        return resolved

    def renewed(self, owner: str, spec: Spec) -> Spec:
        """Return an ended job's spec, updated for the current quota and volume rules."""
        mounts = (
            MountConfig(
                source=mount.volume or mount.source,
                target=mount.target,
                read_only=mount.read_only or None,
            )
            for mount in spec.mounts
        )
        return self.limited(owner, replace(spec, mounts=self.mounts(owner, mounts)))

    def limited(self, owner: str, spec: Spec, keeps_priority: bool = False) -> Spec:
        """Return a spec with its limits and its priority brought within today's quota."""
        limits = filter(None, (spec.time_limit_s, self.quota_of(owner).time_s))
        spec = replace(spec, time_limit_s=min(limits, default=None))
        return self.with_defaults(owner, spec, has_explicit_priority=keeps_priority)

    def _volumes_for(self, user: str) -> dict[str, Volume]:
        user_volumes = {
            volume.name_for(user): Volume(
                path=volume.path, target=f"/volumes/{volume.name}", read_only=volume.owner != user
            )
            for volume in self._accounts.volumes.values()
            if volume.is_open_to(user)
        }
        return self.admins_volumes(user) | user_volumes

    def admins_volumes(self, owner: str) -> dict[str, Volume]:
        """Return the volumes from daemon.toml that this user may mount."""
        return {
            name: volume
            for name, volume in self._settings.volumes.items()
            if owner == LOCAL or volume.users is None or owner in volume.users + volume.writers
        }

    def still_open(self, owner: str, mounts: Iterable[Mount]) -> tuple[Mount, ...]:
        """Return the mounts without those of volumes that the owner may no longer read."""
        return tuple(
            mount
            for mount in mounts
            if not mount.volume
            or mount.volume.removesuffix(f"@{owner}") in self._volumes_for(owner)
        )

    def mount(self, owner: str, requested: MountConfig) -> Mount:
        """Resolve a requested mount to a volume or a host path, or raise if it is not allowed."""
        volumes = self._volumes_for(owner)
        if volume := volumes.get(requested.source.removesuffix(f"@{owner}")):
            writable = not volume.read_only or owner in volume.writers
            if requested.read_only is False and not writable:
                raise Forbidden(
                    f"mounts: you may only read the volume {requested.source}. Use :ro."
                )
            target = requested.target or volume.target or f"/volumes/{requested.source}"
            source = os.path.expanduser(volume.path)
            mount = Mount(source, target, requested.read_only or not writable, requested.source)
        elif not requested.source.startswith(("/", "~")):
            advice = suggestion(requested.source, volumes, "volumes for you")
            raise Invalid(f"mounts: no volume is named {requested.source!r}. {advice}")
        elif owner != LOCAL:
            raise Forbidden(
                "mounts: on a shared machine only the admin's volumes and your own can be mounted, "
                "not paths. `cosmicac volumes create NAME` makes one. "
                + suggestion("", volumes, "volumes for you")
            )
        else:
            source = os.path.abspath(os.path.expanduser(requested.source))
            mount = Mount(source, requested.target or source, bool(requested.read_only))
        return mount


def _over(field: str, most: str, fix: str = "Ask for less") -> Forbidden:
    """Return the error for a request that is over its owner's quota."""
    return Forbidden(f"{field}: your quota allows up to {most}. {fix}, or ask an admin for more.")
