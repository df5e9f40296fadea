"""The scripts in this folder, as text."""

import re
from pathlib import Path

_FOLDER = Path(__file__).parent
_COMMENT_LINE = re.compile(r"^ *#(?!!).*\n", re.MULTILINE)


def script_text(name: str) -> str:
    """Return a script's text without its comment lines.

    Comments are left out because many scripts are passed as an argument, and show in `ps`.

    Call it on import, so that a daemon keeps to its own version while a newer one is installed.
    """
    return _COMMENT_LINE.sub("", (_FOLDER / name).read_text())
