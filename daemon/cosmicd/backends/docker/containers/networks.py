"""A bridge network for each user, and for each job with shards. Docker isolates bridges."""

import ipaddress
from contextlib import suppress
from typing import Any

from docker.errors import APIError

from cosmicd import aio
from cosmicd.backends.docker.engine.connection import Engine, explain
from cosmicd.backends.interface.launch import Launch
from cosmicd.model.accounts import LOCAL

# Docker's own pools last for about 30 networks.
_SPARE_SUBNETS = ipaddress.ip_network("10.213.0.0/16")
_MTU = "com.docker.network.driver.mtu"


def network_of(engine: Engine, owner: str) -> str:
    """Return the name of an owner's network."""
    return "bridge" if owner == LOCAL else f"cosmicac-{engine.installation}-{owner}"


def network_for(engine: Engine, launch: Launch) -> str:
    """Return the name of the network that a job joins: its shards' own, or else its owner's."""
    if launch.peers:
        return _shards_network(engine, launch.target.job_id)
    return network_of(engine, launch.owner)


def _shards_network(engine: Engine, job_id: str) -> str:
    return f"cosmicac-shards-{engine.installation}-{job_id}"


class Networks:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._create_locks = aio.Locks()

    async def ensure(self, name: str) -> None:
        """Create a network if it is missing.

        Call this before each use, since `docker system prune` removes networks that are not in use.
        """
        if name != "bridge":
            async with self._create_locks[name]:
                podman = (await self._engine.host()).podman
                await self._engine.call(lambda api: self._ensure(api, name, podman))

    def _ensure(self, api: Any, name: str, podman: bool) -> None:
        existing = {network["Name"]: network for network in api.networks(names=[name, "bridge"])}
        if name in existing:
            return
        default = existing.get("bridge", {}).get("Options") or {}
        settings = {"options": {_MTU: default.get(_MTU, "1500")}, "labels": self._engine.labels()}
        if podman:
            # Otherwise Podman routes between this bridge and its default one.
            settings["options"]["isolate"] = "strict"
        for subnet in (None, *_SPARE_SUBNETS.subnets(new_prefix=24)):
            try:
                addresses = subnet and {"Config": [{"Subnet": str(subnet)}]}
                api.create_network(name, "bridge", ipam=addresses, **settings)
                return
            except APIError as error:
                refusal = error
                if "pool" not in explain(error).lower():
                    break
        raise refusal

    async def remove(self, owner: str) -> None:
        if owner != LOCAL:
            await self._remove(network_of(self._engine, owner))

    async def remove_for_shards(self, job_id: str) -> None:
        await self._remove(_shards_network(self._engine, job_id))

    async def _remove(self, name: str) -> None:
        with suppress(APIError):
            await self._engine.call(lambda api: api.remove_network(name))
