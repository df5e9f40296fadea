"""The client's `backup` and `restore`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from cosmic.client.job import JobReference, listed, reference
from cosmic.client.transport.daemon import Transport

if TYPE_CHECKING:
    from cosmic.client.files.progress import OnProgress
    from cosmic.protocol.records import BackupOutcome


def _references(jobs: JobReference | Sequence[JobReference]) -> list[str]:
    return [reference(job) for job in listed(jobs)]


class Backups:
    _transport: Transport

    def backup(
        self,
        folder: str | os.PathLike[str],
        jobs: JobReference | Sequence[JobReference] = (),
        progress: OnProgress | None = None,
        *,
        passphrase: str | None = None,
        verify: bool = False,
        keep: int = 3,
    ) -> list[BackupOutcome]:
        """Back up everything, or only these jobs, to a folder or a URL.

        Secrets and keys go only under a `passphrase`. Returns an outcome for each thing. One that
        fails has an `error`, and does not stop the rest.
        """
        from cosmic.client.backups import serving

        request = {
            "jobs": _references(jobs),
            "passphrase": passphrase,
            "verify": verify,
            "keep": keep,
        }
        return serving.run(self._transport, "backup", os.fspath(folder), request, progress)

    def restore(
        self,
        folder: str | os.PathLike[str],
        jobs: JobReference | Sequence[JobReference] = (),
        progress: OnProgress | None = None,
        *,
        passphrase: str | None = None,
        secrets: bool = True,
        verify: bool = False,
        skip_damaged: bool = False,
    ) -> list[BackupOutcome]:
        """Restore everything in a backup, or only these jobs. What is here is left as it is.

        With `verify`, the backup is only read back and checked. A job or volume with damaged files
        fails, unless `skip_damaged` leaves those out. Returns outcomes as `backup` does.
        """
        from cosmic.client.backups import serving

        request = {
            "jobs": _references(jobs),
            "passphrase": passphrase,
            "verify": verify,
            "secrets": secrets,
            "skip_damaged": skip_damaged,
        }
        return serving.run(self._transport, "restore", os.fspath(folder), request, progress)
