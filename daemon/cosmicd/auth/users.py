"""Adding and changing users, and managing their API keys."""

import asyncio
import hashlib
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from pydantic import BaseModel, Field

from cosmic.protocol.errors import Conflict, Invalid, NotFound, Unauthorized
from cosmicd.model.accounts import LOCAL, Key, Quota, User
from cosmicd.model.node import Feature
from cosmicd.model.timestamps import timestamp
from cosmicd.scheduler.policy import Policy
from cosmicd.settings import QuotaSettings
from cosmicd.store.store import Store

USER_NAME = "[a-z][a-z0-9_.-]{0,31}"


@dataclass(frozen=True)
class PublicEndpoint:
    """Where the daemon listens for remote users."""

    url: str
    fingerprint: str | None


class UserChange(BaseModel):
    admin: bool | None = None
    quota: QuotaSettings = QuotaSettings()
    unset: list[str] = Field([], description="Limits that go back to daemon.toml's.")


class KeyView(BaseModel):
    id: str
    created_at: str


class UserView(BaseModel):
    name: str
    admin: bool
    quota: Quota = Field(description="With daemon.toml's defaults; null for no limit.")
    keys: list[KeyView]


class Invitation(BaseModel):
    """What a user needs to log in: the daemon's URL and a new key."""

    name: str
    key_id: str
    url: str
    key: str = Field(description="It ends with the fingerprint, so it alone pins the daemon.")
    fingerprint: str | None


def _key_id(user: str, request_key: str | None) -> str:
    """Return an id for a new key. A retry with the same request key gets the same id."""
    return hashlib.sha256(f"{user} {request_key or uuid.uuid4()}".encode()).hexdigest()[:8]


class Users:
    def __init__(self, store: Store, policy: Policy) -> None:
        self.endpoint: PublicEndpoint | None = None
        self._store = store
        self._accounts = store.accounts
        self._policy = policy
        self._revocations: dict[asyncio.Event, tuple[str | None, ...]] = {}

    def key(self, key: str) -> Key:
        """Return the stored record of a key, or raise Unauthorized."""
        if stored_key := self._accounts.find_key(key.partition(".")[0]):
            return stored_key
        raise Unauthorized(
            "The key is missing, wrong or revoked, or its login line has been used: each works "
            "once. Ask an admin for a new login line."
        )

    @contextmanager
    def watching(self, *ids: str | None) -> Iterator[asyncio.Event]:
        """Yield an event that is set if one of these keys or sessions ends during the block."""
        revoked = asyncio.Event()
        self._revocations[revoked] = ids
        try:
            yield revoked
        finally:
            del self._revocations[revoked]

    def _cut_off(self, ended: str) -> None:
        """Signal the open requests that use the key or session with the id `ended`."""
        for revoked, ids in self._revocations.items():
            if ended in ids:
                revoked.set()

    def end_session(self, session_id: str) -> None:
        """Sign a session out, and cut off its open requests."""
        self._accounts.remove_session(session_id)
        # The sign-out request belongs to this session too, so it gets time to send its reply.
        asyncio.get_running_loop().call_later(0.5, self._cut_off, session_id)

    def view(self, user: User) -> UserView:
        keys = self._accounts.keys_of(user.name)
        return UserView(
            name=user.name,
            admin=user.admin,
            quota=self._policy.quota_of(user.name),
            keys=[KeyView(id=key.id, created_at=timestamp(key.created_at)) for key in keys],
        )

    def all(self) -> list[UserView]:
        return [self.view(user) for _, user in sorted(self._accounts.users.items())]

    def _find(self, name: str) -> User:
        if name not in self._accounts.users:
            raise NotFound(f"No user is named {name[:80]!r}. `cosmicac users` lists them.")
        return self._accounts.users[name]

    def require_endpoint(self) -> PublicEndpoint:
        """Return where users log in, or raise an error that says why this daemon has none."""
        self._policy.require(Feature.USERS)
        if self.endpoint is None:
            raise Conflict(
                "The daemon takes no remote users. Start it with `cosmicac daemon install --listen "
                "HOST:PORT`, or `daemon serve` with the same flag."
            )
        return self.endpoint

    def add(self, name: str, change: UserChange, request_key: str | None) -> Invitation:
        self._policy.require(Feature.USERS)
        if name == LOCAL or not re.fullmatch(USER_NAME, name):
            raise Invalid(
                f"{name[:80]!r} cannot be a user's name. Use up to 32 lower-case letters, digits, "
                f"dots, - and _, starting with a letter, and not {LOCAL!r}."
            )
        is_repeat = _key_id(name, request_key) in (key.id for key in self._accounts.keys_of(name))
        if name in self._accounts.users and not is_repeat:
            raise Conflict(f"{name} exists. `cosmicac users key {name}` makes them another key.")
        self.require_endpoint()
        self._change(User(name), change)
        return self.invite(name, request_key)

    def invite(self, name: str, request_key: str | None) -> Invitation:
        """Make a new key for a user.

        A key cannot be read back, so a repeated request replaces the key whose reply was lost.
        """
        endpoint, key_id = self.require_endpoint(), _key_id(name, request_key)
        key = self._accounts.add_key(self._find(name).name, key_id)
        key = f"{key}.{endpoint.fingerprint}" if endpoint.fingerprint else key
        return Invitation(
            name=name, key_id=key_id, url=endpoint.url, key=key, fingerprint=endpoint.fingerprint
        )

    def exchange(self, old_key: str, new_key: str) -> None:
        """Replace a key with one that the client generated.

        A login line stays in a shell's history, so its key must stop working once it is used.
        """
        key = self.key(old_key)
        if self._accounts.find_key(new_key):
            raise Invalid("That key is in use. Make the new one from random bytes.")
        self._accounts.replace_key(key.id, new_key)

    def change(self, name: str, change: UserChange) -> UserView:
        return self.view(self._change(self._find(name), change))

    def _change(self, user: User, change: UserChange) -> User:
        quota = change.quota.applied_to(QuotaSettings.without(user.quota, change.unset))
        user = replace(
            user, admin=user.admin if change.admin is None else change.admin, quota=quota
        )
        self._accounts.save_user(user)
        return user

    def revoke(self, name: str, key_id: str | None) -> None:
        """Revoke one of a user's keys, or all of them, and end the requests that use them."""
        keys = [key.id for key in self._accounts.keys_of(self._find(name).name)]
        if key_id is not None and key_id not in keys:
            raise NotFound(f"{name} has no key {key_id[:80]!r}. `cosmicac users` lists the keys.")
        for revoked_id in keys if key_id is None else [key_id]:
            self._accounts.remove_key(revoked_id)
            self._cut_off(revoked_id)

    def removable(self, name: str) -> User:
        """Return the user, or raise Conflict if they still have jobs or volumes."""
        if jobs := self._store.owned_by(self._find(name).name, 1):
            raise Conflict(
                f"{name} still has jobs, such as {jobs[0].name}@{name}. Delete them first, or shut "
                f"{name} out with `cosmicac users revoke {name}`."
            )
        if volume := next(
            (volume_name for owner, volume_name in self._accounts.volumes if owner == name), None
        ):
            raise Conflict(
                f"{name} still has volumes. Delete them first: `cosmicac volumes delete "
                f"{volume}@{name}`."
            )
        return self._find(name)
