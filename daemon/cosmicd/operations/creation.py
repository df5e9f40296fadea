"""Making jobs: from a config and its files to one stored job, or to all the runs of a sweep."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from cosmic.protocol.errors import Conflict, CosmicError, Invalid, NotFound, TooMany
from cosmic.protocol.states import JobType
from cosmicd.backends.interface import Backend
from cosmicd.controller import dependencies
from cosmicd.controller.capturing import workspace_holder
from cosmicd.controller.inventory import Inventory
from cosmicd.controller.launches import Launches, image_of
from cosmicd.controller.reconciler import Reconciler
from cosmicd.model.config import grid
from cosmicd.model.config.job_config import JobConfig
from cosmicd.model.job import DesiredState, Job, new_id
from cosmicd.model.node import Feature
from cosmicd.model.spec import MAX_INPUTS, Dependency
from cosmicd.model.transitions import lifecycle
from cosmicd.operations.finding import find_job, sweep_runs
from cosmicd.operations.mounts import check_mounts_exist
from cosmicd.scheduler import admission, naming, reruns, service_versions, sources, sweeps
from cosmicd.scheduler.capacity import Cards, needs_of
from cosmicd.scheduler.policy import Policy
from cosmicd.scheduler.strategy import Strategy
from cosmicd.settings import Settings
from cosmicd.store.store import Store
from cosmicd.transfer.uploads import Uploads


@dataclass(frozen=True)
class Part:
    """The runs of a sweep that this machine gets, when the sweep is spread over several.

    `first` and `last` are run numbers, from 1. `spread` is shared by all the parts.
    """

    spread: str
    first: int
    last: int


@dataclass(frozen=True)
class CreationSources:
    """Where a new job's files come from."""

    upload: str | None = None
    recipe_files: str | None = None
    commit: str | None = None
    dirty: bool = False
    rerun_of: str | None = None
    same_files: bool = False
    part: Part | None = None


def check_job_limit(store: Store, most: int, owner: str, more: int = 1) -> None:
    """Raise TooMany if `more` new jobs would give `owner` more than `most` unfinished jobs."""
    if len(store.live) + more <= most:
        return
    live = store.live.values()
    count = sum(job.owner == owner and job.desired_state is DesiredState.RUN for job in live)
    if more == 1 and count >= most:
        raise TooMany(f"You have {most:,} unfinished jobs, which is the most. Let some end.")
    if count + more > most:
        runs = f"{more:,}" if more < 10**30 else "over 10^30"
        raise TooMany(
            f"The sweep has {runs} runs, and you can have {most:,} unfinished jobs (max_jobs), of "
            f"which you have {count:,}. Nothing was done. Sweep fewer values at a time."
        )


def _runs_of(draft: Job, config: JobConfig, part: Part | None = None) -> list[Job]:
    """Return the runs of the config's sweep, or else the draft alone."""
    if not config.sweep:
        return [draft]
    parameters = grid.parameters_of_runs(config.sweep)
    if part is None:
        return sweeps.runs_of(draft, draft.name, parameters)
    if not part.first <= part.last <= len(parameters):
        raise Invalid(f"The sweep has no runs from {part.first} to {part.last}.")
    draft = replace(draft, spec=replace(draft.spec, spread=part.spread))
    return sweeps.runs_of(draft, draft.name, parameters[part.first - 1 : part.last], part.first)


class Creation:
    """Validates configs, and stores the jobs that they describe."""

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
        uploads: Uploads,
    ) -> None:
        self._store = store
        self._backend = backend
        self._reconciler = reconciler
        self._settings = settings
        self._launches = launches
        self._inventory = inventory
        self._policy = policy
        self._strategy = strategy
        self._uploads = uploads

    async def create(
        self,
        owner: str,
        config: JobConfig,
        made_from: CreationSources,
        request_key: str | None = None,
        attached: bool = False,
        calling_job: Job | None = None,
    ) -> tuple[Job, list[str]]:
        """Create a job, or all the runs of a sweep.

        Return the job (or the first run), and the new names of whatever was renamed to free its
        name. A request that is repeated with the same `request_key` creates nothing more.
        """
        if request_key and (earlier := self._store.requested_as(owner, request_key)):
            return earlier, []
        if attached and config.sweep:
            raise Invalid("sweep: `run` stays with one job. Use `cosmicac batch`.")
        draft = await self._admit(owner, config, calling_job, made_from, attached)
        if config.recipe and (recipe := draft.spec.recipe):
            list_id = await self._uploads.recipe_list(owner, made_from.recipe_files or "", recipe)
            draft = replace(
                draft, spec=replace(draft.spec, recipe=replace(recipe, list_id=list_id))
            )
        async with self._pinned_to_image(draft) as draft:
            return self._add(
                replace(draft, request_key=request_key), config, made_from, calling_job
            )

    @asynccontextmanager
    async def _pinned_to_image(self, draft: Job) -> AsyncIterator[Job]:
        """Yield the draft, pinned to the image that its name refers to now if it keeps no disk.

        The job then runs that image, however long it waits.
        """
        environments, image_id = self._backend.environments, None
        if not (draft.spec.keeps_disk or draft.spec.source):
            # Starting the job looks the image up again, and reports any problem.
            with suppress(CosmicError):
                image_id = await environments.keep_image(draft.owner, image_of(draft))
        try:
            yield replace(draft, pinned_image_id=draft.pinned_image_id or image_id)
        except CosmicError:
            if image_id and not self._store.needs_image(image_id, besides=""):
                await environments.release_image(image_id)
            raise

    def _add(
        self, draft: Job, config: JobConfig, made_from: CreationSources, calling_job: Job | None
    ) -> tuple[Job, list[str]]:
        """Name and store the job or runs.

        This does not await, so what it checks still holds when the jobs are stored.
        """
        owner = draft.owner
        if draft.request_key and (earlier := self._store.requested_as(owner, draft.request_key)):
            return earlier, []
        if config.recipe:
            self._uploads.unclaimed(owner, made_from.recipe_files or "")
        draft = self._linked(draft, config, calling_job)
        if draft.spec.service:
            draft, renamed = service_versions.added(self._store, draft, draft.spec.service)
        else:
            name, renamed = naming.claim_name(self._store, draft, bool(config.sweep), calling_job)
            if made_from.part and name != draft.name:
                raise Conflict(f"The name {draft.name} is in use. Give the sweep another.")
            draft = replace(draft, name=name)
        draft = self._with_files(draft, made_from)
        self._store.add(*_runs_of(draft, config, made_from.part), changed=renamed)
        dependencies.settle(self._store)
        self._reconciler.wake()
        if config.recipe:
            self._store.workspaces.forget(made_from.recipe_files or "")
        return find_job(self._store, owner, draft.id), naming.names_of(renamed)

    async def drafts(self, owner: str, config: JobConfig) -> list[Job]:
        """Return the jobs that the config would create, without storing them."""
        draft = await self._admit(owner, config, None, CreationSources())
        return _runs_of(self._linked(draft, config, None), config)

    async def plan(
        self, owner: str, config: JobConfig, calling_job: Job | None, made_from: CreationSources
    ) -> dict[str, Any]:
        """Return what the back end would be asked to run. For a sweep, plan its first run."""
        draft = await self._admit(owner, config, calling_job, made_from)
        cards = Cards(await self._inventory.node())
        job = _runs_of(self._linked(draft, config, calling_job), config)[0]
        free = cards.free(other for other in self._store.live.values() if other.open_attempt)
        needs = needs_of(job)
        gpus = (free if free.fits(needs) else cards.all).portion_for(needs).matching(needs)
        if (source := self._store.get(job.spec.same_gpu_as or "")) and source.open_attempt:
            gpus = cards.listed(cards.bits_of(source.open_attempt.gpus))
        job = lifecycle.begin_attempt(job, gpus, 0)
        plan = await self._backend.containers.plan(self._launches.all_of(job))
        return plan | {"notices": job.notices}

    async def _admit(
        self,
        owner: str,
        config: JobConfig,
        calling_job: Job | None,
        made_from: CreationSources,
        attached: bool = False,
    ) -> Job:
        """Check a config against the policy and the machine, and return a draft of its job."""
        if calling_job:
            sources.check_request_from_job(config, calling_job)
        original, image_id = None, None
        if made_from.rerun_of:
            original = find_job(self._store, owner, made_from.rerun_of, calling_job=calling_job)
            reruns.check_files_are_known(original, made_from.same_files)
            config = reruns.with_template_of(original, config)
        node = await self._inventory.for_job(bool(config.pool) or config.asks_for_gpus)
        spec, notices = admission.admit(
            owner, config, self._settings, self._policy, self._strategy, node
        )
        spec = replace(spec, attached=attached and spec.type is JobType.BATCH and spec.shards == 1)
        if config.source:
            source = find_job(self._store, owner, config.source, calling_job=calling_job)
            inside = calling_job is not None and calling_job.id == source.id
            notices += tuple(sources.not_carried_over(spec, config, source, inside))
            spec = sources.derived(spec, config, source, self._policy, inside)
        elif await self._is_saved_template(owner, spec.image):
            spec = replace(spec, saved_template=True)
        if calling_job:
            spec = replace(spec, started_by=(*calling_job.spec.started_by, calling_job.id))
        await check_mounts_exist(spec.mounts, self._policy)
        if original:
            spec = reruns.in_environment_of(original, replace(spec, rerun_of=original.id), config)
            if not config.sweep:
                spec = reruns.with_parameters_of(original, spec)
            if reruns.reuses_image_of(original, config):
                image_id = original.pinned_image_id or self._store.image_id(original.id)
        if config.workspace and not spec.source and not (original and config.workspace == "upload"):
            raise Invalid("workspace: it says what a job with `from` works in. Add --from JOB.")
        if config.same_gpu:
            self._policy.require(Feature.SAME_GPU, "same_gpu")
            spec = sources.on_same_gpu(spec, self._store.get(spec.source or ""), node)
            self._policy.check(owner, spec)
        if spec.notify and not self._store.outbox.receivers_of(owner):
            notices += ("You have no receiver for its messages. Run `cosmicac notify add URL`.",)
        job_id, now = new_id(), time.time()
        name = config.name or f"{'sweep' if config.sweep else 'job'}-{job_id[:6]}"
        return Job(
            id=job_id,
            owner=owner,
            name=naming.shortened(name, for_sweep=bool(config.sweep)),
            workspace_id=new_id(),
            spec=spec,
            container_ids=tuple(new_id() for _ in range(spec.shards)),
            created_at=now,
            queued_at=now,
            notices=notices,
            awaits_build=bool(spec.recipe or spec.requirements) and not spec.source,
            pinned_image_id=image_id,
        )

    async def _is_saved_template(self, owner: str, image: str) -> bool:
        if ":" in image or "/" in image:
            return False
        offered = await self._backend.environments.images(owner)
        return any(candidate.kind == "saved" and candidate.name == image for candidate in offered)

    def _linked(self, draft: Job, config: JobConfig, calling_job: Job | None) -> Job:
        """Check a draft against the jobs that exist now, and link it to those that it uses."""
        owner, spec = draft.owner, draft.spec
        runs = grid.count_runs(config.sweep) if config.sweep else 1
        check_job_limit(self._store, self._settings.max_jobs, owner, runs)
        # A volume may have been deleted while the job was being admitted.
        self._policy.renewed(owner, spec)
        if spec.source:
            source = find_job(self._store, owner, spec.snapshot_of or spec.source)
            sources.check_is_not_being_deleted(source)
        after = self._dependencies(owner, config, calling_job)
        if original := self._store.get(spec.rerun_of or ""):
            after = reruns.under_names_of(original, after)
        # Admission awaits, and jobs are queued in the order in which they are stored.
        now = time.time()
        job = replace(draft, dependencies=after, created_at=now, queued_at=now)
        if spec.shares_workspace:
            sources.check_is_not_being_deleted(holder := workspace_holder(self._store, job))
            job = replace(job, workspace_id=holder.workspace_id)
        return job

    def _dependencies(
        self, owner: str, config: JobConfig, calling_job: Job | None
    ) -> tuple[Dependency, ...]:
        """Resolve the config's `after` and `inputs`. A sweep's name stands for all its runs."""
        by_job_id = {}
        for is_input, references in ((False, config.after), (True, config.inputs)):
            for reference in dict.fromkeys(references):
                runs = sweep_runs(self._store, owner, reference, calling_job=calling_job)
                if runs and runs[0].spec.spread:
                    raise Invalid(
                        f"{reference} is spread over several machines, and a job can wait only for "
                        "those on its own. Name the runs here, or wait with `cosmicac jobs wait`."
                    )
                try:
                    jobs = runs or [
                        find_job(self._store, owner, reference, calling_job=calling_job)
                    ]
                except NotFound as error:
                    flag = "--input" if is_input else "--after"
                    hint = f"If it has been deleted, name another with {flag}."
                    raise NotFound(f"{flag}: {error} {hint}") from error
                for job in jobs:
                    if job.spec.type is not JobType.BATCH:
                        raise Invalid(
                            f"{job.name} stays up until it is stopped, so it never succeeds. Name "
                            f"a batch job; or, for its files, use --from {job.name}."
                        )
                    by_job_id[job.id] = Dependency(
                        job.id,
                        job.name,
                        self._launches.ref(job).data_id,
                        is_input,
                        sweep=job.sweep if runs else None,
                    )
        if (count := sum(dependency.is_input for dependency in by_job_id.values())) > MAX_INPUTS:
            raise Invalid(f"inputs: these are {count:,} jobs, and the most is {MAX_INPUTS:,}.")
        return tuple(by_job_id.values())

    def _with_files(self, job: Job, made_from: CreationSources) -> Job:
        """Return the job with its upload, or with the original's files if it is a rerun."""
        spec, upload = job.spec, made_from.upload
        job = replace(job, git_commit=made_from.commit, git_dirty=made_from.dirty)
        if upload and spec.shares_workspace:
            raise Invalid(
                "from: the job shares that job's /workspace, so it takes no upload. "
                'For your own files in that environment, set workspace to "upload".'
            )
        if upload and not self._store.workspaces.is_unclaimed_upload(job.owner, upload):
            raise NotFound("That upload has expired, or another job has it. Upload again.")
        if spec.rerun_of and made_from.same_files and not (upload or spec.shares_workspace):
            original = find_job(self._store, job.owner, spec.rerun_of)
            upload = self._uploads.copy_of_upload(original)
            job = replace(job, git_commit=original.git_commit, git_dirty=original.git_dirty)
            if spec.workspace == "copy" and not self._uploads.frozen.tree_of(original.workspace_id):
                spec = replace(spec, workspace="upload")  # Nothing is to be copied again.
        return replace(job, workspace_id=upload or job.workspace_id, spec=spec)
