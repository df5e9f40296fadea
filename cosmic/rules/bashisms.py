"""A command that is given as one string runs under sh, and people write them for bash."""

import re
from collections.abc import Sequence

_OF_BASH = re.compile(
    r"(?:^|[;&|(\n])\s*(?:source|shopt|declare|pushd|function|conda activate)\s"
    r"|\[\[\s|[<>]\(|<<<|pipefail|\w=\(|\$\{\w+[/^,]"
)
# sh exits with these for a syntax error, and for a command that it does not have.
_CODES = (2, 127)


def advice(command: Sequence[str], exit_code: int | None) -> str | None:
    is_script = len(command) == 3 and tuple(command[:2]) == ("/bin/sh", "-c")
    if is_script and exit_code in _CODES and _OF_BASH.search(command[2]):
        return "It ran under sh, and seems written for bash. For bash, give `bash -c 'COMMAND'`."
    return None
