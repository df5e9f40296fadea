"""Keeping a job's /workspace in step with a folder."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from typing import cast

from cosmic.client.files.progress import OnProgress
from cosmic.client.files.uploads import Uploader
from cosmic.client.project import scan
from cosmic.client.project.repository import git_status_in_background
from cosmic.client.transport.daemon import Transport, route
from cosmic.client.transport.reconnect import Outage
from cosmic.protocol.errors import Conflict, CosmicError, Disconnected, TooLarge, Unavailable
from cosmic.protocol.limits import USE_A_VOLUME
from cosmic.protocol.records import Synced

_POLL_S = 0.15
# An ignore file that is not sent itself, such as git's own, is not polled.
_RESCAN_S = 10


def watch_and_sync(
    transport: Transport,
    job_id: str,
    folder: str | os.PathLike[str],
    force: bool,
    progress: OnProgress | None,
    wait_out: Callable[[CosmicError], None],
) -> Iterator[Synced]:
    """Sync a folder to a job now and after each change, and yield each result.

    `force` applies only to the first sync. When a later one is refused, `wait_out` is called with
    the error, and the sync is tried again once that returns.
    """
    fix = f"Name them in .cosmicignore. {USE_A_VOLUME}"
    uploader = Uploader.of_folder(transport, folder, fix)

    def sync(**options: bool) -> Synced:
        with git_status_in_background(uploader.top) as commit:
            upload, sent = uploader.send(progress)
            path = route("jobs", job_id, "sync", upload=upload, **options, **commit())
        reply = transport.call("POST", path)
        written = set(reply["written"])
        secrets = [name for name in sent.secrets if name in written]
        links = {name: target for name, target in sent.stray_links.items() if name in written}
        details = {"secrets": secrets, "stray_links": links, "warnings": sent.warnings}
        details["withheld"] = list(sent.withheld)
        return cast(Synced, {**reply, **details})

    def catch_up() -> Synced | None:
        """Sync if any file has changed, and retry through outages and refusals."""
        is_due, outage = False, Outage()
        while True:
            try:
                is_due = uploader.rescan() or is_due
                return sync() if is_due else None
            except (Disconnected, Unavailable) as error:
                outage.pause(error)
            except (Conflict, TooLarge) as obstacle:
                outage.end()
                wait_out(obstacle)
                time.sleep(1)

    scanned_at = time.time()
    uploader.rescan()
    yield sync(force=True) if force else sync(check_folder=True)
    while True:
        _wait_for_change([os.path.expanduser(folder), *uploader.paths.values()], scanned_at)
        scanned_at = time.time()
        if synced := catch_up():
            yield synced


def _stamps(paths: list[str]) -> tuple[list[int], float]:
    """Return each path's stamp, and the time of the latest change to any of them."""
    stats = [os.stat(paths[0]), *map(os.lstat, paths[1:])]
    return list(map(scan.stamp_of, stats)), max(file_stat.st_ctime for file_stat in stats)


def _wait_for_change(paths: list[str], since: float) -> None:
    """Wait until one of the paths changes, or until a full scan is due.

    It polls, because that works on every file system and needs no watch on ignored folders.
    """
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
