"""The file that gives a job its variables, so that none enters container config or a saved disk."""

import shlex
from collections.abc import Mapping

_WHERE_UNSET = {
    # A container is its own virtual environment, so PEP 668's guard only gets in the way.
    "PIP_BREAK_SYSTEM_PACKAGES": "1",
    "PIP_ROOT_USER_ACTION": "ignore",
    # On Ubuntu, installing Python would stop to ask for a time zone.
    "DEBIAN_FRONTEND": "noninteractive",
    "PYTHONUNBUFFERED": "1",
    "LANG": "C.UTF-8",
}


def environment_script(env: Mapping[str, str]) -> str:
    lines = ['[ -w "${HOME:-/}" ] || export HOME=/workspace']
    lines += [f'export {name}="${{{name}-{value}}}"' for name, value in _WHERE_UNSET.items()]
    lines += [f"export {name}={shlex.quote(value)}" for name, value in env.items()]
    return "\n".join(lines) + "\n"
