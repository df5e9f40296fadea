"""The daemon's parts, put together."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from cosmic.errors import CosmicError
from cosmicd import aio
from cosmicd.backend_choice import make_backend
from cosmicd.backends.interface import Backend
from cosmicd.jobs.board import Board
from cosmicd.jobs.housekeeping import keep_house
from cosmicd.jobs.inventory import Inventory
from cosmicd.jobs.keys import JobKeys
from cosmicd.jobs.launches import Site
from cosmicd.jobs.listing import Listing
from cosmicd.jobs.logs import Logs
from cosmicd.jobs.policy import Policy
from cosmicd.jobs.reconciler import Reconciler
from cosmicd.jobs.saving import Templates
from cosmicd.jobs.service import Jobs
from cosmicd.jobs.steps import Steps
from cosmicd.jobs.views import JobView, job_view
from cosmicd.settings import Settings
from cosmicd.store.database import RESTORE
from cosmicd.store.records import Job
from cosmicd.store.store import Store
from cosmicd.streams.holding import Holding
from cosmicd.streams.shells import Shells
from cosmicd.team.failed_logins import FailedLogins
from cosmicd.team.gpu_history import GpuHistory
from cosmicd.team.idle import IdleReclaim
from cosmicd.team.sessions import Sessions
from cosmicd.team.users import Users
from cosmicd.team.webhook import Webhook


@dataclass(frozen=True)
class Daemon:
    settings: Settings
    site: Site
    store: Store
    backend: Backend
    board: Board
    reconciler: Reconciler
    jobs: Jobs
    view: Callable[[Job], JobView]
    listing: Listing
    logs: Logs
    templates: Templates
    shells: Shells
    inventory: Inventory
    users: Users
    sessions: Sessions
    failed_logins: FailedLogins
    gpu_history: GpuHistory
    idle: IdleReclaim

    async def run(self) -> None:
        retention_s = self.settings.batch_retention
        housekeeping = keep_house(self.store, self.backend, self.jobs, self.logs, retention_s)
        await aio.first(
            self.reconciler.run(), housekeeping, self.idle.run(), self.gpu_history.run()
        )


def _open_store(state: Path) -> Store:
    path = state / "store.db"
    if not (path.exists() and path.stat().st_size) and any(state.glob("jobs/*")):
        raise CosmicError(f"{path} is missing or empty, yet its folder has jobs. {RESTORE}")
    return Store(path)


def assemble(state: Path, settings: Settings) -> Daemon:
    store, board, webhook = _open_store(state), Board(), Webhook(settings.webhook)
    backend = make_backend(state, store, settings)
    policy = Policy(settings, store.accounts, backend.lacks)
    mounts = policy.site_mounts()
    site = Site(settings.env, mounts, settings.max_processes, store.accounts, JobKeys(store))
    inventory = Inventory(store, backend, settings.min_free_disk)
    logs = Logs(store, backend, settings.log_limit, state / "merged")
    steps = Steps(store, backend, board, site, logs)
    reconciler = Reconciler(store, backend, board, steps, inventory, policy)
    shells = Shells(backend, Holding(state / "holder.sock"), settings.max_shells)

    def view(job: Job) -> JobView:
        return job_view(job, board, backend.storage_path(job.id), settings.batch_retention)

    listing = Listing(board, view)
    store.on_change += [board.changed, listing.forget, reconciler.note_change]
    store.on_end = webhook.job_ended
    store.on_forget = lambda job: aio.spawn(shells.forget(job))
    return Daemon(
        view=view,
        listing=listing,
        settings=settings,
        site=site,
        store=store,
        backend=backend,
        board=board,
        reconciler=reconciler,
        jobs=Jobs(store, backend, reconciler, settings, site, inventory, policy),
        logs=logs,
        templates=Templates(backend, site),
        shells=shells,
        inventory=inventory,
        users=Users(store, policy),
        sessions=Sessions(store.accounts),
        failed_logins=FailedLogins(),
        gpu_history=GpuHistory(store, inventory),
        idle=IdleReclaim(store, backend, site, board, shells, reconciler, webhook),
    )
