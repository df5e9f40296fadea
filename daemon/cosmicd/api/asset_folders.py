"""Where the dashboard's files are. NiceGUI's own layout is not its public API."""

import sys
from importlib.util import find_spec
from pathlib import Path

from cosmic.protocol.errors import Conflict

_OURS = Path(__file__).parent.parent / "web"


def asset_folders() -> dict[str, Path]:
    """NiceGUI is here only for its builds of xterm.js and ECharts, and is never imported."""
    found = find_spec("nicegui")
    if not (found and found.origin):
        raise Conflict(
            f"The dashboard is not installed with the daemon, in {sys.prefix}. Install cosmicac "
            'again as "cosmicac[web] @ git+URL", or as ".[web]" in its clone. Then run '
            "`cosmicac daemon stop`; jobs go on."
        )
    theirs = Path(found.origin).parent / "elements"
    return {"page": _OURS, "xterm": theirs / "xterm/dist", "echarts": theirs / "echart/dist"}
