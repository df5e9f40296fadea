"""Combining sets of environment variables."""

import re
from collections.abc import Mapping

CUDA_DEVICES = "CUDA_VISIBLE_DEVICES"


def own_name_pattern(name: str) -> str:
    """Return a regular expression that matches $NAME and ${NAME}."""
    return rf"\$(?:{name}\b|\{{{name}\}})"


def names_other_cards(env: Mapping[str, str], gpu_count: int) -> bool:
    """Return whether CUDA_VISIBLE_DEVICES names cards as the machine does, and not as the job does.

    A job's own cards are numbered from 0, and which ones it gets is not known beforehand.
    """
    cards = env.get(CUDA_DEVICES, "").replace(" ", "").split(",")
    own = {"", "-1", *map(str, range(gpu_count))}
    return gpu_count > 0 and not own.issuperset(cards)


def layered(*layers: Mapping[str, str]) -> dict[str, str]:
    """Merge sets of variables, with later values replacing earlier ones.

    A search path that refers to itself, as in PATH=/bin:$PATH, extends the earlier value.
    """
    env: dict[str, str] = {}
    for layer in layers:
        for name, value in layer.items():
            if name.endswith("PATH") and name in env:
                env[name] = env[name].join(re.split(own_name_pattern(name), value))
            else:
                env[name] = value
    return env
