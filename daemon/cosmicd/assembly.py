"""The daemon's parts, put together."""

from dataclasses import dataclass
from pathlib import Path

from cosmic.errors import Invalid
from cosmic.paths import settings_file
from cosmicd import aio
from cosmicd.backends.docker.backend import DockerBackend
from cosmicd.backends.docker.builds import Builds
from cosmicd.backends.docker.engine import Engine, configured_address
from cosmicd.backends.docker.images import Images
from cosmicd.backends.docker.layout import Layout
from cosmicd.backends.docker.networks import Networks
from cosmicd.backends.docker.pulled import Pulled
from cosmicd.backends.interface import Backend
from cosmicd.backends.templates import load_templates
from cosmicd.jobs.board import Board
from cosmicd.jobs.fields import suggestion
from cosmicd.jobs.housekeeping import keep_house
from cosmicd.jobs.inventory import Inventory
from cosmicd.jobs.keys import JobKeys
from cosmicd.jobs.launches import Site
from cosmicd.jobs.logs import Logs
from cosmicd.jobs.policy import Policy
from cosmicd.jobs.reconciler import Reconciler
from cosmicd.jobs.saving import Templates
from cosmicd.jobs.service import Jobs
from cosmicd.jobs.steps import Steps
from cosmicd.jobs.views import JobView, job_view
from cosmicd.settings import Settings
from cosmicd.store.records import LOCAL, Job
from cosmicd.store.store import Store
from cosmicd.streams.holding import Holding
from cosmicd.streams.shells import Shells
from cosmicd.team.idle import IdleReclaim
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
    logs: Logs
    templates: Templates
    shells: Shells
    inventory: Inventory
    users: Users
    idle: IdleReclaim

    def view(self, job: Job) -> JobView:
        storage_path = self.backend.storage_path(job.id)
        return job_view(job, self.board, storage_path, self.settings.batch_retention)

    async def run(self) -> None:
        retention_s = self.settings.batch_retention
        housekeeping = keep_house(self.store, self.backend, self.jobs, self.logs, retention_s)
        await aio.first(self.reconciler.run(), housekeeping, self.idle.run())


def assemble(state: Path, settings: Settings) -> Daemon:
    store, board, webhook = Store(state / "store.db"), Board(), Webhook(settings.webhook)
    store.on_change, store.on_end = board.changed, webhook.job_ended
    policy = Policy(settings, store.accounts)
    try:
        mounts = policy.mounts(LOCAL, settings.mounts)
    except Invalid as error:
        raise Invalid(f"{settings_file()}: {error}") from error
    site = Site(settings.env, mounts, settings.max_processes, store.accounts, JobKeys(store))
    backend = _docker(state, store, settings, site)
    inventory = Inventory(store, backend, settings.min_free_disk)
    logs = Logs(store, backend, settings.log_limit, state / "merged")
    steps = Steps(store, backend, board, site, logs)
    reconciler = Reconciler(store, backend, board, steps, inventory, policy)
    shells = Shells(backend, Holding(state / "holder.sock"))
    return Daemon(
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
        idle=IdleReclaim(store, backend, board, shells, reconciler, webhook),
    )


def _docker(state: Path, store: Store, settings: Settings, site: Site) -> Backend:
    # A daemon started again from a shell with no DOCKER_HOST must still find its containers.
    address = configured_address() or (store.setting("engine") if store.has_jobs() else None)
    engine = Engine(store.installation, address or "unix:///var/run/docker.sock")
    if engine.address != store.setting("engine"):
        store.set_setting("engine", engine.address)
    templates = load_templates({name: each.base for name, each in settings.templates.items()})
    for name in settings.templates.keys() - templates.keys():
        raise Invalid(
            f"{settings_file()}: no template is named {name!r}. "
            + suggestion(name, templates, "templates")
        )
    networks, pulled = Networks(engine), Pulled(state / "pulled.json")
    builds = Builds(engine, networks, state / "builds", site.env, site.mounts)
    images = Images(engine, templates, builds, pulled)
    return DockerBackend(engine, Layout(state), images, networks, pulled)
