"""Which machine's daemon may open a state folder that several machines share.

File locks do not always reach other machines: NFS can be mounted `nolock`, and Lustre `localflock`.
Creating a file that must be new does. So each change of machine creates the next numbered file, and
its daemon keeps touching that. Only the file system's own clock is compared.
"""

import os
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path

from cosmic.protocol.errors import Conflict

_RENEW_S = 5
STALE_S = 60


class Lease:
    def __init__(self, state: Path) -> None:
        self._folder = state / "leases"
        self._host = socket.gethostname()
        self._number = 0

    def _file(self, number: int) -> Path:
        return self._folder / str(number)

    def _latest(self) -> int:
        self._folder.mkdir(exist_ok=True)
        return max((int(name) for name in os.listdir(self._folder) if name.isdigit()), default=0)

    def _read(self, number: int) -> tuple[str, float]:
        """Its machine, and its age. Opening a file makes NFS look afresh."""
        self._folder.touch()
        with self._file(number).open() as file:
            return file.read(), self._folder.stat().st_mtime - os.fstat(file.fileno()).st_mtime

    def check(self) -> None:
        if number := self._latest():
            self._check(number)

    def _check(self, number: int) -> None:
        host, age = self._read(number)
        if host != self._host and age < STALE_S:
            raise Conflict(
                f"Your daemon runs on {host or 'another machine'}, which shares this folder. "
                "Work there, or run `cosmicac daemon stop` there. If it has just been killed, "
                "wait a minute."
            )

    def take(self) -> None:
        """Call with this machine's own lock held. The process ends if it ever loses the lease."""
        self._number = latest = self._latest()
        if not latest or self._read(latest)[0] != self._host:
            self.check()
            self._number += 1
            try:
                with self._file(self._number).open("x") as file:
                    file.write(self._host)
                    # After a power cut, an empty file would read as another machine's.
                    file.flush()
                    os.fsync(file.fileno())
            except FileExistsError:
                self.take()
                return
            # Its holder may have come back just now. Each side writes, then reads, so one sees it.
            if latest:
                try:
                    self._check(latest)
                except Conflict:
                    self._file(self._number).unlink()
                    raise
        if not self._renew():
            self.take()
            return
        threading.Thread(target=self._keep, daemon=True).start()

    def _renew(self) -> bool:
        os.utime(self._file(self._number))
        return self._latest() == self._number

    def _keep(self) -> None:
        while True:
            time.sleep(_RENEW_S)
            with suppress(OSError):
                if not self._renew():
                    os._exit(1)

    def release(self) -> None:
        with suppress(OSError):
            os.utime(self._file(self._number), (0, 0))
