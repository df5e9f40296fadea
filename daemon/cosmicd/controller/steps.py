"""The reconciler's slow steps. Each is safe to repeat, and stores what it has done at its end."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from cosmic.protocol.errors import Conflict, Invalid, NotFound, Unavailable
from cosmic.protocol.states import Reason
from cosmicd import aio
from cosmicd.backends.interface import Backend
from cosmicd.backends.interface.launch import GpuTaken, Launch, LaunchFailed, NoRoom, Progress
from cosmicd.controller.capturing import Capturing
from cosmicd.controller.conditions import ConditionTable
from cosmicd.controller.inventory import Inventory
from cosmicd.controller.launches import Launches
from cosmicd.guest.paths import WORKSPACE
from cosmicd.logs.job_logs import Logs
from cosmicd.model import shards
from cosmicd.model.conditions import Transfer, Working
from cosmicd.model.job import DesiredState, Job
from cosmicd.model.observation import Observation, Phase
from cosmicd.model.transitions import attempt_end, lifecycle, service_lifecycle
from cosmicd.store.store import Store
from cosmicd.transfer.results import results
from cosmicd.transfer.uploads import Uploads

# Quick steps are not reported: in a pipe, each report is a line among the command's own output.
_PROGRESS_DELAY_S = 1
_DRIVER_WAIT_S = 3
_HIDDEN_FILES_NOTICE = (
    "The image has files in /workspace, and the job's own /workspace hides them. To use them, "
    "have the image keep them somewhere else, such as /app."
)


def _slots_for_each_user(count: int) -> defaultdict[str, asyncio.Semaphore]:
    return defaultdict(lambda: asyncio.Semaphore(count))


class Steps:
    def __init__(
        self,
        store: Store,
        backend: Backend,
        conditions: ConditionTable,
        launches: Launches,
        logs: Logs,
        uploads: Uploads,
        inventory: Inventory,
        with_peak_memory: Callable[[Job, Sequence[Observation]], Job],
    ) -> None:
        self._with_peak_memory = with_peak_memory
        self._store = store
        self._backend = backend
        self._conditions = conditions
        self._launches = launches
        self._logs = logs
        self._uploads = uploads
        self._inventory = inventory
        self._start_slots = _slots_for_each_user(8)
        self._build_slots = _slots_for_each_user(2)
        self._removal_slots = _slots_for_each_user(4)
        self._capturing = Capturing(store, backend, launches, uploads)
        self._gather_locks = aio.Locks()
        self._removal_locks = aio.Locks()

    async def build(self, job: Job) -> None:
        """Build the job's environment. The job is not queued yet, so it holds no GPU."""

        def called_off() -> bool:
            return not self._current(job).needs_build

        def sharing_jobs() -> list[Job]:
            """Return the jobs that share this build's outcome: this one, or its sweep's runs."""
            if not (sweep := self._current(job).sweep):
                return [self._current(job)]
            runs = (run for run in self._store.live.values() if run.sweep == sweep)
            return [run for run in runs if run.owner == job.owner and run.needs_build]

        try:
            if not await aio.first(self._build(job), self._store.changes.until(job.id, called_off)):
                return
        except (Conflict, Invalid, LaunchFailed) as error:
            reason = error.reason if isinstance(error, LaunchFailed) else Reason.IMAGE_BUILD
            why, now = str(error), time.time()
            self._store.save(
                *(lifecycle.never_started(run, reason, why, now) for run in sharing_jobs())
            )
        else:
            image_id = await self._kept_image(job, self._launches.of(job))
            built = (replace(run, awaits_build=False) for run in sharing_jobs())
            self._store.save(*(lifecycle.pinned_to_image(run, image_id) for run in built))

    async def _kept_image(self, job: Job, launch: Launch) -> str | None:
        """Return the id of the job's prepared image. Keep the image if the job is pinned to it."""
        image_id = job.pinned_image_id or await self._backend.environments.image_id(launch)
        if pinned := lifecycle.pinned_to_image(job, image_id).pinned_image_id:
            environment = replace(launch.environment, image_id=pinned)
            await self._backend.environments.keep_image(job.owner, environment)
        return image_id

    async def _build(self, job: Job) -> bool:
        progress, floor = self._progress_of(job), self._launches.settings.min_free_disk
        if self._build_slots[job.owner].locked():
            progress("Waiting for your other builds")
        async with self._build_slots[job.owner]:
            while (free := await self._backend.storage.free_disk()) is not None and free < floor:
                progress("Waiting to be built: the disk is nearly full. See `cosmicac disk`.")
                await asyncio.sleep(2)
            await self._backend.environments.build(self._launches.of(job), progress)
        return True

    async def capture(self, job: Job) -> None:
        """Take the snapshot for a job with `from`. The job is not queued yet, and holds no GPU."""
        try:
            snapshot = await self._capturing.capture(job, self._progress_of(job))
        except (Conflict, LaunchFailed) as error:
            job = lifecycle.never_started(
                self._current(job), Reason.SNAPSHOT, str(error), time.time()
            )
        else:
            job = replace(self._current(job), snapshot=snapshot)
        self._store.save(job)

    def _progress_of(self, job: Job) -> Progress:
        def progress(message: str, transfer: Transfer | None = None) -> None:
            self._conditions.working.set(job.id, Working(message, transfer))

        return progress

    def _current(self, job: Job) -> Job:
        return self._store.get(job.id) or job

    async def launch(self, job: Job) -> None:
        """Prepare and start the attempt's containers, and store the outcome."""
        live, launches = self._store.live, self._launches.all_of(job)

        def called_off() -> bool:
            return live[job.id].ending is not None

        try:
            for name in set(job.spec.secrets) - launches[0].command.secrets.keys():
                fix = f"Run `cosmicac secrets set {name}`, then `cosmicac jobs start {job.name}`."
                raise LaunchFailed(
                    Reason.START_FAILED, f"Its secret {name} has been deleted. {fix}"
                )
            notice = await aio.first(
                self._prepare(job, launches),
                self._store.changes.until(job.id, called_off),
            )
            async with self._start_slots[job.owner]:
                if called_off():
                    return
                # An attempt that a power cut could make the store forget must not begin.
                await self._store.synced()
                if not await self._backend.containers.start(launches):
                    if notice:
                        self._store.save(lifecycle.with_notices(live[job.id], notice))
                    return
            job = lifecycle.started(live[job.id], time.time(), notice)
        except LaunchFailed as error:
            job = lifecycle.failed_to_start(live[job.id], error.reason, str(error), time.time())
        except NoRoom as error:
            job = lifecycle.handle_no_disk_space(live[job.id], error.lacking, time.time())
        except GpuTaken as error:
            job = lifecycle.requeue_unstarted(live[job.id], str(error), time.time())
        self._store.save(job)

    async def _prepare(self, job: Job, launches: list[Launch]) -> str | None:
        """Get the image, workspace and inputs ready. Return a notice for the owner, if any.

        Shards share one image, but those of an interactive job have a disk each.
        """
        notices = [
            await self._backend.environments.prepare(launch, self._progress_of(job))
            for launch in (launches if launches[0].stays_up else launches[:1])
        ]
        if not self._uploads.is_filled(job.workspace_id):
            await self._fill_workspace(job)
        for dependency in job.dependencies:
            if dependency.is_input:
                await self._gather_results(dependency.job_id, self._progress_of(job))
        await self._warn_of_hidden_files(job, launches[0])
        # An interactive job resumes from its own disk, which is not an image that another job could
        # run in.
        image_id = self._store.image_id(job.id) if launches[0].stays_up else None
        if not image_id and job.last_gpus is None:
            image_id = await self._kept_image(job, launches[0])
        if image_id:
            job = lifecycle.pinned_to_image(self._current(job), image_id)
            self._store.save(lifecycle.with_attempt_fields(job, image_id=image_id))
        return next(filter(None, notices), None)

    async def _fill_workspace(self, job: Job) -> None:
        progress_timer = asyncio.get_running_loop().call_later(
            _PROGRESS_DELAY_S, self._progress_of(job), "Unpacking its files"
        )
        try:
            await self._uploads.fill(job.workspace_id)
        except Conflict as error:
            raise LaunchFailed(Reason.START_FAILED, str(error)) from error
        finally:
            progress_timer.cancel()

    async def _gather_results(self, job_id: str, progress: Progress) -> None:
        """Put all the results of an input in one folder, once for all the jobs that read it."""
        storage = self._backend.storage
        async with self._gather_locks[job_id]:
            if not (job := self._store.get(job_id)):
                return
            container = self._launches.ref(job)
            changes = results(self._uploads, self._backend, job, container, [WORKSPACE])
            try:
                await aio.even_if_cancelled(storage.gather_results(container, changes, progress))
            except (Conflict, Invalid, NotFound) as error:
                raise LaunchFailed(Reason.START_FAILED, str(error)) from error

    async def _warn_of_hidden_files(self, job: Job, launch: Launch) -> None:
        """Add a notice if the job's /workspace hides files that the image has there.

        Somebody who uploads or mounts a workspace means to replace the image's, and gets no notice.
        """
        is_replaced = any(mount.target == WORKSPACE for mount in launch.mounts)
        if is_replaced or job.spec.source or self._store.file_lists.of(job.workspace_id):
            return
        if job.attempt_number == 1 and await self._backend.environments.hides_workspace(launch):
            self._store.save(lifecycle.with_notices(self._current(job), _HIDDEN_FILES_NOTICE))

    async def stop(self, job: Job) -> None:
        """Stop the attempt's containers, within what is left of the grace period.

        This returns early if the grace is shortened or the job is deleted. The reconciler then runs
        the step again.
        """
        assert job.ending is not None
        grace_s = self._grace_s(job)
        left_s = min(grace_s, max(0, job.ending.at + grace_s - time.time()))
        stop = self._backend.containers.stop
        keep_disk = job.desired_state is not DesiredState.DELETE

        def is_hurried() -> bool:
            is_deleted = (current := self._current(job)).desired_state is DesiredState.DELETE
            return self._grace_s(current) < grace_s or (keep_disk and is_deleted)

        await aio.first(
            aio.each(stop(target, left_s, keep_disk) for target in shards.targets_of(job)),
            self._store.changes.until(job.id, is_hurried),
        )

    def _grace_s(self, job: Job) -> float:
        return lifecycle.grace_s(job, self._launches.policy.allowed_grace_s(job.owner, job.spec))

    async def finish(self, job: Job, seen: list[Observation]) -> None:
        """Flush what the job wrote to the disk, and only then store that its attempt has ended."""

        def is_unwanted() -> bool:
            return self._current(job).desired_state is DesiredState.DELETE

        if job.attempt and job.attempt.started_at and not is_unwanted():
            flushing = self._backend.storage.flush(self._launches.refs(job))
            await aio.first(flushing, self._store.changes.until(job.id, is_unwanted))
            await self._logs.note_times()
        fault = await self._gpu_fault_behind(job, seen)
        job = self._with_peak_memory(self._current(job), seen)
        whole = shards.combined(seen, job.ending)
        if fault:
            whole = replace(whole, reason=Reason.GPU_FAULT, message=fault)
        ended = service_lifecycle.ended if job.spec.service else attempt_end.ended
        self._store.save(ended(job, whole, time.time(), shards.first_to_fail(seen) or 0))

    async def _gpu_fault_behind(self, job: Job, seen: list[Observation]) -> str | None:
        """Return the fault of one of the job's GPUs, if its command has failed unasked."""
        if job.gpu_uuids and shards.combined(seen, job.ending).exit_code:
            with suppress(Unavailable):
                await self._inventory.node(_DRIVER_WAIT_S)
            return self._inventory.fault_among(job.gpu_uuids)
        return None

    async def abandon(self, job: Job) -> None:
        """Stop an attempt that cannot be observed, and take it as ended."""
        await self.stop(job)
        current = self._current(job)
        has_same_grace = self._grace_s(current) == self._grace_s(job)
        if has_same_grace and current.desired_state is job.desired_state:
            await self.finish(job, [Observation(Phase.ENDED, signalled=True)])

    async def release(self, job: Job) -> None:
        """Release the containers of an ended attempt. An interactive job keeps its disk."""
        await self._store.synced()
        await self._backend.containers.release(shards.targets_of(job), job.spec.keeps_disk)
        self._store.save(lifecycle.released(self._store.live[job.id]))

    async def remove(self, job: Job) -> None:
        """Delete a job, and its workspace and image if no other job needs them.

        Only a few of one user's go at once, so that a deleted sweep leaves the engine to others.
        """
        await self._store.synced()
        async with self._removal_slots[job.owner]:
            await self._remove(job)

    async def _remove(self, job: Job) -> None:
        if not job.released:
            await self._backend.containers.release(shards.targets_of(job), keep_disk=False)
        spec = job.spec
        was_prepared = any((job.attempt, job.snapshot, spec.source, spec.recipe, spec.requirements))
        await self._backend.containers.remove(job.id, was_prepared)
        await self._logs.remove(job)
        # Of two jobs that are deleted together, one must see that it is the last to need a thing.
        async with self._removal_locks[job.workspace_id]:
            if self._store.workspaces.job_count(job.workspace_id) == 1:
                await self._uploads.remove(job.owner, job.workspace_id)
            async with self._removal_locks[image_id := job.pinned_image_id]:
                if image_id and not self._store.needs_image(image_id, besides=job.id):
                    await self._backend.environments.release_image(image_id)
                self._store.forget(job)
