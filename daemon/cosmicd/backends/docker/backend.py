"""The Docker back end's parts, put together."""

from collections.abc import Callable, Mapping
from pathlib import Path

from cosmicd.backends.docker.access.entering import DockerAccess
from cosmicd.backends.docker.access.ports import Ports
from cosmicd.backends.docker.containers.lifecycle import DockerContainers
from cosmicd.backends.docker.containers.networks import Networks
from cosmicd.backends.docker.containers.parking import Parking
from cosmicd.backends.docker.containers.request import Requests
from cosmicd.backends.docker.containers.starter import Starter
from cosmicd.backends.docker.engine.connection import Engine
from cosmicd.backends.docker.engine.helper import Helper
from cosmicd.backends.docker.gpu.claims import Claims
from cosmicd.backends.docker.images.builds import Builds
from cosmicd.backends.docker.images.catalog import Images
from cosmicd.backends.docker.images.dockerfiles import Dockerfiles
from cosmicd.backends.docker.images.pulled import Pulled
from cosmicd.backends.docker.rootfs.compaction import Compaction
from cosmicd.backends.docker.rootfs.disks import Disks
from cosmicd.backends.docker.rootfs.environments import DockerEnvironments
from cosmicd.backends.docker.rootfs.exports import DockerExports
from cosmicd.backends.docker.rootfs.pins import Pins
from cosmicd.backends.docker.rootfs.snapshots import Snapshots
from cosmicd.backends.docker.storage.archives import Archives
from cosmicd.backends.docker.storage.folder_tars import FolderTars
from cosmicd.backends.docker.storage.freezer import DockerFreezer
from cosmicd.backends.docker.storage.job_files import DockerStorage
from cosmicd.backends.docker.storage.space import Space
from cosmicd.backends.docker.upkeep import Upkeep
from cosmicd.backends.host.layout import Layout
from cosmicd.backends.host.nvidia import Driver
from cosmicd.backends.host.volumes import FolderVolumes
from cosmicd.backends.interface import Backend
from cosmicd.backends.interface.launch import Allocation, Command, Environment, Launch
from cosmicd.backends.rootfs.templates import Template
from cosmicd.model.node import ONLY_ON_SLURM, Feature
from cosmicd.model.observation import Target
from cosmicd.model.spec import Mount
from cosmicd.settings import Settings

LACKS = {
    Feature.IMAGE_FILES: "Docker takes no image file. Use a name, like ubuntu:24.04.",
    **ONLY_ON_SLURM,
}


def docker_backend(
    engine: Engine,
    state: Path,
    settings: Settings,
    templates: Mapping[str, Template],
    mounts: tuple[Mount, ...],
    granted: Callable[[], set[tuple[str, str]]],
) -> Backend:
    """Assemble the Docker back end.

    Every job gets `mounts`. `granted` returns a (job id, GPU UUID) pair for each GPU of a live job.
    """
    layout, helper, networks = Layout(state), Helper(engine), Networks(engine)
    driver = Driver(settings.docker.ignore_gpu_processes, state / "gpus.json")
    claims = Claims(engine, granted)
    pulled = Pulled(state / "pulled.json")
    builds = Builds(engine, networks, helper, layout, settings.env, mounts)
    dockerfiles = Dockerfiles(engine, networks, layout)
    images = Images(engine, templates, builds, dockerfiles, pulled, driver, state / "templates")
    space = Space(engine, layout, helper, pulled, settings.min_free_disk)
    parking = Parking(engine, layout, driver)
    disks = Disks(engine, layout, space, parking)
    requests = Requests(engine, layout, parking, driver, settings.docker)
    snapshots = Snapshots(engine, layout, disks, images, space, parking)
    environments = DockerEnvironments(images, disks, snapshots, requests, space)
    compaction = Compaction(engine, layout, parking, disks, space)
    upkeep = Upkeep(
        engine, layout, parking, disks, Pins(engine, layout, parking, disks), compaction
    )
    starter = Starter(
        engine, layout, networks, claims, requests, parking, disks, environments.stack_for
    )
    trial = Launch(
        target=Target("doctor", 1),
        name="doctor",
        workspace_id="doctor",
        stays_up=False,
        mounts=mounts,
        environment=Environment(settings.default_image),
        command=Command(("nvidia-smi", "-L"), settings.env),
        allocation=Allocation(max_processes=settings.max_processes),
    )
    archives = Archives(engine, layout, disks, helper)
    tars = FolderTars(engine, layout, helper)
    freezer = DockerFreezer(engine, layout, helper)
    storage = DockerStorage(engine, layout, space, helper, archives, tars, networks, freezer)
    return Backend(
        name="docker",
        containers=DockerContainers(
            engine,
            layout,
            starter,
            claims,
            driver,
            networks,
            disks,
            snapshots,
            space,
            helper,
            trial,
            upkeep,
        ),
        access=DockerAccess(engine, layout, Ports(layout, helper), driver),
        storage=storage,
        volumes=FolderVolumes(storage, settings.min_free_disk),
        freezer=freezer,
        environments=environments,
        lacks=LACKS,
        places_jobs=False,
        exports=DockerExports(engine, layout, disks, snapshots, images, space),
    )
