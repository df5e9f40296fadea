"""Users, secrets, usage and disk."""

import asyncio
import time
from datetime import date, datetime
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field

from cosmic.protocol.errors import Conflict
from cosmicd.api.access import Caller, RequestKey, TheDaemon
from cosmicd.api.middleware import credentials
from cosmicd.api.middleware.route_rules import Callers, open_to
from cosmicd.auth import secrets
from cosmicd.auth.users import Invitation, PublicEndpoint, UserChange, UserView
from cosmicd.backends.interface.storage import Reclaimable
from cosmicd.operations import disk
from cosmicd.telemetry import usage

router = APIRouter(tags=["team"])


class Removal(BaseModel):
    """What would be deleted along with a user."""

    keys: int
    secrets: int
    templates: list[str]


@router.get("/me")
@open_to(Callers.USERS)
async def show_caller(daemon: TheDaemon, caller: Caller) -> UserView:
    return daemon.users.view(caller)


class NewKey(BaseModel):
    key: str = Field(pattern=r"^cosmic_[A-Za-z0-9_-]{32}$", description="24 random bytes.")


@router.put("/me/key", status_code=204)
@open_to(Callers.USERS)
async def exchange_key(new: NewKey, request: Request, daemon: TheDaemon) -> None:
    """Replace the key that this request is authenticated by with one that the caller generated."""
    daemon.users.exchange(credentials.bearer(request), new.key)


@router.get("/endpoint")
@open_to(Callers.ADMINS)
async def show_endpoint(daemon: TheDaemon) -> PublicEndpoint:
    """Return where remote users log in. If the daemon takes none, the error says why."""
    return daemon.users.require_endpoint()


@router.get("/users")
@open_to(Callers.ADMINS)
async def list_users(daemon: TheDaemon) -> list[UserView]:
    return daemon.users.all()


@router.post("/users/{name}", status_code=201)
@open_to(Callers.ADMINS, stores_reply=False)
async def add_user(
    name: str, change: UserChange, daemon: TheDaemon, request_key: RequestKey
) -> Invitation:
    return daemon.users.add(name, change, request_key)


@router.patch("/users/{name}")
@open_to(Callers.ADMINS)
async def change_user(name: str, change: UserChange, daemon: TheDaemon) -> UserView:
    daemon.reconciler.wake()
    return daemon.users.change(name, change)


@router.get("/users/{name}/removal")
@open_to(Callers.ADMINS)
async def preview_removal(name: str, daemon: TheDaemon) -> Removal:
    """Return what would be deleted with the user, besides their cache.

    This is refused if the removal itself would be.
    """
    user = daemon.users.removable(name)
    images = await daemon.backend.environments.images(name)
    return Removal(
        keys=len(daemon.users.view(user).keys),
        secrets=len(daemon.store.accounts.secrets_of(name)),
        templates=[image.name for image in images if image.kind == "saved"],
    )


@router.delete("/users/{name}", status_code=204)
@open_to(Callers.ADMINS)
async def remove_user(name: str, daemon: TheDaemon, caller: Caller) -> None:
    if name == caller.name:
        raise Conflict(
            "You cannot remove yourself. Ask another admin, or on the daemon's machine run "
            f"`cosmicac users remove {name}`."
        )
    daemon.users.revoke(daemon.users.removable(name).name, None)
    # The templates and cache go first, so that a failure leaves nothing to a later user of that
    # name.
    await daemon.templates.delete_all(name)
    await daemon.backend.storage.reclaim(Reclaimable("models", name, 0))
    daemon.receivers.remove_all(name)
    daemon.store.accounts.remove_user(name)


@router.post("/users/{name}/keys", status_code=201)
@open_to(Callers.ADMINS, stores_reply=False)
async def add_key(name: str, daemon: TheDaemon, request_key: RequestKey) -> Invitation:
    return daemon.users.invite(name, request_key)


@router.delete("/users/{name}/keys", status_code=204)
@open_to(Callers.ADMINS)
async def revoke_keys(name: str, daemon: TheDaemon, key_id: str | None = None) -> None:
    """Revoke the user's key `key_id`, or all their keys if none is named."""
    daemon.users.revoke(name, key_id)


@router.get("/secrets")
@open_to(Callers.USERS)
async def list_secrets(daemon: TheDaemon, caller: Caller) -> list[secrets.SecretView]:
    return secrets.list_secrets(daemon.store.accounts, caller.name)


@router.put("/secrets/{name}", status_code=204)
@open_to(Callers.USERS)
async def set_secret(
    name: str,
    request: Request,
    daemon: TheDaemon,
    caller: Caller,
    username: Annotated[str | None, Query(max_length=256)] = None,
) -> None:
    """Store the body as a secret. With `username`, it is the password for the registry `name`."""
    secrets.set_secret(daemon.store.accounts, caller.name, name, await request.body(), username)


@router.delete("/secrets/{name}", status_code=204)
@open_to(Callers.USERS)
async def delete_secret(name: str, daemon: TheDaemon, caller: Caller) -> None:
    secrets.delete_secret(daemon.store.accounts, caller.name, name)


@router.get("/usage")
@open_to(Callers.USERS)
async def show_usage(
    daemon: TheDaemon,
    caller: Caller,
    since: datetime | None = None,
    until: datetime | None = None,
    by: Annotated[list[usage.Grouping], Query()] = ["user"],  # noqa: B006
) -> list[usage.UsageRow]:
    """Return the caller's usage, or everyone's for an admin."""
    start, end = since.timestamp() if since else 0, until.timestamp() if until else time.time()
    runs = daemon.store.usage.runs(None if caller.admin else caller.name, start, end)
    return await asyncio.to_thread(usage.summarise, runs, start, end, by, daemon.settings.prices)


@router.get("/usage/period")
@open_to(Callers.USERS)
async def show_period(
    daemon: TheDaemon,
    caller: Caller,
    days: Annotated[int, Query(ge=1, le=366)] = 30,
    zone: Annotated[str, Query(max_length=100, description="Like Europe/Berlin.")] = "UTC",
    first: date | None = None,
    last: date | None = None,
) -> usage.Period:
    """Return the totals of `cosmicac usage --since DAYSd`, and their split by day in `zone`.

    With `first`, the period is the whole days from that one to `last`, or to now.
    """
    until, local = time.time(), usage.zone_named(zone)
    since = datetime.fromtimestamp(until - days * 86400, local)
    if first:
        since, until = usage.whole_days(first, last, local)
    runs = daemon.store.usage.runs(None if caller.admin else caller.name, since.timestamp(), until)
    return await asyncio.to_thread(usage.period, runs, since, until, daemon.settings.prices)


@router.get("/disk")
@open_to(Callers.USERS)
async def show_disk(daemon: TheDaemon, caller: Caller) -> disk.DiskView:
    return await disk.disk_view(
        daemon.store,
        daemon.backend,
        daemon.uploads,
        daemon.volumes,
        caller,
        daemon.settings.min_free_disk,
    )


@router.get("/disk/spare")
@open_to(Callers.USERS)
async def list_spare(daemon: TheDaemon, caller: Caller, models: bool = False) -> list[Reclaimable]:
    """List what can be pruned. With `models`, include the downloads in idle users' ~/.cache."""
    return await disk.reclaimable(daemon.store, daemon.backend, daemon.uploads, caller, models)


@router.post("/disk/prune")
@open_to(Callers.USERS)
async def prune_disk(
    previewed: list[Reclaimable], daemon: TheDaemon, caller: Caller
) -> list[Reclaimable]:
    """Remove the given entries of /disk/spare, and return those that were removed."""
    return await disk.prune(daemon.store, daemon.backend, daemon.uploads, caller, previewed)


@router.get("/metrics", response_class=Response)
@open_to(Callers.ADMINS)
async def prometheus_metrics(daemon: TheDaemon) -> Response:
    from cosmicd.services.prometheus import service_metrics
    from cosmicd.telemetry.prometheus import exposition

    node = await daemon.inventory.to_show()
    text = exposition(daemon.store, node, service_metrics(daemon.services.by_name.values()))
    return Response(text, media_type="text/plain; version=0.0.4")
