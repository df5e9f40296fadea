"""What `cosmicac doctor` looks at on Slurm."""

import shlex
from collections.abc import Mapping
from pathlib import Path

from cosmic.protocol.errors import CosmicError
from cosmicd.backends.host.free_space import disk_check
from cosmicd.backends.interface.containers import Check
from cosmicd.backends.slurm import commands, inventory
from cosmicd.backends.slurm.rootfs.images import with_setup
from cosmicd.backends.slurm.site import named_options, node_choice, with_exported
from cosmicd.model import gpu_types
from cosmicd.model.config.backend_options import SlurmOptions, SubmitOptions

_LOAD = 'Under [slurm] in daemon.toml, add a line such as setup = ["module load apptainer"].'
_CAN_FAKE_ROOT = "unshare --user --map-root-user true && test -w /dev/fuse"


async def run_checks(
    site: SlurmOptions, pools: Mapping[str, SubmitOptions], data: Path, last_disk: str | None
) -> list[Check]:
    """Check Slurm, Apptainer and the disk.

    `last_disk` is the kind of disk that the latest interactive job got on its node.
    """
    tables = {"[slurm]": site} | {
        f"[pools.{name}.slurm]": site.under(pool) for name, pool in pools.items()
    }
    apptainer = await _apptainer(tables)
    installs = [await _installs(site, last_disk)] if apptainer.status == "ok" else []
    return [*await _slurm(tables), apptainer, *installs, disk_check([data])]


async def _slurm(tables: Mapping[str, SubmitOptions]) -> list[Check]:
    try:
        version = (await commands.run("sinfo", "--version")).strip()
        node = inventory.cluster(await inventory.Hosts().now(), {})
    except CosmicError as error:
        return [Check("slurm", "failed", str(error), "Check that `sinfo` works here.")]
    return [
        Check("slurm", "ok", f"{version}, with the partitions {', '.join(node.pools)}"),
        Check("gpus", "ok", gpu_types.census(node.gpus))
        if node.gpus
        else Check("gpus", "warning", "No node that you can see has a GPU as a GRES."),
        await _submitting(tables),
    ]


async def _submitting(tables: Mapping[str, SubmitOptions]) -> Check:
    for table, settings in tables.items():
        try:
            options = named_options(
                with_exported(settings), await node_choice(settings.nodelist, 1)
            )
            named = ["--nodes=1", *(f"--{name}={value}" for name, value in options.items())]
            more = shlex.split(" ".join(settings.options))
            await commands.run("sbatch", "--test-only", *named, *more, "--wrap", "true")
        except (CosmicError, ValueError) as error:
            detail = f"Slurm would refuse a job that asks for nothing more: {error}."
            return Check("submitting", "warning", detail, f"Check {table} in daemon.toml.")
    return Check("submitting", "ok", "Slurm accepts daemon.toml's account, partition and options")


async def _apptainer(tables: Mapping[str, SubmitOptions]) -> Check:
    output = ""
    for table, settings in tables.items():
        try:
            output = await commands.run(*with_setup(settings.setup, "apptainer --version"))
        except CosmicError as error:
            fix = (
                f"Check setup under {table}; `module avail` lists modules."
                if settings.setup
                else _LOAD
            )
            return Check("apptainer", "failed", f"It does not run here: {error}.", fix)
    return Check("apptainer", "ok", output.strip().rpartition("\n")[2])


async def _installs(site: SlurmOptions, last_disk: str | None) -> Check:
    """Check whether what a job installs will survive a stop and a start."""
    basis = "the last job found" if last_disk else "this login node suggests"
    if site.fakeroot and last_disk is None:
        try:
            await commands.run("sh", "-c", _CAN_FAKE_ROOT)
            last_disk = "overlay"
        except CosmicError:
            last_disk = "pip"
    if site.fakeroot and last_disk == "overlay":
        return Check("installs", "ok", f"all survive stop and start: fakeroot works, as {basis}")
    cause = (
        f"the site allows no fakeroot overlay, as {basis}" if site.fakeroot else "fakeroot is off"
    )
    detail = f"Only pip's installs and /workspace survive stop and start: {cause}."
    return Check("installs", "warning", detail, "Put system packages in the image.")
