"""The scripts in this folder, as text."""

import re
from pathlib import Path

_FOLDER = Path(__file__).parent
_COMMENT_LINE = re.compile(r"^ *#(?!!).*\n", re.MULTILINE)
_GUEST_IMPORT = re.compile(r"^from cosmicd\.guest\.(\w+) import .*\n", re.MULTILINE)


def script_text(name: str) -> str:
    """Return a script's text without its comment lines.

    Comments are left out because many scripts are passed as an argument, and show in `ps`. A job
    has no cosmicd, so an import of a module in this folder is replaced by that module's text.

    Call it on import, so that a daemon keeps to its own version while a newer one is installed.
    """
    text = _COMMENT_LINE.sub("", (_FOLDER / name).read_text())
    return _GUEST_IMPORT.sub(lambda match: script_text(f"{match[1]}.py"), text)
