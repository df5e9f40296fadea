"""Slowing down whoever tries one wrong key after another."""

import time
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager

from cosmic.protocol.errors import TooMany, Unauthorized

MAX_FAILURES, WINDOW_S = 30, 60
_REMEMBERED = 10_000


class FailedLogins:
    """A rate limit on wrong credentials, for each client address.

    A credential that has already worked from an address is exempt, since many users may share a
    proxy's address.
    """

    def __init__(self) -> None:
        self._failures: OrderedDict[str, tuple[float, set[int]]] = OrderedDict()
        self._proven: OrderedDict[int, None] = OrderedDict()

    @contextmanager
    def trying(self, address: str, credential: str) -> Iterator[None]:
        """Guard a login: refuse a blocked address, and count an Unauthorized from the block.

        Only distinct credentials count, so a script that repeats a stale one is not locked out.
        """
        now, fingerprint = time.monotonic(), hash((address, credential))
        since, wrong = self._failures.get(address, (now, set()))
        if now - since > WINDOW_S:
            since, wrong = now, set()
        if len(wrong) >= MAX_FAILURES and fingerprint not in self._proven:
            raise TooMany("Too many wrong keys have come from your address. Wait a minute.")
        try:
            yield
        except Unauthorized:
            self._failures[address] = since, wrong | {fingerprint}
            if len(self._failures) > _REMEMBERED:
                self._failures.popitem(last=False)
            raise
        self._proven[fingerprint] = None
        if len(self._proven) > _REMEMBERED:
            self._proven.popitem(last=False)
