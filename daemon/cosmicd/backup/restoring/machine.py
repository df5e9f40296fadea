"""Restoring from a backup. Whatever is here already is left as it is."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial

from cosmic.protocol import errors
from cosmic.protocol.errors import Conflict, Disconnected, Invalid, NotFound, Unavailable
from cosmicd import aio, failures
from cosmicd.backends.interface.launch import Environment, quietly
from cosmicd.backup import accounts, sealing
from cosmicd.backup.catalog import SHOWN_KINDS, Catalog, Item, Outcome
from cosmicd.backup.parts import Parts
from cosmicd.backup.records import AccountsRecord, VolumeRecord
from cosmicd.backup.repository import Repository
from cosmicd.backup.restoring.files import FileRestorer
from cosmicd.backup.restoring.jobs import JobRestorer
from cosmicd.backup.restoring.losses import Losses
from cosmicd.backup.saving.machine import restored_setting, unrestored_setting
from cosmicd.backup.sealing import Sealed
from cosmicd.model.accounts import LOCAL
from cosmicd.operations.saving import check_template_name

_NEEDS_PASSPHRASE = (
    "The backup has secrets and keys. Add --passphrase, or --no-secrets to restore without them."
)


class Restore:
    """One user's restore of everything in the latest backup, or of some jobs in any."""

    def __init__(
        self, parts: Parts, repository: Repository, caller: str, skips_damage: bool
    ) -> None:
        self._parts, self._repository, self._caller = parts, repository, caller
        self._losses = Losses(skips_damage)
        self._outcomes: list[Outcome] = []

    async def run(
        self, references: Sequence[str], passphrase: str | None, with_secrets: bool
    ) -> list[Outcome]:
        latest, unfound = self._repository.latest, list(references)
        chosen = list(self._choose(unfound)) if references else []
        if latest and not references:
            chosen = [(latest, list(latest.items.values()))]
        exports = [] if latest and not unfound else await self._old_exports(references, unfound)
        sealed = [await _unsealed(catalog, passphrase, with_secrets) for catalog, _ in chosen]
        for (catalog, items), secrets in zip(chosen, sealed, strict=True):
            async with AsyncExitStack() as cleanup:
                files = FileRestorer(self._parts, self._repository, catalog, self._losses, cleanup)
                await self._restore_from(catalog, items, secrets, files, is_all=not references)
        for item in exports:
            await self._restore(item, self._import_old_export)
        if latest and not references and not any(outcome.error for outcome in self._outcomes):
            self._allow_backups_after(latest, with_secrets)
        await self._parts.store.synced()
        return self._outcomes

    def _allow_backups_after(self, catalog: Catalog, has_its_secrets: bool) -> None:
        """Record that all of a backup is here, so that this machine's may push it out."""
        store, restored = self._parts.store, restored_setting(catalog, self._caller)
        is_first = catalog.installation != store.installation and not store.setting(restored)
        if catalog.sealed and (has_its_secrets or is_first):
            unrestored = unrestored_setting(catalog.sealed, self._caller)
            store.set_setting(unrestored, "" if has_its_secrets else "yes")
        store.set_setting(restored, "yes")

    def _choose(self, references: list[str]) -> Iterator[tuple[Catalog, list[Item]]]:
        """Yield the named jobs, each from the latest backup that has it. Leave the other names."""
        for catalog in reversed(self._repository.catalogs.values()):
            items = []
            for reference in list(references):
                named = [
                    item
                    for item in catalog.items.values()
                    if item.is_named(reference, catalog.author)
                ]
                if named:
                    items += named
                    references.remove(reference)
            if items:
                yield catalog, list({item.key: item for item in items}.values())

    async def _old_exports(self, references: Sequence[str], unfound: list[str]) -> list[Item]:
        """Return the files of version 0.2.0 to restore. Raises `NotFound` if a name is left."""
        caller, found = self._caller, await asyncio.to_thread(self._repository.remote.old_exports)
        items = [Item(kind="job", owner=caller, name=match[1], id=match[2]) for match in found]
        if not (items or self._repository.latest):
            raise NotFound(
                "There is no backup there. Name the folder that `cosmicac backup` wrote."
            )
        for reference in unfound:
            if not any(item.is_named(reference, caller) for item in items):
                raise NotFound(
                    f"The backup has no job {reference[:80]!r}. `restore --verify` lists its jobs."
                )
        if not references:
            return items
        return [item for item in items if any(item.is_named(name, caller) for name in unfound)]

    def _owners(self, catalog: Catalog) -> dict[str, str]:
        """Map the users whose things the caller may restore to who gets those things here."""
        if (self._caller, catalog.author) == (LOCAL, LOCAL):
            return {user: user for user in accounts.owners_for(self._parts, LOCAL)}
        return {catalog.author: self._caller}

    async def _restore_from(
        self, catalog: Catalog, items: list[Item], sealed: Sealed, files: FileRestorer, is_all: bool
    ) -> None:
        is_trusted = (self._caller, catalog.author) == (LOCAL, LOCAL)
        users = catalog.items.get(Item(kind="accounts", owner=LOCAL, name="users").key)
        if users and is_trusted:
            only = None if is_all else {item.owner for item in items}
            await self._restore(users, partial(self._restore_accounts, only))
        owners = self._owners(catalog)
        if is_all and sealed != Sealed():
            secrets = Item(kind="accounts", owner=catalog.author, name="secrets and keys")
            await self._restore(secrets, partial(self._restore_secrets, sealed, owners, is_trusted))
        jobs = JobRestorer(self._parts, self._repository, files, sealed, is_trusted)
        ways = {
            "volume": partial(self._restore_volume, files),
            "template": partial(self._restore_template, files),
            "job": partial(self._restore_job, jobs),
        }
        for kind in SHOWN_KINDS[1:]:
            # A job comes after those that it runs from.
            of_kind = (item for item in items if item.kind == kind)
            for item in sorted(of_kind, key=lambda item: item.created_at):
                await self._restore(item, partial(_as_owner, owners, ways[kind]))

    async def _restore(self, item: Item, restore: Callable[[Item], Awaitable[Outcome]]) -> None:
        try:
            self._outcomes.append(outcome := await restore(item))
            if outcome.status == "restored":
                outcome.notes += item.warnings
                if lost := self._losses.notes_for(item):
                    outcome.status, outcome.notes = "incomplete", outcome.notes + lost
        except (Disconnected, Unavailable):
            raise
        except Exception as error:
            failures.report(f"The restore of {item.key}", error)
            self._outcomes.append(Outcome.of(item, "failed", error=str(errors.as_cosmic(error))))

    async def _restore_accounts(self, only: set[str] | None, item: Item) -> Outcome:
        store, record = self._parts.store, await self._repository.record(item, AccountsRecord)
        before = len(store.accounts.users), len(store.usage.runs(None, 0, float("inf")))
        accounts.restore_users(self._parts, record, only)
        if only is None:
            accounts.restore_usage(self._parts, record, item.saved_at)
        is_new = before != (len(store.accounts.users), len(store.usage.runs(None, 0, float("inf"))))
        return Outcome.of(item, "restored" if is_new else "present")

    async def _restore_secrets(
        self, sealed: Sealed, owners: dict[str, str], is_trusted: bool, item: Item
    ) -> Outcome:
        accounts.restore_secrets(self._parts, sealed, owners)
        notes = accounts.restore_machine_keys(self._parts, sealed) if is_trusted else ()
        return Outcome.of(item, "restored", notes=list(dict.fromkeys(notes)))

    async def _restore_volume(self, files: FileRestorer, owner: str, item: Item) -> Outcome:
        store, restored = self._parts.store, f"restored volume {item.key} {item.created_at} {owner}"
        if volume := store.accounts.volumes.get((owner, item.name)):
            # The time of creation tells a volume from a later one of the same name.
            if str(volume.created_at) in (str(item.created_at), store.setting(restored)):
                return Outcome.of(item, "present")
            raise Conflict(
                "Another volume has that name here. Copy out what you need of it, delete it, and "
                "restore again."
            )
        record = await self._repository.record(item, VolumeRecord)
        tar = files.tar_of(item, record.files)
        await self._parts.volumes.restore(owner, item.name, record.readers, tar)
        store.set_setting(restored, str(store.accounts.volumes[owner, item.name].created_at))
        return Outcome.of(item, "restored")

    async def _restore_template(self, files: FileRestorer, owner: str, item: Item) -> Outcome:
        check_template_name(item.name)
        environments = self._parts.backend.environments
        if any(
            image.name == item.name and image.kind in ("saved", "template")
            for image in await environments.images(owner)
        ):
            return Outcome.of(item, "present")
        snapshot = Environment(self._parts.settings.default_image, has_snapshot=True)
        async with self._parts.scratch_launch(owner, snapshot) as launch:
            await files.disks([launch], item)
            await environments.save_template(launch, item.name, quietly)
        return Outcome.of(item, "restored")

    async def _restore_job(self, jobs: JobRestorer, owner: str, item: Item) -> Outcome:
        if job := jobs.here(owner, str(item.id)):
            notes = [] if job.name == item.name else [f"{item.name} is here as {job.name}."]
            return Outcome.of(item, "present", id=job.id, name=job.name, owner=owner, notes=notes)
        job = await jobs.restore(owner, item)
        notes = [] if job.name == item.name else [f"{item.name} is taken, so it is {job.name}."]
        said_anyway = {*item.warnings, *self._losses.notes_for(item)}
        notes += (f"{job.name}: {notice}" for notice in job.notices if notice not in said_anyway)
        return Outcome.of(item, "restored", id=job.id, name=job.name, owner=owner, notes=notes)

    async def _import_old_export(self, item: Item) -> Outcome:
        store, remote, old_id = self._parts.store, self._repository.remote, str(item.id)
        if job := store.by_exported_id(self._caller, [old_id]).get(old_id):
            return Outcome.of(item, "present", id=job.id, name=job.name)

        def blocks() -> Iterator[bytes]:
            for block in remote.blocks(f"{item.name}-{old_id}.tar"):
                remote.count(len(block))
                yield block

        export = aio.iterate_in_thread(blocks())
        job = await self._parts.importing.import_(self._caller, export, None, mounts=True)
        store.save(replace(job, exported_id=old_id))
        return Outcome.of(item, "restored", id=job.id, name=job.name)


async def _as_owner(
    owners: dict[str, str], restore: Callable[[str, Item], Awaitable[Outcome]], item: Item
) -> Outcome:
    if item.owner not in owners:
        raise Invalid(
            f"It belongs to {item.owner}. Only the daemon's own user can restore other users' "
            "things, on a machine that can have users."
        )
    return await restore(owners[item.owner], item)


async def _unsealed(catalog: Catalog, passphrase: str | None, with_secrets: bool) -> Sealed:
    if not (catalog.sealed and with_secrets):
        return Sealed()
    if not passphrase:
        raise Invalid(_NEEDS_PASSPHRASE)
    return await asyncio.to_thread(sealing.unseal, catalog.sealed, passphrase)
