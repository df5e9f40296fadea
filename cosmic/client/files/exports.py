"""Exporting a stopped job to one file, and importing it again."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from functools import partial
from io import BufferedReader
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from cosmic.client.files.progress import OnProgress, Progress
from cosmic.client.transport.daemon import Transport, route
from cosmic.protocol.errors import Invalid
from cosmic.transfer import archive, partials

_FIRST_MEMBER = b"job.json.000000"


def _begins_as_export(file: BufferedReader) -> bool:
    return _FIRST_MEMBER.startswith(file.peek()[: len(_FIRST_MEMBER)])


def export_job(transport: Transport, job: str, file: Path, progress: OnProgress | None) -> None:
    """Download a job's export to a file that only its owner can read.

    The file gets its name only once it is complete and on the disk.
    """
    if str(file) == "-" or (file.exists() and not file.is_file()):
        raise Invalid(f"{file} is no ordinary file. Name one, such as job.tar.")
    if not file.parent.is_dir():
        raise Invalid(f"There is no folder {file.parent}. Make it, or mount its drive.")
    file = file.resolve()
    with suppress(FileNotFoundError), file.open("rb") as existing:
        if not _begins_as_export(existing):
            raise Invalid(f"{file} exists, and is no export. Name another file, or remove it.")
    with (
        transport.open("GET", route("jobs", job, "export")) as reply,
        NamedTemporaryFile(dir=file.parent, prefix=partials.PREFIX, delete=False) as temporary,
    ):
        try:
            stream = Progress(progress).reader(reply)
            for chunk in iter(partial(stream.read, archive.BLOCK), b""):
                temporary.write(chunk)
            temporary.flush()
            os.fsync(temporary.fileno())
            os.replace(temporary.name, file)
        finally:
            Path(temporary.name).unlink(missing_ok=True)


def import_job(
    transport: Transport, file: Path, name: str | None, mounts: bool, progress: OnProgress | None
) -> dict[str, Any]:
    with file.open("rb") as opened:
        # The daemon checks the rest, but its refusal is read only once all has been sent.
        if not _begins_as_export(opened):
            raise Invalid(
                f"{file} is not from `cosmicac jobs export`, or its start is damaged. If you "
                "compressed it, undo that first."
            )
        stream = Progress(progress, os.fstat(opened.fileno()).st_size).reader(opened)
        chunks = iter(partial(stream.read, archive.BLOCK), b"")
        with transport.open("POST", route("imports", name=name, mounts=mounts), chunks) as reply:
            return dict(json.load(reply))
