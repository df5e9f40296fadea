"""Users, usage, secrets and keys, into a backup and out of one."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from cosmic import paths
from cosmic.protocol.errors import Invalid
from cosmic.rules.secret_variables import credentials_in
from cosmicd.auth import secrets
from cosmicd.auth.users import USER_NAME
from cosmicd.backends.host import durability
from cosmicd.backup.parts import Parts
from cosmicd.backup.records import AccountsRecord
from cosmicd.backup.sealing import Credentials, Sealed
from cosmicd.model.accounts import LOCAL
from cosmicd.model.job import Job
from cosmicd.model.node import Feature
from cosmicd.notifications.receivers import MOST_RECEIVERS

_CERTIFICATE = r"tls(-[\w.:-]+)?\.pem"


def owners_for(parts: Parts, caller: str) -> list[str]:
    """Return whose things a user's backup has. Not even an admin can read other users' files."""
    return [LOCAL, *parts.store.accounts.users] if caller == LOCAL else [caller]


def record_of(parts: Parts) -> AccountsRecord:
    users = list(parts.store.accounts.users.values())
    return AccountsRecord(users=users, usage=parts.store.usage.runs(None, 0, float("inf")))


def secrets_for(parts: Parts, caller: str, jobs: Sequence[Job]) -> Sealed:
    """Return all that a user's backup has only under a passphrase."""
    store, owners, sealed = parts.store, owners_for(parts, caller), Sealed()
    for owner in owners:
        if stored := store.accounts.secrets_of(owner):
            sealed.secrets[owner] = list(stored.values())
        sealed.receivers += store.outbox.receivers_of(owner).values()
    for job in jobs:
        build_args = credentials_in(job.spec.recipe.build_args) if job.spec.recipe else {}
        if job.spec.credentials or build_args:
            sealed.credentials[job.id] = Credentials(
                env=job.spec.credentials, build_args=build_args
            )
    sealed.endpoints = [endpoint for endpoint in store.endpoints.all() if endpoint.owner in owners]
    if caller == LOCAL:
        sealed.keys = store.accounts.stored_keys()
        sealed.certificates = {file.name: file.read_text() for file in parts.state.glob("tls*.pem")}
        if paths.settings_file().exists():
            sealed.settings = paths.settings_file().read_text(errors="surrogateescape")
    return sealed


def restore_users(parts: Parts, record: AccountsRecord, only: Collection[str] | None) -> None:
    """Add the users who are not here, or `only` some of them."""
    accounts = parts.store.accounts
    wanted = [user for user in record.users if only is None or user.name in only]
    for user in (user for user in wanted if user.name not in accounts.users):
        parts.policy.require(Feature.USERS)
        if user.name == LOCAL or not re.fullmatch(USER_NAME, user.name):
            raise Invalid(f"{user.name[:80]!r} cannot be a user's name.")
        accounts.save_user(user)


def restore_usage(parts: Parts, record: AccountsRecord, saved_at: float) -> None:
    """Add the usage that is not here. What was running is charged until the backup was made."""
    ended = (replace(run, ended_at=run.ended_at or saved_at) for run in record.usage)
    parts.store.usage.add(list(ended))


def restore_secrets(parts: Parts, sealed: Sealed, owners: dict[str, str]) -> None:
    """Add the secrets and receivers that are not here. `owners` maps the backup's users to ours."""
    store = parts.store
    for then, owner in owners.items():
        for secret in sealed.secrets.get(then, ()):
            if secret.name not in store.accounts.secrets_of(owner):
                value = secret.value.encode()
                secrets.set_secret(store.accounts, owner, secret.name, value, secret.username)
        for receiver in (receiver for receiver in sealed.receivers if receiver.owner == then):
            present = store.outbox.receivers_of(owner)
            if receiver.name not in present and len(present) < MOST_RECEIVERS:
                store.outbox.save_receiver(replace(receiver, owner=owner))


def restore_machine_keys(parts: Parts, sealed: Sealed) -> Iterator[str]:
    """Add the users' keys and the daemon's certificates and settings. Yield notes for the admin."""
    accounts = parts.store.accounts
    # A key holds its certificate's fingerprint, so none can rely on a certificate yet.
    is_unused = not accounts.stored_keys()
    for name, text in sealed.certificates.items():
        if not re.fullmatch(_CERTIFICATE, name):
            continue
        if not (file := parts.state / name).exists() or (is_unused and file.read_text() != text):
            file.touch(0o600)
            file.write_text(text)
            durability.flush(file)
            yield "Restart the daemon, so that it shows the certificate that your users know."
        elif file.read_text() != text:
            yield "This daemon keeps its own certificate, so the restored users need new keys."
    accounts.add_stored_keys([key for key in sealed.keys if key.user in accounts.users])
    settings = paths.settings_file()
    present = settings.read_text(errors="surrogateescape") if settings.exists() else None
    if sealed.settings not in (None, present):
        (copy := settings.with_name(f"{settings.name}.restored")).parent.mkdir(exist_ok=True)
        copy.touch(0o600)
        copy.write_text(str(sealed.settings), errors="surrogateescape")
        yield f"The old machine's settings are in {copy}. To use them, rename that and restart."
