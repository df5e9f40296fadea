"""What users ask of jobs. A request stores the desired state and wakes the reconciler."""

import time
from collections.abc import Sequence
from dataclasses import replace

from cosmic.protocol.errors import Conflict
from cosmic.protocol.states import JobType, Status
from cosmicd.backends.interface import Backend
from cosmicd.backends.interface.launch import NoRoom
from cosmicd.controller import dependencies
from cosmicd.controller.inventory import Inventory
from cosmicd.controller.launches import Launches
from cosmicd.controller.reconciler import Reconciler
from cosmicd.model.accounts import LOCAL
from cosmicd.model.config.job_config import Resizing
from cosmicd.model.job import DesiredState, Job
from cosmicd.model.node import Node
from cosmicd.model.transitions import lifecycle
from cosmicd.operations.creation import check_job_limit
from cosmicd.operations.finding import find_job
from cosmicd.operations.mounts import check_mounts_exist
from cosmicd.scheduler import admission, moves, service_versions
from cosmicd.scheduler.policy import Policy
from cosmicd.scheduler.strategy import Strategy
from cosmicd.settings import Settings
from cosmicd.store.store import Store


class Jobs:
    """Starts, stops and deletes existing jobs, by changing their desired state."""

    def __init__(
        self,
        store: Store,
        backend: Backend,
        reconciler: Reconciler,
        settings: Settings,
        launches: Launches,
        inventory: Inventory,
        policy: Policy,
        strategy: Strategy,
    ) -> None:
        self._store = store
        self._backend = backend
        self._reconciler = reconciler
        self._settings = settings
        self._launches = launches
        self._inventory = inventory
        self._policy = policy
        self._strategy = strategy

    def find(
        self, owner: str, reference: str, any_owner: bool = False, calling_job: Job | None = None
    ) -> Job:
        return find_job(self._store, owner, reference, any_owner, calling_job)

    async def start(
        self, owner: str, reference: str, resources: Resizing, may_start_afresh: bool
    ) -> Job:
        job = self.find(owner, reference)
        return (await self.start_all([job], resources, may_start_afresh))[0]

    async def start_all(
        self, jobs: Sequence[Job], resources: Resizing, may_start_afresh: bool
    ) -> list[Job]:
        """Queue all of the jobs, or none if any is refused. They must have the same owner."""
        owner = jobs[0].owner
        resized = [job for job in jobs if resources.applied_to(job.spec.needs) != job.spec.needs]
        node = await self._inventory.for_job(
            any(resources.applied_to(job.spec.needs).gpu_count for job in jobs)
        )
        stopped = (job for job in jobs if job.desired_state is DesiredState.STOP)
        for spec in {job.spec.mounts: job.spec for job in stopped}.values():
            await check_mounts_exist(self._policy.renewed(owner, spec).mounts, self._policy)
        for job in resized:
            if not job.open_attempt:
                await self._check_room_to_resize(job)
        jobs = [self.find(owner, job.id) for job in jobs]
        if restarting := [job for job in jobs if job.desired_state is DesiredState.STOP]:
            check_job_limit(self._store, self._settings.max_jobs, owner, len(restarting))
            dependencies.check_is_not_being_read(self._store, *restarting)
        started = [self._started(job, resources, may_start_afresh, node) for job in jobs]
        if (service := started[0].spec.service) and jobs[0].desired_state is not DesiredState.RUN:
            # An earlier version that is started again replaces the current one, as an update does.
            version, others = service_versions.restarted(self._store, started[0], service)
            started = [*others, version]
        self._request(*started)
        return [self._store.get(job.id) or job for job in jobs]

    def _started(self, job: Job, resources: Resizing, may_start_afresh: bool, node: Node) -> Job:
        """Return the job as it will be once queued with `resources`, or raise if it cannot be."""
        owner = job.owner
        if job.desired_state is DesiredState.DELETE:
            raise Conflict(f"{job.name} is being deleted.")
        if job.status is Status.SUCCEEDED and job.spec.type is JobType.BATCH:
            raise Conflict(
                f"{job.name} has succeeded, and another attempt could change its results. "
                f"`cosmicac jobs rerun {job.name}` runs it again, as a new job."
            )
        if job.has_run and job.spec.source and not job.snapshot:
            raise Conflict(
                f"The environment that {job.name} ran in was not kept by an earlier version. "
                f"`cosmicac jobs rerun {job.name} --from JOB` runs it in a new one."
            )
        if job.desired_state is not DesiredState.RUN:
            job = dependencies.prepare_restart(self._store, job)
        needs, spec = resources.applied_to(job.spec.needs), job.spec
        has_new_limit = resources.time_limit not in (None, spec.time_limit_s)
        is_resized = has_new_limit or needs != spec.needs
        if is_resized and job.open_attempt:
            raise Conflict(
                f"{job.name} is {job.status.lower()}, and is resized only when stopped. "
                f"Run `cosmicac jobs stop {job.name}` first."
            )
        if needs != job.spec.needs:
            spec = self._strategy.fitted(replace(job.spec, needs=needs), node)
            if replace(job, spec=spec).grant != job.grant:
                spec = replace(spec, same_gpu_as=None)
        elif job.desired_state is not DesiredState.RUN and not node.driver_problem:
            spec = self._strategy.fitted(job.spec, node)
        # The client of a `run` has left by the time that its job is started again.
        attached = job.spec.attached and job.desired_state is DesiredState.RUN
        spec, notices = replace(spec, attached=attached), job.notices
        if job.desired_state is not DesiredState.RUN or is_resized:
            spec = self._policy.renewed(owner, spec)
            spec = replace(spec, time_limit_s=resources.time_limit or spec.time_limit_s)
            spec, notices = admission.within_quota(owner, spec, needs, self._policy, node)
        if job.origin:
            job = replace(job, origin=replace(job.origin, was_started=True))
        job = replace(
            job,
            spec=spec,
            notices=notices,
            may_start_afresh=may_start_afresh,
            queue_after_move=False,
        )
        return lifecycle.request_run(job, time.time())

    async def _check_room_to_resize(self, job: Job) -> None:
        try:
            for container in self._launches.refs(job):
                await self._backend.environments.check_room_to_move(container)
        except NoRoom as error:
            raise Conflict(
                f"To resize {job.name}, its disk has to be copied, which needs {error.lacking} "
                f"more free space. `cosmicac jobs start {job.name}` starts it as it was."
            ) from error

    def stop(self, job: Job, by: str, why: str | None, force: bool = False) -> Job:
        return self.stop_all([job], by, why, force)[0]

    def stop_all(self, jobs: Sequence[Job], by: str, why: str | None, force: bool) -> list[Job]:
        remark = None if by == jobs[0].owner else _remark("Stopped", by, why)
        jobs = [replace(job, queue_after_move=False) for job in jobs]
        return self._end(jobs, DesiredState.STOP, remark, force)

    async def hold_for_move(self, job: Job) -> Job:
        """Check that the job can be moved. Stop it if queued, so it cannot start meanwhile."""

        def is_withdrawn() -> bool:
            latest = self._store.get(job.id)
            return not (latest and latest.open_attempt and latest.ending)

        moves.check_can_leave(job, self._store.live.values())
        if job.desired_state is DesiredState.RUN:
            self._end([replace(job, queue_after_move=True)], DesiredState.STOP, None, False)
        # A job that is queued on a cluster has an attempt there, which may even have just begun.
        await self._store.changes.until(job.id, is_withdrawn)
        moves.check_can_leave(job := self.find(job.owner, job.id), self._store.live.values())
        return job

    def delete_moved(self, job: Job, attempt: int) -> Job:
        """Delete a job that was copied elsewhere after `attempt`, unless it was started since."""
        if job.desired_state is DesiredState.RUN or job.attempt_number != attempt:
            raise Conflict(f"{job.name} has been started since it was copied, so it is kept.")
        if job.desired_state is not DesiredState.DELETE:
            moves.check_can_leave(job, self._store.live.values())
        return self.delete(job)

    def supersede(self, copy: Job) -> None:
        """Retire an imported copy that a newer one replaces.

        It is renamed at once, which frees its name. It is also deleted, unless another job has yet
        to take a snapshot of it.
        """
        copy = replace(copy, name=f"{copy.name[:40]}-old-{copy.id}")
        live = self._store.live.values()
        if any(job.spec.source == copy.id and job.needs_snapshot for job in live):
            self._store.save(copy)
        else:
            self.delete(copy)

    def reprioritise(self, job: Job, priority: int, by: str, why: str | None) -> Job:
        remark = _remark(f"Given priority {priority}", by, why)
        if job.desired_state is not DesiredState.RUN:
            raise Conflict(
                f"{job.name} has been stopped or has ended, so it has no place to change."
            )
        return self._request(replace(job, spec=replace(job.spec, priority=priority), remark=remark))

    def delete(self, job: Job, force: bool = False) -> Job:
        return self.delete_all([job], force)[0]

    def delete_all(self, jobs: Sequence[Job], force: bool) -> list[Job]:
        dependencies.check_is_not_being_read(self._store, *jobs)
        return self._end(jobs, DesiredState.DELETE, None, force)

    def _end(
        self, jobs: Sequence[Job], state: DesiredState, remark: str | None, force: bool
    ) -> list[Job]:
        updated = [lifecycle.request_stop(job, state, time.time(), remark) for job in jobs]
        if force:
            updated = [lifecycle.forced(job) for job in updated]
        live = self._store.live.values()
        updates = (
            lifecycle.request_stop(update, DesiredState.STOP, time.time(), remark)
            for job in jobs
            if job.is_current_version
            for update in service_versions.updates_of(job, live)
        )
        self._request(*updated, *updates)
        return updated

    def _request(self, *jobs: Job) -> Job:
        """Save the changed jobs and wake the reconciler. Return the first job as it then stands."""
        self._store.save(*jobs)
        dependencies.settle(self._store)
        for job in jobs:
            self._reconciler.wake(job.id)
        return self._store.get(jobs[0].id) or jobs[0]


def _remark(action: str, by: str, why: str | None) -> str:
    what = f"{action} by the admin" if by == LOCAL else f"{action} by {by}"
    return f"{what}: {why.rstrip('.')}." if why else f"{what}."
