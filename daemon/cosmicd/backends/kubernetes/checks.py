"""What `cosmicac doctor` looks at on Kubernetes."""

import asyncio
from collections.abc import Mapping

from cosmic.protocol.errors import CosmicError
from cosmicd.backends.interface.containers import Check
from cosmicd.backends.kubernetes import inventory
from cosmicd.backends.kubernetes.api.connection import Api, Object, Refused
from cosmicd.backends.kubernetes.api.nodes import Nodes
from cosmicd.backends.kubernetes.manifests import priority_class
from cosmicd.model import gpu_types
from cosmicd.model.config.backend_options import KubernetesOptions

_NEEDED = {
    "pods": ("create", "get", "list", "watch", "patch", "delete"),
    "pods/exec": ("get", "create"),
    "pods/portforward": ("get", "create"),
    "persistentvolumeclaims": ("create", "get", "list", "delete"),
    "secrets": ("create", "delete"),
    "services": ("create", "delete"),
    "networkpolicies": ("create", "delete"),
    "nodes": ("list",),
}
_APPLY = "Have an admin apply daemon/deploy/kubernetes/cluster.yaml."
_DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"


async def run_checks(
    api: Api, nodes: Nodes, options: KubernetesOptions, pods: Mapping[str | None, Object]
) -> list[Check]:
    """Check the cluster. `pods` has a sample pod for each pool, to submit as a dry run."""
    checks = []
    try:
        version = (await api.call("GET", "/version"))["gitVersion"]
        checks.append(Check("cluster", "ok", f"Kubernetes {version}, in {api.place}"))
        checks.append(await _permissions(api))
        checks += [await _priorities(api)] if options.priority_classes else []
        checks.append(await _storage(api, options))
        checks += [await _gpus(nodes), await _runtime(nodes, options)]
        checks.append(await _admission(api, pods))
    except CosmicError as error:
        checks.append(Check("cluster", "failed", str(error), "Check it with `kubectl get pods`."))
    return checks


async def _permissions(api: Api) -> Check:
    async def lacking(verb: str, path: str) -> str | None:
        resource, _, part = path.partition("/")
        attributes = {
            "verb": verb,
            "resource": resource,
            "subresource": part,
            "group": ("networking.k8s.io" if resource == "networkpolicies" else ""),
            "namespace": api.namespace * (resource != "nodes"),
        }
        review = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
        answer = await api.call("POST", review, {"spec": {"resourceAttributes": attributes}})
        return None if answer["status"]["allowed"] else f"{verb} {path}"

    reviews = (lacking(verb, path) for path, verbs in _NEEDED.items() for verb in verbs)
    if denied := list(filter(None, await asyncio.gather(*reviews))):
        return Check("permissions", "failed", f"We may not {', '.join(denied)}.", _APPLY)
    return Check("permissions", "ok", "the role allows all that is needed")


async def _priorities(api: Api) -> Check:
    path = f"/apis/scheduling.k8s.io/v1/priorityclasses/{priority_class(5, True)}"
    if await api.call("GET", path, harmless=404):
        return Check("priorities", "ok", "cosmicac's PriorityClasses are there")
    fix = f"{_APPLY} Or do without: priority_classes = false."
    return Check("priorities", "failed", "cosmicac's PriorityClasses are missing.", fix)


async def _storage(api: Api, options: KubernetesOptions) -> Check:
    classes = (await api.call("GET", "/apis/storage.k8s.io/v1/storageclasses"))["items"]
    by_name = {
        item["metadata"]["name"]: item["metadata"].get("annotations", {}) for item in classes
    }
    default = next((name for name in by_name if by_name[name].get(_DEFAULT_CLASS) == "true"), None)
    chosen = options.storage_class or default
    if chosen not in by_name or (options.shared_storage_class or chosen) not in by_name:
        fix = f"Set storage_class to one of: {', '.join(by_name) or 'none; an admin must add one'}."
        return Check("storage", "failed", "The storage class is not set, or not there.", fix)
    shared = options.shared_storage_class or chosen
    return Check("storage", "ok", f"{chosen}; shards need ReadWriteMany from {shared}")


async def _admission(api: Api, pods: Mapping[str | None, Object]) -> Check:
    for pool, pod in pods.items():
        try:
            await api.call("POST", api.path("pods"), pod, dryRun="All")
        except Refused as refusal:
            if "quota" in str(refusal):
                return Check("pods", "warning", str(refusal), "Give jobs cpus and memory that fit.")
            table = f"[pools.{pool}.kubernetes]" if pool else "[kubernetes]"
            return Check("pods", "failed", str(refusal), f"Check {table} in daemon.toml.")
    return Check("pods", "ok", "Kubernetes would accept them")


async def _runtime(nodes: Nodes, options: KubernetesOptions) -> Check:
    try:
        chosen = options.runtime_class
        chosen = await nodes.gpu_runtime_class() if chosen is None else chosen
    except Refused:
        detail = "We may not get runtimeclasses. On k3s, jobs would run without their GPUs."
        return Check("runtime", "warning", detail, f'{_APPLY} Or set runtime_class = "nvidia".')
    which = f"the RuntimeClass {chosen}" if chosen else "their nodes' default runtime"
    return Check("runtime", "ok", f"pods with GPUs use {which}")


async def _gpus(nodes: Nodes) -> Check:
    if (node := inventory.cluster(await nodes.now(), ())).gpus or node.time_sliced:
        summaries = [gpu_types.census(node.gpus)] if node.gpus else []
        summaries += (
            [f"time-sliced: {gpu_types.census(node.time_sliced)}"] if node.time_sliced else []
        )
        return Check("gpus", "ok", "; ".join(summaries))
    fix = "Install NVIDIA's GPU Operator, or its device plugin and feature discovery."
    return Check("gpus", "warning", f"No node offers {inventory.WHOLE}.", fix)
