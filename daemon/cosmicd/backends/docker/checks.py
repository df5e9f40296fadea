"""What `cosmicac doctor` looks at on a Docker machine."""

import asyncio
from pathlib import Path
from typing import Any

from docker.errors import APIError

from cosmic.errors import Unavailable
from cosmicd.backends import nvidia
from cosmicd.backends.docker.engine import Engine, explain
from cosmicd.backends.docker.helper import Helper
from cosmicd.backends.interface import Check
from cosmicd.backends.room import disk_check

TOOLKIT_FIX = (
    "Install the NVIDIA Container Toolkit (https://docs.nvidia.com/datacenter/cloud-native/"
    "container-toolkit/latest/install-guide.html), then run `sudo systemctl restart docker`."
)
NO_TOOLKIT = "could not select device driver"


async def run_checks(engine: Engine, helper: Helper, state: Path) -> list[Check]:
    try:
        info = await engine.call(lambda api: api.info(), timeout_s=10)
    except Unavailable:
        info = None
    driver = await asyncio.to_thread(_driver)
    checks = [*_engine(engine, info), driver]
    if info and driver.status == "ok":
        checks.append(await _toolkit(engine, helper))
        if info.get("CgroupDriver") == "systemd":
            checks.append(_SYSTEMD_RISK)
    return [*checks, disk_check([state, *([Path(info["DockerRootDir"])] if info else [])])]


def _engine(engine: Engine, info: Any) -> list[Check]:
    if info:
        return [
            Check("engine", "ok", f"Docker {info['ServerVersion']} at {engine.address}"),
            Check("permissions", "ok", "you may use the engine"),
        ]
    return [Check("permissions" if engine.forbidden() else "engine", "failed", *engine.problem())]


def _driver() -> Check:
    try:
        version, count = nvidia.driver_version(), len(nvidia.inventory())
    except nvidia.NoDriver as error:
        fix = "Install NVIDIA's driver (on Ubuntu, `sudo ubuntu-drivers install`) and reboot."
        if _has_nvidia_card():
            return Check("driver", "failed", f"An NVIDIA card has no driver ({error}).", fix)
        detail = f"No NVIDIA driver ({error}), so jobs run on the CPU only."
        return Check("driver", "warning", detail, f"If this machine has a GPU: {fix}")
    return Check("driver", "ok", f"NVIDIA {version}, {count} GPUs or slices")


def _has_nvidia_card() -> bool:
    return any(
        (device / "vendor").read_text().strip() == "0x10de"
        and (device / "class").read_text().startswith("0x03")
        for device in Path("/sys/bus/pci/devices").glob("*")
    )


async def _toolkit(engine: Engine, helper: Helper) -> Check:
    # Only dockerd knows whether it found the toolkit when it started, and it says so first of all
    # when asked to start a container. This one has no program, so it never runs or uses a GPU.
    request = {"Driver": "nvidia", "Count": 1, "Capabilities": [["gpu"]]}
    probe = await engine.create(
        {
            "Image": await helper.empty_image(),
            "Entrypoint": ["/absent"],
            "Labels": engine.labels(),
            "HostConfig": {"NetworkMode": "none", "DeviceRequests": [request]},
        }
    )
    try:
        await engine.call(lambda api: api.start(probe))
    except APIError as error:
        if NO_TOOLKIT in explain(error):
            return Check("toolkit", "failed", "Docker cannot give a container a GPU.", TOOLKIT_FIX)
    finally:
        await engine.remove_container(probe)
    return Check("toolkit", "ok", "Docker accepts requests for GPUs")


_SYSTEMD_RISK = Check(
    "cgroups",
    "warning",
    "With Docker's systemd cgroup driver, `systemctl daemon-reload` can take the GPUs from a "
    "running container. Jobs name their device nodes, which prevents it if /dev/char links them.",
    "Run `sudo nvidia-ctk system create-dev-char-symlinks --create-all` at each boot.",
)
