"""Combining sets of environment variables."""

import re
from collections.abc import Mapping


def own_name_pattern(name: str) -> str:
    """Return a regular expression that matches $NAME and ${NAME}."""
    return rf"\$(?:{name}\b|\{{{name}\}})"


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
