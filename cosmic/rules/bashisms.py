"""Detecting bash syntax in a command that was given as one string, and so ran under sh."""

import re
from collections.abc import Sequence

_BASH_SYNTAX = re.compile(
    r"(?:^|[;&|(\n])\s*(?:source|shopt|declare|pushd|function|conda activate)\s"
    r"|\[\[\s|[<>]\(|<<<|pipefail|\w=\(|\$\{\w+[/^,]"
)
# sh exits with these for a syntax error, and for a command that it does not have.
_SH_ERROR_CODES = (2, 127)


def advice(command: Sequence[str], exit_code: int | None) -> str | None:
    """Return a hint if the command seems to have failed because it was written for bash."""
    is_script = len(command) == 3 and tuple(command[:2]) == ("/bin/sh", "-c")
    if is_script and exit_code in _SH_ERROR_CODES and _BASH_SYNTAX.search(command[2]):
        return "It ran under sh, and seems written for bash. For bash, give `bash -c 'COMMAND'`."
    return None
