"""The extra variables and control files that a job with GPUs gets."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from cosmicd.backends.docker.engine.host import Host
from cosmicd.backends.docker.gpu.grants import Method
from cosmicd.backends.interface.launch import Launch
from cosmicd.guest.scripts import script_text
from cosmicd.model import cuda
from cosmicd.model.node import Gpu

_CHECK = script_text("docker/gpu.sh").encode()
_LIBRARY_PATH = script_text("docker/library_path.sh").encode()


def shares_memory(launch: Launch) -> bool:
    """Whether NCCL should link the job's shards through /dev/shm, and not over TCP.

    CUDA cannot reach a card that its container was not granted, so NVLink is out of reach between
    shards, and NCCL must be told not to try. With several cards in a shard, that would cost more
    than it gains.
    """
    return bool(launch.peers) and len(launch.allocation.gpus) == 1


def with_gpu_variables(launch: Launch, host: Host) -> Launch:
    """Return `launch` with the variables that NCCL and CUDA need added to its command."""
    env = launch.command.env
    if shares_memory(launch):
        # NCCL passes cuMem handles over abstract sockets, which do not leave a network namespace.
        off = {"NCCL_P2P_DISABLE": "1", "NCCL_CUMEM_ENABLE": "0", "NCCL_CUMEM_HOST_ENABLE": "0"}
        env = {"NCCL_HOSTID": launch.target.job_id, **off, **env}
    if launch.allocation.gpus:
        # CDI sets this to "void", but scripts should see the same value under every grant method.
        env = {**env, "NVIDIA_VISIBLE_DEVICES": ",".join(launch.allocation.gpus)}
    if host.wsl and launch.allocation.gpus:
        env = {**env, "CUDA_VISIBLE_DEVICES": ",".join(launch.allocation.gpus)}
    return replace(launch, command=replace(launch.command, env=env))


def with_gpu_files(
    files: Mapping[str, bytes], method: Method, gpus: Sequence[Gpu]
) -> dict[str, bytes]:
    """Return the control files plus those that check the GPUs and find the driver's libraries."""
    added = {"gpu.sh": _CHECK, "env": files["env"] + _LIBRARY_PATH}
    added["cards"] = "".join(f"{gpu.uuid}\n" for gpu in gpus).encode()
    if method is Method.CDI_BY_INDEX:
        added["by-index"] = b""
    if advice := cuda.torch_advice(gpus):
        added["motd"] = "".join(f"cosmicac: {line}\n" for line in advice).encode()
    return {**files, **added}
