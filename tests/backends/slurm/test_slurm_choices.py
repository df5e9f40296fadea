"""What is asked of Slurm for a job, given what sinfo lists."""

from types import SimpleNamespace

import pytest

from cosmicd.backends.interface.launch import Allocation, Environment, Launch, LaunchFailed
from cosmicd.backends.slurm.choices import Chooser
from cosmicd.backends.slurm.inventory import host_from
from cosmicd.model.config.backend_options import SlurmOptions
from cosmicd.model.observation import Target


async def one_node_without_gpus():
    return [host_from(["node1", "main*", "8", "64000", "idle", "(null)", "", "infinite"])]


@pytest.mark.anyio
@pytest.mark.parametrize("allocation", [Allocation(gpu_count=2), Allocation(gpu_memory=1 << 30)])
@pytest.mark.parametrize(
    ("pool", "opening"), [(None, "No node has"), ("main", "No node of the partition main has")]
)
async def test_a_refusal_names_a_partition_only_if_one_was_chosen(allocation, pool, opening):
    chooser = Chooser(SimpleNamespace(now=one_node_without_gpus), SlurmOptions(), {}, None)
    launch = Launch(
        target=Target("job", 1),
        name="train",
        workspace_id="job",
        stays_up=False,
        pool=pool,
        environment=Environment("ubuntu:24.04"),
        allocation=allocation,
    )
    with pytest.raises(LaunchFailed, match=f"^{opening} "):
        await chooser.choose(launch)
