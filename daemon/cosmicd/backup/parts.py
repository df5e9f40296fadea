"""The parts of the daemon that a backup reads and a restore fills."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from cosmic.protocol.errors import CosmicError
from cosmicd import aio
from cosmicd.backends.interface import Backend
from cosmicd.backends.interface.launch import Environment, Launch
from cosmicd.controller.launches import Launches
from cosmicd.logs.job_logs import Logs
from cosmicd.model.job import new_id
from cosmicd.model.observation import Target
from cosmicd.operations.importing import Importing
from cosmicd.operations.unclaimed_uploads import remove_upload
from cosmicd.operations.volumes import Volumes
from cosmicd.scheduler.policy import Policy
from cosmicd.services.services import Services
from cosmicd.settings import Settings
from cosmicd.store.store import Store
from cosmicd.transfer.uploads import Uploads


@dataclass(frozen=True)
class Parts:
    state: Path
    settings: Settings
    store: Store
    backend: Backend
    policy: Policy
    launches: Launches
    logs: Logs
    uploads: Uploads
    volumes: Volumes
    importing: Importing
    services: Services

    @asynccontextmanager
    async def provisional(self, owner: str, job_id: str) -> AsyncIterator[None]:
        """Remove all that is kept under a job's id as the block ends, unless the job is stored.

        It is recorded as an unclaimed upload meanwhile, so that it is removed even after a crash.
        """
        self.store.workspaces.add(job_id, owner)
        self.uploads.receiving.append(job_id)
        try:
            await self.store.synced()
            yield
        finally:
            self.uploads.receiving.remove(job_id)
            if not self.store.get(job_id):
                self.store.file_lists.set_filled(job_id)
                with suppress(CosmicError):
                    await aio.run_shielded(remove_upload(self.store, self.backend, job_id))

    @asynccontextmanager
    async def scratch_launch(self, owner: str, environment: Environment) -> AsyncIterator[Launch]:
        """Yield a launch of no job, by which an environment can be read or stored."""
        async with self.provisional(owner, scratch_id := new_id()):
            yield Launch(
                target=Target(scratch_id, 0),
                name=environment.image,
                workspace_id=scratch_id,
                stays_up=False,
                owner=owner,
                environment=environment,
            )
