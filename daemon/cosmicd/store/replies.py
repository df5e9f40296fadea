"""The replies to recent requests, keyed by a digest of the caller and the request."""

import time

from cosmicd.store.database import Database

KEPT_S = 3600


class Replies:
    def __init__(self, database: Database) -> None:
        self._database = database

    def find(self, request: str) -> tuple[int, bytes] | None:
        query = "SELECT status, body FROM replies WHERE request = ? AND created_at > ?"
        rows = self._database.read(query, [request, time.time() - KEPT_S])
        return (rows[0]["status"], rows[0]["body"]) if rows else None

    def add(self, request: str, status: int, body: bytes) -> None:
        now = time.time()
        self._database.write(
            ("DELETE FROM replies WHERE created_at < ?", [now - KEPT_S]),
            ("INSERT OR REPLACE INTO replies VALUES (?, ?, ?, ?)", [request, status, body, now]),
        )
