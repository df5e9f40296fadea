"""A launch, as the request that creates its container."""

import hashlib
import os
from collections.abc import Iterable
from typing import Any

from cosmicd.backends.docker import inside
from cosmicd.backends.docker.engine import ATTEMPT_LABEL, GPUS_LABEL, Engine, bind
from cosmicd.backends.docker.networks import network_for
from cosmicd.backends.interface import (
    CONTROL_DIR,
    WORKSPACE,
    Launch,
)
from cosmicd.backends.layout import Layout

# The container toolkit grants devices by these too, and an image can set any variable. A name
# with no value makes Docker unset it.
NO_OTHER_GPUS = [
    "DOCKER_RESOURCE_GPU",
    "NVIDIA_MIG_CONFIG_DEVICES",
    "NVIDIA_MIG_MONITOR_DEVICES",
    "NVIDIA_IMEX_CHANNELS",
]


def host_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def data_mounts(layout: Layout, launch: Launch) -> list[dict[str, Any]]:
    return [bind(each.source, each.target, each.read_only) for each in layout.data_mounts(launch)]


def image_volumes(engine: Engine, launch: Launch, paths: Iterable[str]) -> list[dict[str, Any]]:
    """A saved disk leaves out an image's VOLUME folders, so each gets a volume that stays."""
    job_id = launch.target.job_id
    shard = f"-{launch.target.shard}" if launch.target.shard else ""
    taken = {WORKSPACE, *(mount.target for mount in launch.mounts)}
    return [
        {
            "Type": "volume",
            "Source": f"cosmicac-{job_id}-{hashlib.sha256(path.encode()).hexdigest()[:8]}{shard}",
            "Target": path,
            "VolumeOptions": {"Labels": engine.labels(job_id)},
        }
        for path in paths
        if launch.stays_up and path.rstrip("/") not in taken
    ]


def container_request(
    engine: Engine,
    layout: Layout,
    launch: Launch,
    image: str,
    volumes: Iterable[str] = (),
    device_nodes: Iterable[str] = (),
) -> dict[str, Any]:
    target, gpus = launch.target, ",".join(launch.gpus)
    control = layout.control(target)
    gpu_request = {"Driver": "nvidia", "DeviceIDs": list(launch.gpus), "Capabilities": [["gpu"]]}
    network = network_for(engine, launch)
    # torchrun finds out which shard holds the rendezvous by comparing host names.
    hostname = launch.peers[target.shard] if launch.peers else launch.name
    return {
        "Image": image,
        "Hostname": hostname,
        "NetworkingConfig": {"EndpointsConfig": {network: {"Aliases": [hostname]}}}
        if launch.peers
        else {},
        "WorkingDir": WORKSPACE,
        "Entrypoint": ["/bin/sh", f"{CONTROL_DIR}/launcher.sh"],
        "Cmd": [launch.mode, *launch.command],
        # Where nvidia is the default runtime, an image's own "all" would expose every GPU.
        "Env": [f"NVIDIA_VISIBLE_DEVICES={gpus or 'void'}", *NO_OTHER_GPUS],
        "Labels": {
            **engine.labels(target.job_id),
            ATTEMPT_LABEL: str(target.attempt),
            GPUS_LABEL: gpus,
        },
        "Healthcheck": {"Test": ["NONE"]},
        "StopSignal": "SIGTERM",
        "StopTimeout": round(launch.grace_s),
        "HostConfig": {
            "Init": True,
            "NetworkMode": network,
            "PidsLimit": launch.max_processes,
            "LogConfig": {"Type": "none"},
            "Mounts": [
                bind(control, CONTROL_DIR, read_only=True),
                bind(control / "log", f"{CONTROL_DIR}/log"),
                bind(control / "record", f"{CONTROL_DIR}/record"),
                *inside.mounts(layout.root),
                *data_mounts(layout, launch),
                *image_volumes(engine, launch, volumes),
            ],
            "DeviceRequests": [gpu_request] if gpus else [],
            "Devices": [
                {"PathOnHost": node, "PathInContainer": node, "CgroupPermissions": "rw"}
                for node in device_nodes
            ],
            "NanoCpus": round(launch.cpus * 1e9),
            "Memory": launch.memory,
            "MemorySwap": launch.memory,
            # DataLoader workers pass batches through /dev/shm, which is 64 MB unless set.
            "ShmSize": launch.memory or host_memory() // 2,
        },
    }
