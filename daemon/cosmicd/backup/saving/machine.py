"""Making a backup."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path

from cosmic.protocol import errors
from cosmic.protocol.errors import Conflict, Disconnected, Invalid, Unavailable
from cosmic.protocol.states import ENDED
from cosmicd import failures
from cosmicd.backup import accounts, sealing
from cosmicd.backup.catalog import SHOWN_KINDS, Catalog, Item, Outcome, with_needs
from cosmicd.backup.parts import Parts
from cosmicd.backup.records import AccountsRecord, VolumeRecord
from cosmicd.backup.repository import Repository
from cosmicd.backup.saving import folders
from cosmicd.backup.saving.disks import DiskSaver
from cosmicd.backup.saving.items import Items, digest_of
from cosmicd.backup.saving.jobs import JobSaver, item_of, kept_changing
from cosmicd.model.accounts import LOCAL, OwnVolume
from cosmicd.model.job import Job
from cosmicd.operations.finding import find_job, sweep_runs


def restored_setting(catalog: Catalog, caller: str) -> str:
    """Return the name of the setting which says that a user has restored all of such a backup."""
    return f"restored {catalog.installation} {catalog.author} {caller}"


def unrestored_setting(sealed: str, caller: str) -> str:
    """Return the name of the setting which says that a restore has left these secrets out."""
    return f"unrestored {digest_of(sealed)} {caller}"


class Backup:
    """One user's backup of everything, or of some jobs."""

    def __init__(self, parts: Parts, repository: Repository, caller: str) -> None:
        self._parts, self._repository, self._caller = parts, repository, caller
        self._items = Items(repository)
        self._outcomes: list[Outcome] = []
        self._failed: set[str] = set()

    async def run(
        self, references: Sequence[str], passphrase: str | None, keep: int
    ) -> list[Outcome]:
        store, owner = self._parts.store, None if self._caller == LOCAL else self._caller
        self._check_folder_is_ours()
        every_job = store.owned_by(owner, None)
        jobs = self._named(references) if references else every_job
        sealed = await self._seal(every_job, passphrase)
        if self._caller == LOCAL:
            await self._save(Item(kind="accounts", owner=LOCAL, name="users"), self._save_accounts)
        if not references:
            await self._save_volumes_and_templates()
        saver = JobSaver(self._parts, self._repository, self._items, jobs)
        for job in jobs:
            await self._save(item_of(job), lambda item: saver.save(str(item.id)))
        catalog = Catalog(
            installation=store.installation,
            author=self._caller,
            created_at=time.time(),
            items=self._all_items(is_partial=bool(references)),
            sealed=sealed,
        )
        await asyncio.to_thread(self._repository.commit, catalog, keep)
        return self._outcomes

    def _check_folder_is_ours(self) -> None:
        """Refuse to add to another machine's backups, which this one's would soon push out."""
        store, last = self._parts.store, self._repository.latest
        is_ours = not last or (last.installation, last.author) == (store.installation, self._caller)
        if last and not (is_ours or store.setting(restored_setting(last, self._caller))):
            raise Conflict(
                "That is the backup of another machine or user, and it is untouched. Run "
                "`cosmicac restore` on it first, or name another folder."
            )

    def _named(self, references: Sequence[str]) -> list[Job]:
        store, caller, jobs = self._parts.store, self._caller, []
        for reference in references:
            jobs += sweep_runs(store, caller, reference, caller == LOCAL) or [
                find_job(store, caller, reference, caller == LOCAL)
            ]
        return sorted({job.id: job for job in jobs}.values(), key=lambda job: job.created_at)

    async def _seal(self, jobs: Sequence[Job], passphrase: str | None) -> str | None:
        """Return the sealed secrets: today's with a passphrase, or else the last backup's."""
        last = self._repository.latest
        earlier = last.sealed if last else None
        secrets = accounts.secrets_for(self._parts, self._caller, jobs)
        item = Item(kind="accounts", owner=self._caller, name="secrets and keys")
        if passphrase:
            if earlier:
                await self._check_may_replace(earlier, passphrase)
            self._outcomes.append(Outcome.of(item, "saved"))
            return await asyncio.to_thread(sealing.seal, secrets, passphrase)
        if secrets.model_dump(exclude_defaults=True, exclude={"settings"}):
            state = "are as in an earlier backup" if earlier else "are left out"
            note = f"Secrets and keys {state}. --passphrase saves them, encrypted."
            self._outcomes.append(Outcome.of(item, "skipped", notes=[note]))
        return earlier

    async def _check_may_replace(self, sealed: str, passphrase: str) -> None:
        """Refuse to replace a backup's secrets with ones that lack them, or need another phrase."""
        if self._parts.store.setting(unrestored_setting(sealed, self._caller)):
            raise Conflict(
                "The backup has another machine's secrets and keys, which this one's would "
                "replace. Run `cosmicac restore --passphrase` on it first, or name another folder."
            )
        try:
            await asyncio.to_thread(sealing.unseal, sealed, passphrase)
        except Invalid as error:
            raise Invalid(f"{error} For a new passphrase, back up to a new folder.") from error

    async def _save(self, item: Item, save: Callable[[Item], Awaitable[list[str]]]) -> None:
        """Save one thing and record the outcome. `save` returns what is lacking of it, in words."""
        packs = self._repository.packs
        before = packs.added_bytes
        try:
            problems = await save(item)
            if saved := self._items.saved.get(item.key):
                saved.gaps = problems
        except (Disconnected, Unavailable):
            raise
        except Exception as error:
            failures.report(f"The backup of {item.key}", error)
            self._items.saved.pop(item.key, None)
            self._failed.add(item.key)
            kept = " Its last backup is kept." if item.key in self._items.previous else ""
            problems = [f"{errors.as_cosmic(error)}{kept}"]
        if problems or item.key in self._items.saved:
            added = packs.added_bytes - before
            status = "failed" if problems else "saved" if added else "unchanged"
            error_text = " ".join(problems) or None
            self._outcomes.append(Outcome.of(item, status, bytes=added, error=error_text))

    async def _save_accounts(self, item: Item) -> list[str]:
        async def read() -> AccountsRecord:
            return accounts.record_of(self._parts)

        await self._items.save(item, read)
        return []

    async def _save_volumes_and_templates(self) -> None:
        parts, owners = self._parts, accounts.owners_for(self._parts, self._caller)
        for volume in list(parts.store.accounts.volumes.values()):
            if volume.owner in owners:
                item = Item(kind="volume", owner=volume.owner, name=volume.name)
                item.created_at = volume.created_at
                await self._save(item, partial(self._save_volume, volume))
        for owner in owners:
            for image in await parts.backend.environments.images(owner):
                if image.kind == "saved":
                    item = Item(kind="template", owner=owner, name=image.name)
                    await self._save(item, self._save_template)

    async def _save_volume(self, volume: OwnVolume, item: Item) -> list[str]:
        problems, began_at = [], time.time()

        def has_writers() -> bool:
            return any(
                mount.source == volume.path and not mount.read_only
                for job in self._parts.store.mounting(volume.path, ended_since=began_at)
                if job.status not in ENDED or (job.ended_at or 0) >= began_at
                for mount in job.spec.mounts
            )

        async def read() -> VolumeRecord:
            volumes = self._parts.backend.volumes
            files = await folders.save_volume(
                self._repository, volumes, Path(volume.path), has_writers
            )
            if files.left_out:
                problems.append(kept_changing(files.left_out))
            return VolumeRecord(readers=list(volume.readers), files=files)

        await self._items.save(item, read)
        return problems

    async def _save_template(self, item: Item) -> list[str]:
        await DiskSaver(self._parts, self._repository, self._items).template(item)
        return []

    def _all_items(self, is_partial: bool) -> dict[str, Item]:
        """Return what was saved, and the last backup's copy of what failed or was not asked for."""
        saved, previous = self._items.saved, self._items.previous
        known = previous | saved
        shown = (
            item
            for key, item in known.items()
            if item.kind in SHOWN_KINDS and (key in saved or key in self._failed or is_partial)
        )
        return with_needs(shown, known)
