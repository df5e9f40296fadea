"""What each user may have: quotas, volumes and secrets."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace

from cosmic.errors import Forbidden, Invalid
from cosmic.paths import settings_file
from cosmic.units import format_duration
from cosmicd.backends.interface import Feature
from cosmicd.fields import MountConfig, suggestion
from cosmicd.settings import Settings, Volume
from cosmicd.store.accounts import Accounts
from cosmicd.store.records import LOCAL, Mount, Quota, Spec


class Policy:
    """The daemon's own user has the machine anyway, and so has no limits."""

    def __init__(
        self, settings: Settings, accounts: Accounts, lacks: Mapping[Feature, str]
    ) -> None:
        self._lacks = lacks
        self._settings = settings
        self._accounts = accounts

    def require(self, feature: Feature, field: str = "") -> None:
        if feature in self._lacks:
            raise Invalid(f"{field}: " * bool(field) + self._lacks[feature])

    def quota_of(self, owner: str) -> Quota:
        user = self._accounts.users.get(owner)
        if user is None:
            return Quota()
        own = {name: value for name, value in asdict(user.quota).items() if value is not None}
        return replace(self._settings.quota.applied_to(Quota()), **own)

    def with_defaults(self, owner: str, spec: Spec, priority_given: bool) -> Spec:
        """What a job leaves unsaid is kept within its owner's quota."""
        quota = self.quota_of(owner)
        priority = spec.priority if priority_given else min(spec.priority, quota.priority or 10)
        return replace(spec, priority=priority, time_limit_s=spec.time_limit_s or quota.time_s)

    def check(self, owner: str, spec: Spec) -> None:
        quota, count = self.quota_of(owner), spec.total.gpu_count
        if quota.gpus is not None and count > quota.gpus:
            raise _over("gpu", f"{quota.gpus} GPUs at once")
        if not spec.preemptible and quota.reserved_gpus is not None and count > quota.reserved_gpus:
            most = f"{quota.reserved_gpus} GPUs in jobs that cannot be evicted"
            raise _over("gpu", most, 'Ask for fewer, set "preemptible": true')
        if quota.priority and spec.priority > quota.priority:
            raise _over("priority", f"a priority of {quota.priority}")
        if quota.time_s and (spec.time_limit_s or 0) > quota.time_s:
            raise _over("time_limit", format_duration(quota.time_s))
        stored = [
            name for name, each in self._accounts.secrets_of(owner).items() if not each.username
        ]
        for name in sorted(set(spec.secrets) - set(stored)):
            raise Invalid(
                f"secrets: you have none named {name!r}. Run `cosmicac secrets set {name}`."
            )

    def mounts(self, owner: str, mounts: Iterable[MountConfig]) -> tuple[Mount, ...]:
        found = tuple(self._mount(owner, mount) for mount in mounts)
        if not all(mount.volume for mount in found):
            self.require(Feature.LOCAL_PATHS, "mounts")
        return found

    def site_mounts(self) -> tuple[Mount, ...]:
        """daemon.toml's, for every job."""
        try:
            return tuple(self._mount(LOCAL, mount) for mount in self._settings.mounts)
        except Invalid as error:
            raise Invalid(f"{settings_file()}: {error}") from error

    def renewed(self, owner: str, spec: Spec) -> Spec:
        """An ended job's spec, under the present quota and the volumes' present rules."""
        mounts = (
            MountConfig(
                source=each.volume or each.source,
                target=each.target,
                read_only=each.read_only or None,
            )
            for each in spec.mounts
        )
        limits = filter(None, (spec.time_limit_s, self.quota_of(owner).time_s))
        spec = replace(
            spec, mounts=self.mounts(owner, mounts), time_limit_s=min(limits, default=None)
        )
        return self.with_defaults(owner, spec, priority_given=False)

    def _volumes_for(self, owner: str) -> dict[str, Volume]:
        return {
            name: volume
            for name, volume in self._settings.volumes.items()
            if owner == LOCAL or volume.users is None or owner in volume.users + volume.writers
        }

    def _mount(self, owner: str, asked: MountConfig) -> Mount:
        volumes = self._volumes_for(owner)
        if volume := volumes.get(asked.source):
            writable = not volume.read_only or owner in volume.writers
            if asked.read_only is False and not writable:
                raise Forbidden(f"mounts: you may only read the volume {asked.source}. Use :ro.")
            target = asked.target or volume.target or f"/volumes/{asked.source}"
            source = os.path.expanduser(volume.path)
            mount = Mount(source, target, asked.read_only or not writable, asked.source)
        elif not asked.source.startswith(("/", "~")):
            advice = suggestion(asked.source, volumes, "volumes for you")
            raise Invalid(f"mounts: no volume is named {asked.source!r}. {advice}")
        elif owner != LOCAL:
            raise Forbidden(
                "mounts: on a shared machine only the admin's volumes can be mounted, not paths. "
                + suggestion("", volumes, "volumes for you")
            )
        else:
            source = os.path.abspath(os.path.expanduser(asked.source))
            mount = Mount(source, asked.target or source, bool(asked.read_only))
        if Feature.LOCAL_PATHS not in self._lacks:
            _check_exists(mount)
        return mount


def _over(field: str, most: str, fix: str = "Ask for less") -> Forbidden:
    return Forbidden(f"{field}: your quota allows up to {most}. {fix}, or ask an admin for more.")


def _check_exists(mount: Mount) -> None:
    try:
        os.stat(mount.source)
    except PermissionError:
        pass  # the engine is root, and may reach what we cannot
    except OSError as error:
        whose = f"An admin must mend the volume {mount.volume} in daemon.toml."
        fix = whose if mount.volume else "Create it, or mend the path."
        raise Invalid(f"mounts: {mount.source}: {error.strerror}. {fix}") from error
