"""Downloading a job's results and metrics."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cosmic.client.files.copying import OnProgress, ProgressReader
from cosmic.client.files.results_folder import ResultsFolder
from cosmic.client.transport.daemon import Transport, route
from cosmic.transfer import archive


@dataclass(frozen=True)
class Results:
    """A job's outcome, log, metrics and files. The fields can also be read as from a dict."""

    status: str
    exit_code: int | None
    output: str
    """The log."""
    metrics: list[dict[str, Any]]
    files: dict[str, Path]
    """The local path of each downloaded file, by its name among the results."""
    path: Path

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]


def download(
    transport: Transport, path: str, folder: str | Path, progress: OnProgress | None
) -> dict[str, Path]:
    """Unpack the archive at the API route `path` into a folder. Return the files by name."""
    folder = Path(folder)
    with transport.open("GET", path) as reply:
        folder.mkdir(parents=True, exist_ok=True)
        stream = ProgressReader(reply, None, progress)
        names = archive.unpack(archive.members(stream), folder)
        stream.read_to_end()
    return {name: folder / name for name in sorted(names)}


def download_results(
    transport: Transport, path: str, folder: ResultsFolder, progress: OnProgress | None
) -> dict[str, Path]:
    """Download results to a staging folder, and then move them into place."""
    with folder.staging() as staged:
        return folder.take(staged, list(download(transport, path, staged, progress)))


def read_metrics(transport: Transport, job_id: str) -> Iterator[dict[str, Any]]:
    """Yield the job's metric records.

    A line that is not a JSON object is skipped. A kill in the middle of a write leaves one.
    """
    with transport.open("GET", route("jobs", job_id, "metrics")) as reply:
        rest = b""
        while block := reply.read(1 << 16):
            *lines, rest = (rest + block).split(b"\n")
            yield from filter(None, map(_record, lines))


def _record(line: bytes) -> dict[str, Any] | None:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) else None
