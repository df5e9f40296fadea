"""A bridge for each user, and for each job with shards. Docker passes nothing between bridges."""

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
    return "bridge" if owner == LOCAL else f"cosmicac-{engine.installation}-{owner}"


def network_for(engine: Engine, launch: Launch) -> str:
    if launch.peers:
        return _shards_network(engine, launch.target.job_id)
    return network_of(engine, launch.owner)


def _shards_network(engine: Engine, job_id: str) -> str:
    return f"cosmicac-shards-{engine.installation}-{job_id}"


class Networks:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._creating = aio.Locks()

    async def ensure(self, name: str) -> None:
        """Each time, since `docker system prune` removes those that are not in use."""
        if name != "bridge":
            async with self._creating[name]:
                podman = (await self._engine.host()).podman
                await self._engine.call(lambda api: self._ensure(api, name, podman))

    def _ensure(self, api: Any, name: str, podman: bool) -> None:
        found = {each["Name"]: each for each in api.networks(names=[name, "bridge"])}
        if name in found:
            return
        default = found.get("bridge", {}).get("Options") or {}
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
