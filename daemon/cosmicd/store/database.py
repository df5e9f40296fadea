"""The SQLite file: migrations, durable writes, and room to write on a full disk."""

import os
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from cosmic.errors import CosmicError, Unavailable

MIGRATIONS = sorted((Path(__file__).parent / "migrations").glob("*.sql"))
RESERVE_BYTES = 16 << 20

Parameters = Sequence[object] | Mapping[str, object]
Statement = tuple[str, Parameters]


class Database:
    def __init__(self, path: Path) -> None:
        self._reserve = path.with_name("reserve")
        try:
            self._open(path)
        except sqlite3.OperationalError:
            self._reserve.unlink(missing_ok=True)
            self._open(path)
        self.refill_reserve()

    def _open(self, path: Path) -> None:
        self._connection = connection = sqlite3.connect(path)
        connection.row_factory = sqlite3.Row
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version > len(MIGRATIONS):
            raise CosmicError(
                f"{path} was written by a newer cosmicac (format {version}; this one reads up to "
                f"{len(MIGRATIONS)}). It is untouched. Upgrade cosmicac."
            )
        # Exclusive locking keeps the write-ahead log's index in memory, which also works on NFS.
        connection.executescript(
            "PRAGMA locking_mode=EXCLUSIVE; PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL;"
            "PRAGMA foreign_keys=ON; PRAGMA secure_delete=ON"
        )
        for number, script in enumerate(MIGRATIONS[version:], version + 1):
            connection.executescript(
                f"BEGIN; {script.read_text()} PRAGMA user_version={number}; COMMIT"
            )

    def refill_reserve(self) -> None:
        """Set disk space aside, so that `stop` and `delete` can be recorded when none is left."""
        free = os.statvfs(self._reserve.parent)
        if free.f_bavail * free.f_frsize > 2 * RESERVE_BYTES:
            with suppress(OSError), self._reserve.open("ab") as file:
                os.posix_fallocate(file.fileno(), 0, RESERVE_BYTES)

    def read(self, query: str, parameters: Parameters = ()) -> list[sqlite3.Row]:
        return self._connection.execute(query, parameters).fetchall()

    def write(self, *statements: Statement) -> None:
        """Apply all of the statements or none, and return once they are on disk."""
        while True:
            try:
                return self._commit(statements)
            except sqlite3.OperationalError as error:
                if not self._spend_reserve():
                    raise Unavailable(
                        f"The store in {self._reserve.parent} cannot be written: {error}. "
                        "Free some space on that disk."
                    ) from error

    def _commit(self, statements: Iterable[Statement]) -> None:
        with self._connection:
            for query, parameters in statements:
                self._connection.execute(query, parameters)

    def _spend_reserve(self) -> bool:
        # A little at a time, since the job that filled the disk takes whatever is freed.
        size = self._reserve.stat().st_size if self._reserve.exists() else 0
        if size:
            os.truncate(self._reserve, max(0, size - (256 << 10)))
        return size > 0

    def close(self) -> None:
        self._connection.close()
