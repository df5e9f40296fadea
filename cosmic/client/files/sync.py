"""Keeping a job's /workspace in step with a folder."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from typing import cast

from cosmic.client.files.copying import OnProgress
from cosmic.client.files.uploads import Uploader
from cosmic.client.project import scan
from cosmic.client.project.repository import asking_for_commit
from cosmic.client.transport.daemon import Transport, route
from cosmic.protocol.errors import Conflict, CosmicError, Disconnected, TooLarge, Unavailable
from cosmic.protocol.limits import USE_A_VOLUME
from cosmic.protocol.records import Synced

_POLL_S = 0.15
# An ignore file that is not sent itself, such as git's own, is not polled.
_RESCAN_S = 10
_OUTAGE_PATIENCE_S = 600


def keep_in_step(
    transport: Transport,
    job_id: str,
    folder: str | os.PathLike[str],
    force: bool,
    progress: OnProgress | None,
    wait_out: Callable[[CosmicError], None],
) -> Iterator[Synced]:
    fix = f"Name them in .cosmicignore. {USE_A_VOLUME}"
    uploader = Uploader.of_folder(transport, folder, fix)

    def sync(**options: bool) -> Synced:
        with asking_for_commit(uploader.top) as commit:
            upload, sent = uploader.send(progress)
            path = route("jobs", job_id, "sync", upload=upload, **options, **commit())
        done = transport.call("POST", path)
        written = set(done["written"])
        secrets = [name for name in sent.secrets if name in written]
        links = {name: target for name, target in sent.stray_links.items() if name in written}
        about = {"secrets": secrets, "stray_links": links, "warnings": sent.warnings}
        about["withheld"] = list(sent.withheld)
        return cast(Synced, {**done, **about})

    def catch_up() -> Synced | None:
        is_due, heard_at = False, time.monotonic()
        while True:
            try:
                is_due = uploader.look() or is_due
                return sync() if is_due else None
            except (Disconnected, Unavailable):
                if time.monotonic() - heard_at > _OUTAGE_PATIENCE_S:
                    raise
            except (Conflict, TooLarge) as obstacle:
                wait_out(obstacle)
                heard_at = time.monotonic()
            time.sleep(1)

    looked_at = time.time()
    uploader.look()
    yield sync(force=True) if force else sync(check_folder=True)
    while True:
        _wait_for_change([os.path.expanduser(folder), *uploader.paths.values()], looked_at)
        looked_at = time.time()
        if synced := catch_up():
            yield synced


def _stamps(paths: list[str]) -> tuple[list[int], float]:
    """Also returns when the latest change was."""
    found = [os.stat(paths[0]), *map(os.lstat, paths[1:])]
    return list(map(scan.stamp_of, found)), max(each.st_ctime for each in found)


def _wait_for_change(paths: list[str], since: float) -> None:
    """Polling works on every file system, and needs no watch on the folders that are ignored."""
    deadline = time.monotonic() + _RESCAN_S
    try:
        before, changed_at = _stamps(paths)
        pause_s = _POLL_S
        while time.monotonic() < deadline:
            time.sleep(pause_s)
            began = time.monotonic()
            if since - _POLL_S < changed_at < time.time() or _stamps(paths)[0] != before:
                return
            pause_s = max(_POLL_S, 2 * (time.monotonic() - began))
    except (FileNotFoundError, NotADirectoryError):
        pass
