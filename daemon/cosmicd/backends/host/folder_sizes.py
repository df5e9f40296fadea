"""The sizes of the daemon's own folders, as measured by guest/files/measure.sh."""

import re
from collections import Counter, defaultdict

from cosmicd.backends.interface.storage import PACKAGE_CACHES, DiskUsage
from cosmicd.guest.scripts import script_text

MEASURE = script_text("files/measure.sh")
_LINE = re.compile(r"^(\d+)\t(\w+)/([^/\s]+)(?:/(.+))?$", re.MULTILINE)


def usage_in(printed: bytes) -> DiskUsage:
    """Parse the output of measure.sh."""
    sizes: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for kib, kind, name, inner in _LINE.findall(printed.decode(errors="replace")):
        if kind == "frozen":
            sizes[kind][inner] = int(kib) << 10
        elif not inner:
            sizes[kind][name] = int(kib) << 10
        elif inner.partition("/")[2] in PACKAGE_CACHES:
            sizes["packages"][name] += int(kib) << 10
    return DiskUsage(
        jobs=sizes["jobs"],
        workspaces=sizes["workspaces"] + sizes["views"],
        caches=sizes["caches"],
        images=[],
        templates=[],
        frozen=sizes["frozen"],
        models=sizes["caches"] - sizes["packages"],
    )
