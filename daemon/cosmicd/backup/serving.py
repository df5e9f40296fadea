"""Carrying out `backup` or `restore` for a client, which reaches the backup's files for us."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from typing import Annotated

from pydantic import BaseModel, Field

from cosmic.protocol.errors import NotFound
from cosmicd import aio
from cosmicd.backup.catalog import Outcome
from cosmicd.backup.parts import Parts
from cosmicd.backup.remote import Remote
from cosmicd.backup.repository import Repository
from cosmicd.backup.restoring.machine import Restore
from cosmicd.backup.saving.machine import Backup
from cosmicd.backup.verifying import verify
from cosmicd.model.config.fields import Text
from cosmicd.streams.link import Link, parse
from cosmicd.streams.ports import relay_socket

_restoring = aio.Locks()


class Request(BaseModel):
    jobs: list[Text] = []
    passphrase: Annotated[str, Field(min_length=1, max_length=4096)] | None = None
    verify: bool = False
    keep: Annotated[int, Field(ge=1, le=10_000)] = 3
    secrets: bool = True
    skip_damaged: bool = False


async def serve_backup(link: Link, parts: Parts, caller: str, opening: bytes) -> None:
    request = parse(opening, Request)

    async def back_up(repository: Repository) -> list[Outcome]:
        backup = Backup(parts, repository, caller)
        outcomes = await backup.run(request.jobs, request.passphrase, request.keep)
        if request.verify:
            checked = await asyncio.to_thread(verify, repository, marks_damage=True)
            outcomes += (outcome for outcome in checked if outcome.error)
        return outcomes

    await _serve(link, back_up)


async def serve_restore(link: Link, parts: Parts, caller: str, opening: bytes) -> None:
    request = parse(opening, Request)

    async def restore(repository: Repository) -> list[Outcome]:
        if not request.verify:
            async with _restoring[caller]:
                restoring = Restore(parts, repository, caller, request.skip_damaged)
                return await restoring.run(request.jobs, request.passphrase, request.secrets)
        if not repository.latest:
            raise NotFound("There is no backup there that can be checked without restoring it.")
        return await asyncio.to_thread(verify, repository, marks_damage=False)

    await _serve(link, restore)


async def _serve(link: Link, work: Callable[[Repository], Awaitable[list[Outcome]]]) -> None:
    outer, inner = socket.socketpair()

    async def work_and_hang_up() -> None:
        try:
            outcomes = await work(await asyncio.to_thread(Repository, remote := Remote(inner)))
            await asyncio.to_thread(remote.finish, [outcome.model_dump() for outcome in outcomes])
        finally:
            # This also wakes any thread that still waits for the client.
            inner.shutdown(socket.SHUT_RDWR)

    with outer, inner:
        async with aio.running(work_and_hang_up()) as (working,):
            await relay_socket(link, outer, half_close=False)
            await working
