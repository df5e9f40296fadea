"""Saving a job in a backup, whether it runs or not."""

import asyncio
import os
import tarfile
from collections.abc import Awaitable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from cosmic.protocol.errors import CosmicError, Disconnected, Unavailable
from cosmic.protocol.states import ENDED
from cosmic.rules.secret_variables import credentials_in
from cosmic.transfer import archive
from cosmicd.backup.catalog import Item, Kind
from cosmicd.backup.parts import Parts
from cosmicd.backup.records import JobBackup, Origins, Past
from cosmicd.backup.repository import Repository
from cosmicd.backup.saving import folders
from cosmicd.backup.saving.disks import DiskSaver
from cosmicd.backup.saving.items import Items, digest_of
from cosmicd.backup.saving.workspaces import WorkspaceSaver, may_be_writing
from cosmicd.guest.paths import CHECKPOINT_DIR, OUTPUT_DIR
from cosmicd.model import exported, job_record
from cosmicd.model.job import DesiredState, Job
from cosmicd.model.spec import ABSENT
from cosmicd.operations.exporting import without_mounts

_TRIES = 3
_PAUSE_S = 1
_MOST_NAMED = 20


def item_of(job: Job) -> Item:
    names = {"owner": job.owner, "name": job.name, "id": job.id, "sweep": job.sweep}
    return Item.model_validate({"kind": "job", "created_at": job.created_at, **names})


def _in_words(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if names[_MOST_NAMED:] else ""
    return ", ".join(name.removeprefix("./") for name in names[:_MOST_NAMED]) + more


def kept_changing(names: Sequence[str]) -> str:
    return (
        f"{_in_words(names)} never kept still, and so {'are' if names[1:] else 'is'} left out. "
        "Back up again, or while the program is stopped."
    )


def _origins_of(job: Job) -> Origins:
    spec = job.spec
    others = {"source": spec.source, "snapshot_of": spec.snapshot_of, "rerun_of": spec.rerun_of}
    ids = {name: job_id and job_id.removeprefix(ABSENT) for name, job_id in others.items()}
    recipe = spec.recipe and dict(vars(spec.recipe))
    if recipe:
        hidden = credentials_in(arguments := recipe["build_args"])
        recipe["build_args"] = {name: arguments[name] for name in arguments if name not in hidden}
    return Origins.model_validate(
        ids
        | {name: getattr(spec, name) for name in ("workspace", "saved_template", "pool", "spread")}
        | {"started_by": [job_id.removeprefix(ABSENT) for job_id in spec.started_by]}
        | {"recipe_list": recipe.pop("list_id") if recipe else None, "recipe": recipe}
    )


def _log_members(paths: dict[str, Path]) -> Iterator[archive.Member]:
    """Yield each log as NAME@OFFSET, from where its start has been trimmed to."""
    for name, path in paths.items():
        with suppress(FileNotFoundError, PermissionError), path.open("rb", buffering=0) as file:
            start = end = os.fstat(file.fileno()).st_size
            with suppress(OSError):
                start = min(end, file.seek(0, os.SEEK_DATA))
            member = tarfile.TarInfo(f"{name}@{start}")
            member.size, member.mtime = end - start, int(path.stat().st_mtime)
            yield member, file


class JobSaver:
    def __init__(
        self, parts: Parts, repository: Repository, items: Items, jobs: Sequence[Job]
    ) -> None:
        self._parts, self._repository, self._items = parts, repository, items
        self._disks = DiskSaver(parts, repository, items)
        self._workspaces = WorkspaceSaver(parts, repository, items, jobs)

    def _current(self, job_id: str) -> Job | None:
        job = self._parts.store.get(job_id)
        return job if job and job.desired_state is not DesiredState.DELETE else None

    async def save(self, job_id: str) -> list[str]:
        """Save a job, unless it has been deleted, and return what is lacking of it, in words.

        A job that starts or ends meanwhile is read again.
        """
        problems: list[str] = []
        for tries_left in reversed(range(_TRIES)):
            if not (job := self._current(job_id)):
                return []
            problems = []
            try:
                await self._save_once(job, problems, is_last_try=not tries_left)
                now = self._current(job_id)
                if not tries_left or (now and _phase_of(now) == _phase_of(job)):
                    break
            except (Disconnected, Unavailable):
                raise
            except (CosmicError, OSError):
                if not tries_left:
                    raise
                await asyncio.sleep(_PAUSE_S)
            for kind, name in (("job", job.id), ("disk", job.id), ("workspace", job.workspace_id)):
                self._items.saved.pop(f"{kind}/{job.owner}/{name}", None)
        return problems

    async def _save_once(self, job: Job, problems: list[str], is_last_try: bool) -> None:
        item = item_of(job)
        item.needs = await self._workspaces.save(job)
        if left_out := self._workspaces.left_out.pop(item.needs["workspace"], None):
            problems.append(kept_changing(left_out))
        own_disk = self._disks.item_for_own_disk(job)
        kind: Kind = "disk" if own_disk else "environment"
        saving: Awaitable[str | None] = (
            self._disks.own_disk(job, own_disk) if own_disk else self._disks.environment(job)
        )
        try:
            key = await saving
        except (Disconnected, Unavailable):
            raise
        except CosmicError as error:
            if not is_last_try and job.status not in ENDED:
                raise
            # The job's other files are still worth having, with any disk that was saved before.
            key = self._items.previous.get(item.key, item).needs.get(kind)
            kept = "The last copy of that is kept" if key else "That is left out"
            problems.append(f"Its {kind} could not be read. {kept}. {error}")
        if torn := self._disks.half_written.pop(job.id, None):
            problems.append(
                f"{_in_words(torn)} never kept still, and so may be half written. Back up again, "
                "or have the program write in /workspace."
            )
        if key:
            item.needs[kind] = key
        record = self._record_of(job)
        if job.status in ENDED:
            item.version = digest_of(record.model_dump())
        await self._items.save(item, partial(self._with_files, job, record, problems))

    def _record_of(self, job: Job) -> JobBackup:
        store, spec = self._parts.store, job.spec
        return JobBackup(
            config=job_record.exported_config_of(job) | spec.slurm_options,
            secrets=list(spec.secrets),
            record=exported.record_of(job),
            origins=_origins_of(job),
            past=Past.model_validate(job, from_attributes=True),
            service_version=spec.service.version if spec.service else 1,
            attempts=store.attempts(job.id),
            events=store.history(job.id),
            resources=store.resource_history(job.id),
        )

    async def _with_files(self, job: Job, record: JobBackup, problems: list[str]) -> JobBackup:
        parts, repository = self._parts, self._repository
        record.logs = await repository.save_members(_log_members(parts.logs.files_of(job)))
        container = parts.launches.ref(job)
        for path in (OUTPUT_DIR, CHECKPOINT_DIR) if job.attempt else ():
            if not await self._is_known_empty(job, path):
                record.folders[path] = folder = await folders.save_job_folder(
                    repository, parts.backend, container, path, may_be_writing(job)
                )
                if folder.left_out:
                    problems.append(kept_changing(folder.left_out))
        return record

    async def _is_known_empty(self, job: Job, path: str) -> bool:
        """Return whether a folder has nothing to read, which saves starting a container for it."""
        storage = self._parts.backend.storage
        container = without_mounts(self._parts.launches.ref(job))
        try:
            return storage.is_local and not await storage.list_folder(container, path)
        except (FileNotFoundError, PermissionError) as error:
            return isinstance(error, FileNotFoundError)


def _phase_of(job: Job) -> tuple[int, bool]:
    return job.attempt_number, may_be_writing(job)
