"""Which partition, GPU type and image file a launch is submitted with."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from cosmic.protocol.states import Reason
from cosmic.rules.units import format_duration
from cosmicd.backends.interface.launch import Launch, LaunchFailed
from cosmicd.backends.slurm import commands, inventory, site
from cosmicd.backends.slurm.rootfs.images import Images
from cosmicd.backends.slurm.script import Choice
from cosmicd.model.config.backend_options import SlurmOptions, SubmitOptions

_SHARDS_CANNOT_HIDE = (
    "Shards use their nodes' network, where other users could reach the server without its token. "
    "Use one shard, or use --public and give the server a key of its own."
)


class Chooser:
    """Works out what to ask Slurm for, and refuses launches that could never run."""

    def __init__(
        self,
        hosts: inventory.Hosts,
        options: SlurmOptions,
        pools: Mapping[str, SubmitOptions],
        images: Images,
    ) -> None:
        self._hosts = hosts
        self._options = options
        self._pools = pools
        self._images = images

    async def choose(self, launch: Launch) -> Choice:
        if launch.private_port and launch.peers:
            raise LaunchFailed(Reason.START_FAILED, _SHARDS_CANNOT_HIDE)
        hosts, pool = await self._hosts.now(), launch.pool
        as_partition = pool if any(host.partition == pool for host in hosts) else None
        own = launch.scheduling.slurm_options
        placing: dict[str, Any] = {name: own.get(name) for name in ("partition", "nodelist")}
        options = self._options.under(
            self._pools.get(pool or "", SubmitOptions(partition=as_partition))
        )
        options = site.with_exported(options.under(SubmitOptions(**placing)))
        nodes = await site.node_choice(options.nodelist, len(launch.peers) or 1)
        # The nodes of a hidden partition are not among the hosts.
        hosts = [host for host in hosts if host.name in (nodes.allowed or ())] or hosts
        gres_type = shard_gres = ""
        if launch.allocation.gpu_memory:
            partition, gres_type, shard_gres = self._share(launch, hosts, options.partition)
            options = options.model_copy(update={"partition": partition})
        elif launch.allocation.gpu_count:
            wanted, count = launch.allocation.gpu_filter, launch.allocation.gpu_count
            sizes = self._options.gpu_memory
            if not (chosen := inventory.choose(hosts, wanted, count, options.partition, sizes)):
                raise _no_node_has(f"{count} x {wanted.in_words('a whole GPU')}", options.partition)
            options, gres_type = options.model_copy(update={"partition": chosen[0]}), chosen[1]
        # A hidden partition, or one that `options` names, is left for Slurm to judge.
        within = [] if options.options else inventory.of_partition(hosts, options.partition)
        longest_s = max((host.time_limit_s for host in within), default=math.inf)
        if within:
            _check_allowed(
                launch, within[0].partition, len({host.name for host in within}), longest_s
            )
        return Choice(
            options,
            gres_type,
            self._images.file_for(launch.environment.image),
            longest_s,
            site.named_options(options, nodes),
            commands.exported_defaults(),
            shard_gres,
        )

    def _share(
        self, launch: Launch, hosts: Sequence[inventory.Host], partition: str | None
    ) -> tuple[str, str, str]:
        """Return the partition, the card type and the GRES to ask for, for a GPU share."""
        allocation = launch.allocation
        fitting = [
            (not host.is_default, parts / offer.parts, host.partition, kind, parts, min(host.gres))
            for host, kind, offer in inventory.share_offers(hosts, self._options.gpu_memory)
            if partition is None or host.partition in partition.split(",")
            if allocation.gpu_filter.matches(offer.gpu)
            if (parts := offer.parts_for(allocation.gpu_memory))
        ]
        if not fitting:
            raise _no_node_has("such a share of a GPU", partition)
        _, _, best_partition, kind, parts, only_card = min(fitting)
        gres = ":".join(filter(None, ["shard", kind, str(parts)]))
        return partition or best_partition, kind or only_card, gres


def _no_node_has(gpus: str, partition: str | None) -> LaunchFailed:
    """Return the error for GPUs that a partition lacks, or that all lack if none is named."""
    if partition:
        message = f"No node of the partition {partition} has {gpus}. Pick another with -P."
    else:
        message = f"No node has {gpus}. Ask for other GPUs, or check daemon.toml's nodelist."
    return LaunchFailed(Reason.START_FAILED, message)


def _check_allowed(launch: Launch, partition: str, nodes: int, longest_s: float) -> None:
    """Refuse a launch that Slurm would accept, but then keep waiting for ever."""
    if len(launch.peers) > nodes:
        message = f"Each shard takes a node, and the partition {partition} has {nodes}. Use fewer."
        raise LaunchFailed(Reason.START_FAILED, message)
    if (launch.scheduling.time_limit_s or 0) > longest_s:
        message = f"The partition {partition} allows a time_limit of {format_duration(longest_s)}."
        raise LaunchFailed(Reason.START_FAILED, f"{message} Ask for less, or pick another with -P.")
