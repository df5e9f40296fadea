"""Users' own volumes: folders that outlast jobs, and that can be filled through the API."""

import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, Field

from cosmic.protocol.errors import Conflict, Forbidden, Invalid, NotFound, TooMany
from cosmic.protocol.states import ENDED, JobType
from cosmic.transfer import tree
from cosmicd import aio
from cosmicd.backends.interface import Backend
from cosmicd.model.accounts import LOCAL, OwnVolume, User
from cosmicd.model.job import new_id
from cosmicd.model.timestamps import timestamp
from cosmicd.scheduler.policy import Policy
from cosmicd.settings import Settings
from cosmicd.store.store import Store

T = TypeVar("T")

MOST_VOLUMES = 100


class VolumeView(BaseModel):
    name: str = Field(description="What `mounts` takes. Another user's is NAME@USER.")
    owner: str | None = Field(description="None for one of daemon.toml's.")
    writable: bool
    shared_with: list[str] = []
    bytes: int | None = Field(
        default=None, description="None if it was not, or could not be, counted."
    )
    created_at: str | None = None


class Volumes:
    """Creates, shares, fills and deletes users' volumes, and checks who may reach them."""

    def __init__(self, store: Store, backend: Backend, policy: Policy, settings: Settings) -> None:
        self.files = backend.volumes
        self._store = store
        self._table = store.accounts.volumes
        self._policy = policy
        self._settings = settings
        self._being_filled: list[str] = []
        self._restoring = aio.Locks()
        self._follow_moved_folders()

    def _follow_moved_folders(self) -> None:
        """Update the stored paths of volumes, as a backup may be restored under another home."""
        for volume in list(self._table.values()):
            if (path := str(self.files.moved_to(Path(volume.path)))) != volume.path:
                self._store.accounts.save_volume(replace(volume, path=path))

    def _view(self, volume: OwnVolume, caller: str) -> VolumeView:
        return VolumeView(
            name=volume.name_for(caller),
            owner=volume.owner,
            writable=volume.owner == caller,
            shared_with=list(volume.readers),
            created_at=timestamp(volume.created_at),
        )

    async def sizes(self, volumes: Iterable[OwnVolume]) -> list[int | None]:
        """Return each volume's size in bytes, or None where it could not be counted in time."""
        return await self.files.sizes([Path(volume.path) for volume in volumes])

    async def listed(self, caller: User) -> list[VolumeView]:
        """Return the volumes that the caller can mount: users' own, then daemon.toml's."""
        accessible = [volume for volume in self._table.values() if volume.is_open_to(caller.name)]
        views = [
            self._view(volume, caller.name).model_copy(update={"bytes": size})
            for volume, size in zip(accessible, await self.sizes(accessible), strict=True)
        ]
        return views + [
            VolumeView(
                name=name,
                owner=None,
                writable=not volume.read_only or caller.name in volume.writers,
            )
            for name, volume in self._policy.admins_volumes(caller.name).items()
        ]

    def find(
        self, caller: User, reference: str, to_change: bool, as_admin: bool = False
    ) -> OwnVolume:
        """Return the volume NAME or NAME@USER, if the caller may read it (or change it)."""
        name, _, owner = reference.partition("@")
        volume, is_admin = self._table.get((owner or caller.name, name)), as_admin and caller.admin
        if volume is None and reference in self._policy.admins_volumes(caller.name):
            raise Forbidden(f"{reference} is one of daemon.toml's. Reach its files from a job.")
        if volume is None or not (is_admin or volume.is_open_to(caller.name)):
            raise NotFound(
                f"No volume is named {reference[:80]!r}. `cosmicac volumes` lists yours, and "
                "`cosmicac volumes create NAME` makes one."
            )
        if to_change and volume.owner != caller.name and not is_admin:
            raise Forbidden(f"You may only read {reference}. Only {volume.owner} can change it.")
        return volume

    def _readers(self, owner: str, names: Iterable[str]) -> tuple[str, ...]:
        """Check that the named users exist, and return them sorted and without the owner."""
        for name in names:
            if name != LOCAL and name not in self._store.accounts.users:
                raise NotFound(f"No user is named {name[:80]!r}. Ask them for their name here.")
        return tuple(sorted(set(names) - {owner}))

    def _check_new(self, owner: str, name: str) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,62}", name, re.ASCII):
            raise Invalid("A volume's name is up to 63 letters, digits, dots, - and _.")
        if (owner, name) in self._table or name in self._settings.volumes:
            raise Conflict(f"There is a volume named {name} already. Choose another name.")
        if sum(user == owner for user, _ in self._table) >= MOST_VOLUMES:
            raise TooMany(f"You have {MOST_VOLUMES} volumes, which is the most. Delete one.")

    async def create(self, caller: User, name: str, readers: list[str]) -> VolumeView:
        self._check_new(caller.name, name)
        shared, place = self._readers(caller.name, readers), self.files.place_for(new_id())
        return self._view(await self._add(caller.name, name, shared, place), caller.name)

    async def _add(
        self,
        owner: str,
        name: str,
        readers: tuple[str, ...],
        place: Path,
        tar: AsyncIterator[bytes] | None = None,
    ) -> OwnVolume:
        """Make and fill a volume's storage, and only then store the volume."""
        await self.files.create(place)
        try:
            if tar:
                await self.files.restore(place, tar)
            # Another request may have taken the name meanwhile.
            self._check_new(owner, name)
            volume = OwnVolume(owner, name, str(place), readers, time.time())
            self._store.accounts.save_volume(volume)
        except BaseException:
            await aio.run_shielded(self.files.remove(place))
            raise
        return volume

    async def restore(
        self, owner: str, name: str, readers: list[str], tar: AsyncIterator[bytes]
    ) -> None:
        """Make a volume from a backup's tar. It exists only once it is whole."""
        self._check_new(owner, name)
        # The id is noted until the volume is stored, so that the next restore removes what a
        # crash has left. A crash just after the storing leaves the id of a volume that must stay.
        note = f"arriving volume of {owner}"
        async with self._restoring[owner]:
            if left_id := self._store.setting(note):
                left = self.files.place_for(left_id)
                if all(volume.path != str(left) for volume in self._table.values()):
                    await self.files.remove(left)
            self._store.set_setting(note, volume_id := new_id())
            known = self._readers(owner, set(readers) & {LOCAL, *self._store.accounts.users})
            await self._add(owner, name, known, self.files.place_for(volume_id), tar)
            self._store.set_setting(note, "")

    def share(self, caller: User, reference: str, add: list[str], remove: list[str]) -> VolumeView:
        volume = self.find(caller, reference, to_change=True)
        readers = self._readers(volume.owner, {*volume.readers, *add} - set(remove))
        self._store.accounts.save_volume(volume := replace(volume, readers=readers))
        return self._view(volume, caller.name)

    async def delete(self, caller: User, reference: str) -> None:
        volume = self.find(caller, reference, to_change=True, as_admin=True)
        if volume.path in self._being_filled:
            raise Conflict(f"Files are being copied into {reference}. Let that end first.")
        for job in self._store.mounting(volume.path):
            # A stopped interactive job could not be started again without it.
            may_start = job.spec.type is not JobType.BATCH and volume.is_open_to(job.owner)
            if may_start or job.status not in ENDED:
                theirs = f"{job.name}@{job.owner}" if caller.admin else f"a job of {job.owner}"
                who = job.name if job.owner == caller.name else theirs
                fate = "end" if job.spec.type is JobType.BATCH else "be deleted"
                raise Conflict(f"{reference} is mounted by {who}. That job must {fate} first.")
        # Once it is out of the in-memory table, no new job can mount it. After a crash it is listed
        # again, and can be deleted again.
        del self._table[volume.owner, volume.name]
        try:
            await self.files.remove(Path(volume.path))
        except BaseException:
            self._table.setdefault((volume.owner, volume.name), volume)
            raise
        self._store.accounts.remove_volume(volume)

    async def with_access(
        self, volume: OwnVolume, caller: User, work: Callable[[Path], Awaitable[T]]
    ) -> T:
        """Do `work` on the volume. If it meets a folder that a job closed, open that and retry."""
        try:
            return await work(place := Path(volume.path))
        except tree.Denied:
            if caller.name != volume.owner:
                raise
        await self.files.open_folders(place)
        return await work(place)

    async def fill(self, volume: OwnVolume, tar: AsyncIterator[bytes]) -> None:
        """Unpack a tar into the volume, and flush it to the disk."""
        self._being_filled.append(volume.path)
        try:
            await self.files.fill(Path(volume.path), tar)
        finally:
            self._being_filled.remove(volume.path)
