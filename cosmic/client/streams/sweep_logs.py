"""Reading the logs of a sweep's runs as one stream of lines."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress

from cosmic.client.job import Job
from cosmic.protocol.errors import NotFound

_MAX_FOLLOWED_RUNS = 32
_LONGEST_LINE = 1 << 16
"""The length past which a line is split, since a progress bar may never end its line."""


def _lines_of(chunks: Iterable[bytes]) -> Iterator[bytes]:
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        if len(rest) > _LONGEST_LINE:
            lines, rest = [*lines, rest], b""
        yield from (line + b"\n" for line in lines)
    if rest:
        yield rest + b"\n"


def lines_of_runs(
    runs: Sequence[Job], log_of: Callable[[Job], Iterable[bytes]], side_by_side: bool
) -> Iterator[tuple[Job, bytes]]:
    """Yield each line with its run: as the lines come, or else one run after another."""
    unread = deque(runs)
    pending: queue.Queue[tuple[Job, bytes] | Exception | None] = queue.Queue(1000)

    def read_logs() -> None:
        try:
            while True:
                run = unread.popleft()
                with suppress(NotFound):  # It was deleted meanwhile.
                    for line in _lines_of(log_of(run)):
                        pending.put((run, line))
        except IndexError:
            pending.put(None)
        except Exception as error:
            pending.put(error)

    readers = min(len(runs), _MAX_FOLLOWED_RUNS) if side_by_side else 1
    for _ in range(readers):
        threading.Thread(target=read_logs, daemon=True).start()
    while readers:
        item = pending.get()
        if isinstance(item, Exception):
            raise item
        if item is None:
            readers -= 1
        else:
            yield item
