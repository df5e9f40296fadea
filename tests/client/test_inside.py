"""The way from a command inside a job to the daemon."""

import socket

import pytest

from cosmic import paths
from cosmic.client.transport import private
from cosmic.protocol.errors import Disconnected, Unreachable


@pytest.fixture
def door(tmp_path, monkeypatch):
    """A folder with the socket that a killed daemon, or its relay, has left behind."""
    monkeypatch.setattr(paths, "JOBS_SOCKET", tmp_path / "daemon.sock")
    monkeypatch.setattr(paths, "RELAYED_CLIENT", tmp_path / "client")
    socket.create_server(str(paths.JOBS_SOCKET), family=socket.AF_UNIX).close()
    return tmp_path


def test_on_a_cluster_a_command_waits_for_a_new_daemons_relay(door, monkeypatch):
    (door / "client").mkdir()
    with socket.create_server(str(door / "new"), family=socket.AF_UNIX) as relay:
        monkeypatch.setattr("time.sleep", lambda _: (door / "new").replace(paths.JOBS_SOCKET))
        with private.connect_from_inside() as connection, relay.accept()[0] as accepted:
            connection.sendall(b"hello")
            assert accepted.recv(5) == b"hello"


def test_on_a_cluster_that_wait_ends_and_is_not_repeated(door, monkeypatch):
    (door / "client").mkdir()
    monkeypatch.setattr(private, "START_TIMEOUT_S", 0.2)
    with pytest.raises(Unreachable, match="The daemon is not running"):
        private.connect_from_inside()


def test_on_docker_a_daemon_that_is_down_is_named_at_once(door, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: pytest.fail("it waited"))
    with pytest.raises(Disconnected, match="The daemon is not running"):
        private.connect_from_inside()
