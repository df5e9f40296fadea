"""The command line and its libraries, laid out so that any Python 3.10 in a job can run them."""

import re
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

import cosmic
from cosmicd.guest.scripts import script_text

_LIBRARIES = ("typer", "platformdirs", "python-dotenv", "rich")
# rich needs these only for Markdown and source code, which we never show.
_UNUSED = ("markdown-it-py", "pygments")
_PACKAGE = Path(cosmic.__file__).parent
_refresh_lock = threading.Lock()
_MAIN = "from cosmic.cli import start\n\nstart()\n"

FIND_PYTHON = script_text("runtime/find_python.sh")
COMMAND = f"#!/bin/sh\n{FIND_PYTHON}{script_text('runtime/cosmicac.sh')}".encode()


def _sources() -> Iterator[tuple[Path, Path]]:
    """Yield each source file, with its path in the bundle."""
    yield from ((file, file.relative_to(_PACKAGE.parent)) for file in _PACKAGE.rglob("*.py"))
    wanted = list(_LIBRARIES)
    for name in wanted:
        # A library that this platform does not need is not installed.
        with suppress(metadata.PackageNotFoundError):
            library = metadata.distribution(name)
            for file in library.files or ():
                if file.suffix == ".py" and ".." not in file.parts:
                    yield Path(file.locate()), Path(file)
            needed = (spec for spec in library.requires or () if "extra ==" not in spec)
            wanted += {re.split(r"[^\w.-]", spec)[0] for spec in needed} - {*_UNUSED, *wanted}


def files() -> Iterator[tuple[Path, bytes]]:
    """Yield the path and content of each file in the bundle."""
    yield from ((name, source.read_bytes()) for source, name in _sources())
    yield Path("__main__.py"), _MAIN.encode()


def refresh_once(folder: Path) -> None:
    """Bring the bundle in `folder` up to date, at most once in this process."""
    with _refresh_lock:
        _refresh(folder)


@cache
def _refresh(folder: Path) -> None:
    """Update the bundle in place, file by file, since running jobs have the folder mounted."""
    folder.mkdir(exist_ok=True)
    wanted = dict(files())
    for file in [*folder.rglob("*.py")]:
        if file.relative_to(folder) not in wanted:
            file.unlink()
    for name, content in wanted.items():
        (copy := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if not copy.exists() or copy.read_bytes() != content:
            (partial := copy.with_suffix(".new")).write_bytes(content)
            partial.replace(copy)
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o755 if path.is_dir() else 0o644)
