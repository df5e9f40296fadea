"""How long the client keeps trying when the daemon is away, in simulated time."""

import io
from contextlib import contextmanager

import pytest

from cosmic.client.streams.logs import read_logs
from cosmic.client.transport import reconnect
from cosmic.client.transport.reconnect import OUTAGE_LIMIT_S, UNTIL_INTERRUPTED, Outage, retrying
from cosmic.protocol.errors import Disconnected, Invalid, Unreachable

WEEK_S = 7 * 24 * 3600


class Clock:
    now_s = 0.0

    def monotonic(self):
        return self.now_s

    def sleep(self, seconds):
        self.now_s += seconds


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(reconnect, "time", clock := Clock())
    return clock


@pytest.mark.parametrize(("kind", "tries"), [(Disconnected, 5), (Unreachable, 1), (Invalid, 1)])
def test_a_request_is_repeated_briefly_and_only_after_a_lost_connection(clock, kind, tries):
    times = []

    def request():
        times.append(clock.now_s)
        raise kind("no")

    with pytest.raises(kind):
        retrying(request)
    assert len(times) == tries and clock.now_s < 0.5


def test_an_open_view_keeps_trying_every_second(clock):
    outage = Outage(UNTIL_INTERRUPTED)
    for _ in range(3600):
        outage.pause(Disconnected("down"))
    assert 3590 < clock.now_s < 3600


class RestartingDaemon:
    """A transport whose log gives one byte a week, with an outage after each."""

    def __init__(self, clock, log, outage_s):
        self._clock, self._log, self._outage_s = clock, log, outage_s
        self._offset, self._back_at = 0, 0.0

    @contextmanager
    def open(self, method, path):
        if self._clock.now_s < self._back_at:
            raise Disconnected("down")
        reply = io.BytesIO(self._log[self._offset : self._offset + 1])
        reply.headers = {
            "Cosmic-Offset": self._offset,
            "Cosmic-Build": 0,
            "Cosmic-Size": len(self._log),
            "Cosmic-Ended": "1" if self._offset == len(self._log) else "0",
        }
        yield reply
        if self._offset < len(self._log):
            self._offset += 1
            self._clock.sleep(WEEK_S)
            self._back_at = self._clock.now_s + self._outage_s
            raise Disconnected("cut")


def follow(daemon):
    return b"".join(data for _, data in read_logs(daemon, "job", None, True, None, None))


def test_a_quiet_log_is_followed_through_one_outage_after_another(clock):
    assert follow(RestartingDaemon(clock, b"abc", OUTAGE_LIMIT_S - 10)) == b"abc"


def test_a_log_follower_gives_up_on_a_daemon_that_stays_away(clock):
    with pytest.raises(Disconnected, match="down"):
        follow(RestartingDaemon(clock, b"abc", WEEK_S))
    assert clock.now_s == pytest.approx(WEEK_S + OUTAGE_LIMIT_S, abs=2)
