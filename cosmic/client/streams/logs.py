"""Reading a job's log to its end, across restarts of the daemon."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from cosmic.client.transport.daemon import Transport, route
from cosmic.client.transport.reconnect import Outage
from cosmic.protocol.errors import Disconnected

_BLOCK = 1 << 20


def read_logs(
    transport: Transport,
    job_id: str,
    container: str | None,
    follow: bool,
    tail: int | None,
    on_skip: Callable[[int], None] | None,
    build: bool = True,
) -> Iterator[tuple[int, bytes]]:
    """Yield each chunk of a job's log with its offset, and resume after a lost connection."""
    offset = stop_at = None
    outage = Outage()
    while stop_at is None or (offset or 0) < stop_at:
        where = {"tail": tail} if offset is None else {"offset": offset}
        path = route(
            "jobs", job_id, "logs", container=container, follow=follow, build=build, **where
        )
        try:
            with transport.open("GET", path) as reply:
                outage.end()
                start = int(reply.headers["Cosmic-Offset"])
                wanted = offset or int(reply.headers["Cosmic-Build"])
                if on_skip and start > wanted and (offset is not None or tail is None):
                    on_skip(start - wanted)
                if not follow or reply.headers["Cosmic-Ended"] == "1":
                    size = int(reply.headers["Cosmic-Size"])
                    stop_at = min(size, stop_at or size)
                offset = start
                while data := reply.read1(_BLOCK):
                    offset += len(data)
                    yield offset - len(data), data
        except Disconnected as error:
            if offset is None:
                raise
            outage.pause(error)
