"""Users' secrets. The API never returns a value: only the owner's jobs receive it."""

import re
import time

from pydantic import BaseModel, Field

from cosmic.protocol.errors import Invalid, NotFound, TooLarge, TooMany
from cosmicd.model.accounts import Secret
from cosmicd.model.config.fields import MAX_TEXT_BYTES, variable_name
from cosmicd.model.timestamps import timestamp
from cosmicd.store.accounts import Accounts

MAX_SECRETS = 200


class SecretView(BaseModel):
    name: str
    username: str | None = Field(description="Set for a registry's password.")
    updated_at: str


def list_secrets(accounts: Accounts, owner: str) -> list[SecretView]:
    return [
        SecretView(
            name=secret.name, username=secret.username, updated_at=timestamp(secret.updated_at)
        )
        for secret in accounts.secrets_of(owner).values()
    ]


def set_secret(
    accounts: Accounts, owner: str, name: str, value: bytes, username: str | None
) -> None:
    if username and not re.fullmatch(r"(?=.*[.:]|localhost$)[a-z0-9.-]{1,253}(:\d{1,5})?", name):
        raise Invalid("With a username, the name is a registry's host, like ghcr.io or docker.io.")
    try:
        if not username:
            variable_name(name)
    except ValueError as error:
        raise Invalid(f"A secret becomes a variable, and {error}") from None
    if len(value) > MAX_TEXT_BYTES:
        raise TooLarge(f"A secret is up to {MAX_TEXT_BYTES:,} bytes. Copy a larger one as a file.")
    if len({name, *accounts.secrets_of(owner)}) > MAX_SECRETS:
        raise TooMany(f"You have {MAX_SECRETS} secrets, which is the most. Delete one.")
    text = value.decode("utf-8-sig", "replace")
    if not text or "\0" in text or "\ufffd" in text:
        raise Invalid("A secret is UTF-8 text, and not empty. Encode other data with base64.")
    accounts.set_secret(owner, Secret(name, text, username or None, time.time()))


def delete_secret(accounts: Accounts, owner: str, name: str) -> None:
    if name not in accounts.secrets_of(owner):
        raise NotFound(f"You have no secret {name[:80]!r}. `cosmicac secrets` lists yours.")
    accounts.remove_secret(owner, name)
