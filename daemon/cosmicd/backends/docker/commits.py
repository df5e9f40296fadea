"""A container's root disk as a tagged image, with no GPU grant and never too many layers."""

import copy
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from docker.errors import APIError

from cosmicd.backends.docker.engine import GPUS_LABEL, JOB_LABEL, SLOW_CALL_TIMEOUT_S, Engine

# Each commit adds a layer, and Docker refuses the 126th.
MAX_LAYERS = 100


async def commit(engine: Engine, container: Any, name: str, labels: Mapping[str, str] = {}) -> None:
    """`container` is as the engine describes it. It is not paused."""
    config = copy.deepcopy(container["Config"])
    env = [each for each in config["Env"] if not each.startswith("NVIDIA_VISIBLE_DEVICES=")]
    config["Env"] = [*env, "NVIDIA_VISIBLE_DEVICES=void"]
    config["Labels"] |= {GPUS_LABEL: "", **labels}
    parent = await engine.image(container["Image"])
    if len(parent["RootFS"]["Layers"]) < MAX_LAYERS:
        return await _commit(engine, container["Id"], name, config)

    # An import has one layer and no config, so it is committed once more to get that back.
    flat = f"{name}-flat"
    ours = engine.labels(config["Labels"][JOB_LABEL])
    changes = [f'LABEL {label}="{value}"' for label, value in ours.items()]
    await engine.call(
        lambda api: api.import_image_from_stream(
            api.export(container["Id"]), *flat.split(":"), changes=changes
        ),
        SLOW_CALL_TIMEOUT_S,
    )
    carrier = await engine.create({**config, "Image": flat})
    await _commit(engine, carrier, name, config)
    await engine.remove_container(carrier)
    await untag(engine, flat)


async def _commit(engine: Engine, container: str, name: str, config: dict[str, Any]) -> None:
    await engine.call(
        lambda api: api.commit(container, *name.split(":"), pause=False, conf=config),
        SLOW_CALL_TIMEOUT_S,
    )


async def tag(engine: Engine, image: Any, name: str) -> None:
    await engine.call(lambda api: api.tag(image["Id"], *name.split(":"), force=True))


async def untag(engine: Engine, name: str) -> None:
    """The image goes with its last name, unless a container or another image needs it."""
    with suppress(APIError):
        await engine.call(lambda api: api.remove_image(name), SLOW_CALL_TIMEOUT_S)
