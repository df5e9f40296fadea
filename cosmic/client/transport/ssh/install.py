"""Installing this exact version of cosmicac in the user's home on another machine."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Iterator, Mapping
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from cosmic import __version__
from cosmic.client.transport.ssh import connections
from cosmic.client.transport.ssh.session import Session

_WHEEL = "Wheel-Version: 1.0\nGenerator: cosmicac\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def _zipped(files: Mapping[str, bytes]) -> bytes:
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


def _files_in(folder: Path, name: str) -> Iterator[tuple[str, bytes]]:
    """Yield the name and content of each file under a folder.

    Links are followed, since in a checkout the templates are behind one.
    """
    for path in folder.iterdir():
        if path.is_file():
            yield f"{name}/{path.name}", path.read_bytes()
        elif path.name != "__pycache__":
            yield from _files_in(path, f"{name}/{path.name}")


def _files_of(package: str) -> dict[str, bytes]:
    spec = find_spec(package)
    return dict(_files_in(Path(spec.origin).parent, package)) if spec and spec.origin else {}


def wheel() -> bytes:
    """Build a wheel from the files that are running, which may be newer than any release."""
    distribution, info = metadata.distribution("cosmicac"), f"cosmicac-{__version__}.dist-info"
    files = {**_files_of("cosmic"), **_files_of("cosmicd"), f"{info}/WHEEL": _WHEEL.encode()}
    files |= {
        f"{info}/{name}": (distribution.read_text(name) or "").encode()
        for name in ("METADATA", "entry_points.txt")
    }
    files[f"{info}/RECORD"] = "".join(f"{name},,\n" for name in (*files, f"{info}/RECORD")).encode()
    return _zipped(files)


def _pip() -> bytes:
    """Return pip as a zip file, for a machine whose venv comes without it."""
    if files := _files_of("pip"):
        return _zipped(files)
    bundled = (data for name, data in _files_of("ensurepip").items() if "/pip-" in name)
    return next(bundled, b"")


def install(url: str) -> None:
    sent = {f"cosmicac-{__version__}-py3-none-any.whl": wheel(), "pip.zip": _pip()}
    session = Session(url, "install.sh", prompts=True)
    try:
        session.expect("send")
        session.send(_zipped(sent), last=True)
        session.expect("installed")
    finally:
        session.ssh.terminate()
        session.ssh.wait()
    # The shared connection still runs the old version's bridge.
    connections.close(url)
