"""The Slurm back end's parts, put together."""

from collections.abc import Mapping
from pathlib import Path

from cosmicd.backends.cluster.builds import Builds
from cosmicd.backends.cluster.environments import ClusterEnvironments, Site
from cosmicd.backends.cluster.exports import ClusterExports
from cosmicd.backends.cluster.relays import Relays
from cosmicd.backends.cluster.stacks import Stacks
from cosmicd.backends.host.freezer import LocalFreezer
from cosmicd.backends.host.layout import Layout, make_folder
from cosmicd.backends.host.volumes import FolderVolumes
from cosmicd.backends.interface import Backend
from cosmicd.backends.slurm.access.entering import SlurmAccess
from cosmicd.backends.slurm.attempts import Attempts
from cosmicd.backends.slurm.choices import Chooser
from cosmicd.backends.slurm.containers import SlurmContainers
from cosmicd.backends.slurm.gpu_probe import GpuProbe
from cosmicd.backends.slurm.inventory import Hosts
from cosmicd.backends.slurm.rootfs.builders import Builders
from cosmicd.backends.slurm.rootfs.disks import SlurmDisks
from cosmicd.backends.slurm.rootfs.images import Images
from cosmicd.backends.slurm.rootfs.squashing import Squasher
from cosmicd.backends.slurm.storage import SlurmStorage
from cosmicd.model.config.backend_options import SlurmOptions, SubmitOptions
from cosmicd.model.node import Feature

LACKS = {
    Feature.DOCKERFILES: "Slurm builds none. Use `batch`, which has a Docker login do it.",
    Feature.ENTRYPOINTS: "On Slurm it is not read. Write it before the command instead.",
    Feature.ANY_UID: "On Slurm a job runs under your account, so its files are yours. Omit it.",
    Feature.DRAINING: "Slurm hands out the GPUs. Only its admins can drain a node.",
    Feature.SAME_GPU: "Slurm gives each job its own cards. Use `jobs exec`, or --gpu-memory.",
    Feature.USERS: "Their jobs would run under your account. Each of you installs cosmicac.",
}


def slurm_backend(
    state: Path,
    installation: str,
    options: SlurmOptions,
    pools: Mapping[str, SubmitOptions],
    site: Site,
) -> Backend:
    layout = Layout(Path(options.data).expanduser() / installation if options.data else state)
    make_folder(layout.root, 0o700)
    images = Images(
        Path(options.image_cache or layout.root / "images").expanduser(), options.tmpdir
    )
    attempts, hosts = Attempts(layout), Hosts()
    chooser = Chooser(hosts, options, pools, images)
    stacks, access = Stacks(layout.root, site.min_free_disk), SlurmAccess(state, layout, attempts)
    storage, builders = (
        SlurmStorage(layout, stacks, images),
        Builders(layout, images, options, pools),
    )
    squasher, probe = Squasher(builders), GpuProbe(layout.root / "gpu-probes")
    disks = SlurmDisks(layout, attempts, stacks, images, chooser, builders, squasher, access, probe)
    environments = ClusterEnvironments(site, stacks, disks, Builds(stacks, disks), storage)
    containers = SlurmContainers(
        installation,
        options,
        pools,
        layout,
        attempts,
        hosts,
        chooser,
        state / "slurm-disk",
        stacks,
        Relays(access),
    )
    return Backend(
        name="slurm",
        containers=containers,
        access=access,
        storage=storage,
        volumes=FolderVolumes(storage, site.min_free_disk),
        environments=environments,
        lacks=LACKS,
        places_jobs=True,
        exports=ClusterExports(environments, stacks, disks),
        freezer=LocalFreezer(layout),
    )
