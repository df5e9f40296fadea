"""The Kubernetes back end's parts, put together."""

from collections.abc import Mapping
from pathlib import Path

from cosmicd.backends.cluster.builds import Builds
from cosmicd.backends.cluster.environments import ClusterEnvironments, Site
from cosmicd.backends.cluster.exports import ClusterExports
from cosmicd.backends.cluster.relays import Relays
from cosmicd.backends.cluster.stacks import Stacks
from cosmicd.backends.interface import Backend
from cosmicd.backends.kubernetes.access.entering import KubernetesAccess
from cosmicd.backends.kubernetes.api.connection import Api
from cosmicd.backends.kubernetes.api.nodes import Nodes
from cosmicd.backends.kubernetes.api.pods import Pods
from cosmicd.backends.kubernetes.containers import KubernetesContainers
from cosmicd.backends.kubernetes.manifests.installation import Installation
from cosmicd.backends.kubernetes.observer import Observer
from cosmicd.backends.kubernetes.outcomes import Outcomes
from cosmicd.backends.kubernetes.rootfs.builders import Builders
from cosmicd.backends.kubernetes.rootfs.captures import KubernetesDisks
from cosmicd.backends.kubernetes.rootfs.deliveries import Deliveries
from cosmicd.backends.kubernetes.rootfs.registry import Registry
from cosmicd.backends.kubernetes.storage.freezer import KubernetesFreezer
from cosmicd.backends.kubernetes.storage.helpers import Helpers
from cosmicd.backends.kubernetes.storage.job_files import KubernetesStorage
from cosmicd.backends.kubernetes.storage.staging import Staging
from cosmicd.backends.kubernetes.storage.user_volumes import ClaimVolumes
from cosmicd.backends.kubernetes.storage.volumes import Volumes
from cosmicd.model.config.backend_options import KubernetesOptions, PodOptions
from cosmicd.model.node import ONLY_ON_SLURM, Feature

LACKS = {
    Feature.LOCAL_PATHS: (
        "Pods cannot see this machine's files. Copy them into a volume, or "
        "upload them with `run`, `batch` or `jobs cp`."
    ),
    Feature.IMAGE_FILES: "Kubernetes takes no image file. Use a name, like ubuntu:24.04.",
    Feature.DOCKERFILES: "Kubernetes builds none. Use `batch`, which has a Docker login do it.",
    Feature.ENTRYPOINTS: "On Kubernetes it is not read. Write it before the command instead.",
    Feature.DRAINING: "Kubernetes hands out the GPUs. Use `kubectl cordon NODE`.",
    Feature.SAME_GPU: "Kubernetes gives each pod its own cards. Use `jobs exec`, or --gpu-memory.",
    **ONLY_ON_SLURM,
}


def kubernetes_backend(
    api: Api,
    state: Path,
    installation_id: str,
    options: KubernetesOptions,
    pools: Mapping[str, PodOptions],
    site: Site,
    python_image: str,
) -> Backend:
    installation = Installation(installation_id, api.namespace, options, pools)
    staging = Staging(state)
    pods, nodes, outcomes = Pods(api, installation.selector()), Nodes(api), Outcomes(state)
    helpers, stacks = Helpers(api, pods), Stacks(state, site.min_free_disk)
    volumes = Volumes(api, pods, installation, staging, helpers)
    user_volumes = ClaimVolumes(api, pods, installation, helpers, python_image)
    deliveries = Deliveries(api, stacks)
    observer = Observer(
        api, pods, nodes, installation, volumes, outcomes, staging, deliveries, options
    )
    access = KubernetesAccess(state, api, installation, observer)
    storage = KubernetesStorage(api, installation, volumes, outcomes, observer, staging, stacks)
    builders, registry = Builders(api, pods, installation, deliveries), Registry(options, nodes)
    disks = KubernetesDisks(
        pods, installation, outcomes, storage, stacks, builders, registry, nodes
    )
    environments = ClusterEnvironments(site, stacks, disks, Builds(stacks, disks), storage)
    containers = KubernetesContainers(
        api,
        options,
        list(pools),
        installation,
        pods,
        nodes,
        volumes,
        user_volumes,
        outcomes,
        observer,
        staging,
        builders,
        registry,
        stacks,
        Relays(access),
    )
    return Backend(
        name="kubernetes",
        containers=containers,
        access=access,
        storage=storage,
        environments=environments,
        lacks=LACKS,
        places_jobs=True,
        exports=ClusterExports(environments, stacks, disks),
        volumes=user_volumes,
        freezer=KubernetesFreezer(state, staging, storage),
    )
