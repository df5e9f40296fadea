"""Turning a job's record in a backup into a job that this machine could have accepted."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

from cosmic.protocol.errors import CosmicError
from cosmic.protocol.states import ENDED, Reason
from cosmicd.backup.parts import Parts
from cosmicd.backup.records import JobBackup
from cosmicd.backup.sealing import Credentials
from cosmicd.model.config.fields import MountConfig, validated
from cosmicd.model.config.job_config import JobConfig
from cosmicd.model.config.sbatch_config import SLURM_FIELDS
from cosmicd.model.job import Attempt, DesiredState, Job, new_id
from cosmicd.model.node import Feature
from cosmicd.model.spec import ABSENT, Mount, Needs, Recipe, Spec
from cosmicd.model.transitions import lifecycle
from cosmicd.scheduler import admission


@dataclass(frozen=True)
class Draft:
    """A job as it is to be restored. Quotas, secrets and mounts are checked when it is started."""

    parts: Parts
    backup: JobBackup
    owner: str
    credentials: Credentials | None
    is_trusted: bool
    """Whether the daemon's own user is restoring. Anyone else could have written the backup."""

    def job(self, job_id: str, saved_at: float) -> Job:
        past, attempts = self.backup.past, self.attempts(saved_at)
        spec = self._spec()
        job = Job(
            id=job_id,
            owner=self.owner,
            workspace_id=job_id,
            spec=spec,
            container_ids=tuple(new_id() for _ in range(spec.shards)),
            queued_at=past.created_at,
            desired_state=DesiredState.STOP,
            attempt=attempts[-1] if attempts else None,
            **dict(past),
        )
        has_begun = any(attempt.started_at for attempt in self.backup.attempts)
        pinned = past.pinned_image_id if self.is_trusted else None
        job = lifecycle.with_notices(job, *self._warnings(spec))
        return replace(job, has_run=past.has_run or has_begun, pinned_image_id=pinned)

    def _warnings(self, spec: Spec) -> Iterator[str]:
        """Yield a warning for each thing that the job had, and cannot have on this machine."""
        if (user := self.backup.config.get("user")) and not spec.user:
            yield f"It ran as the user {user}, and on {self.parts.backend.name} it does not."
        for mount in (mount for mount in spec.mounts if not mount.source):
            yield f"Its mount {mount.volume} cannot be had here, so it cannot start as it is."

    def attempts(self, saved_at: float) -> list[Attempt]:
        """Return the job's attempts, as ones that have ended and hold nothing."""
        attempts = [
            replace(attempt, gpus=(), ended_at=attempt.ended_at or saved_at, released=True)
            for attempt in self.backup.attempts
        ]
        if self.is_trusted:
            return attempts
        # An attempt with a start time is charged, and an image's id would give a rerun that image.
        return [replace(attempt, started_at=None, image_id=None) for attempt in attempts]

    def ended(self, job: Job) -> Job:
        """Return the job with the outcome that it had, or stopped if it had none yet."""
        record, now = self.backup.record, time.time()
        if record.status not in ENDED:
            cause = f"It was {record.status.lower()} when it was backed up."
            return lifecycle.stopped(job, now, Reason.USER, cause)
        ended_at, retention_s = job.ended_at or now, self.parts.settings.batch_retention
        if retention_s and ended_at < now - retention_s / 2:
            ended_at = now  # It would otherwise be deleted as soon as it is back.
        job = replace(job, status=record.status, reason=record.reason, exit_code=record.exit_code)
        return replace(job, ended_at=ended_at)

    def _config(self) -> JobConfig:
        fields = dict(self.backup.config)
        if self.credentials:
            fields["env"] = {**fields.get("env", {}), **self.credentials.env}
            fields["secrets"] = self.backup.secrets
        if not self.parts.policy.supports(Feature.SLURM_OPTIONS):
            fields = {name: value for name, value in fields.items() if name not in SLURM_FIELDS}
        if not self.parts.policy.supports(Feature.ANY_UID):
            fields.pop("user", None)
        return validated(JobConfig, fields)

    def _spec(self) -> Spec:
        parts, config, origins = self.parts, self._config(), self.backup.origins
        unmounted = config.model_copy(update={"mounts": []})
        pool = origins.pool if self.is_trusted else None
        spec = admission.spec_of(self.owner, unmounted, parts.settings, parts.policy, pool, Needs())
        return replace(
            spec,
            mounts=tuple(map(self._mount, config.mounts)),
            recipe=self._recipe(),
            service=spec.service and replace(spec.service, version=self.backup.service_version),
            source=origins.source and self._id_here(origins.source),
            snapshot_of=origins.snapshot_of and self._id_here(origins.snapshot_of),
            rerun_of=origins.rerun_of and self._id_here(origins.rerun_of),
            started_by=tuple(map(self._id_here, origins.started_by)),
            workspace=origins.workspace,
            saved_template=origins.saved_template,
            spread=origins.spread,
        )

    def _mount(self, requested: MountConfig) -> Mount:
        """Resolve a mount. One that cannot be had keeps only its name, and so refuses a start."""
        try:
            return self.parts.policy.mounts(self.owner, [requested])[0]
        except CosmicError:
            target = requested.target or requested.source
            return Mount("", target, bool(requested.read_only), volume=requested.source)

    def _recipe(self) -> Recipe | None:
        origins = self.backup.origins
        if not origins.recipe:
            return None
        hidden = self.credentials.build_args if self.credentials else {}
        recipe = Recipe(**origins.recipe.model_dump(), list_id=origins.recipe_list or "")
        return replace(recipe, build_args=recipe.build_args | hidden)

    def _id_here(self, job_id: str) -> str:
        """Return the id here of another job of the backup. It is never that of another user's."""
        if job := self.parts.store.by_exported_id(self.owner, [job_id]).get(job_id):
            return job.id
        return job_id if self.is_trusted else ABSENT + job_id
