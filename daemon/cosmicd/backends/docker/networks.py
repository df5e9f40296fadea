"""A bridge for each user. Docker passes nothing from one bridge to another."""

import asyncio
import ipaddress
from contextlib import suppress
from typing import Any

from docker.errors import APIError

from cosmicd.backends.docker.engine import Engine, explain
from cosmicd.store.records import LOCAL

# Docker's own pools last for about 30 networks.
_SPARE_SUBNETS = ipaddress.ip_network("10.213.0.0/16")
_MTU = "com.docker.network.driver.mtu"


def network_of(engine: Engine, owner: str) -> str:
    return "bridge" if owner == LOCAL else f"cosmicac-{engine.installation}-{owner}"


class Networks:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._creating = asyncio.Lock()

    async def ensure(self, owner: str) -> None:
        """Each time, since `docker system prune` removes those that are not in use."""
        name = network_of(self._engine, owner)
        if owner != LOCAL:
            async with self._creating:
                await self._engine.call(lambda api: self._ensure(api, name))

    def _ensure(self, api: Any, name: str) -> None:
        found = {each["Name"]: each for each in api.networks(names=[name, "bridge"])}
        if name in found:
            return
        default = found.get("bridge", {}).get("Options") or {}
        settings = {"options": {_MTU: default.get(_MTU, "1500")}, "labels": self._engine.labels()}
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
            with suppress(APIError):
                await self._engine.call(
                    lambda api: api.remove_network(network_of(self._engine, owner))
                )
