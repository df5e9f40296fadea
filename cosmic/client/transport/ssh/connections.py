"""A connection to what is behind an ssh login, over the one ssh that all commands share."""

from __future__ import annotations

import hashlib
import json
import os
import socket
import stat
import sys
import threading
from contextlib import suppress
from typing import TYPE_CHECKING

from cosmic import __version__, paths
from cosmic.protocol import errors

if TYPE_CHECKING:
    from cosmic.multiplexer import Multiplexer

DAEMON, DASHBOARD, STOP, CLOSE, PING = b"daemon", b"dashboard", b"stop ", b"close", b"ping"
TARGET_BYTES, READY = 16, b"+"

_own_links: dict[str, Multiplexer] = {}
_own_locks: dict[str, threading.Lock] = {}


def connect(url: str, target: bytes = DAEMON, prompts: bool = True) -> socket.socket:
    """Connect to `target` on the far machine through the keeper, which is started if need be."""
    if not hasattr(socket, "AF_UNIX"):
        return _over_own_ssh(url, target, prompts)
    connection = _keeper_if_running(url) or _new_keeper(url, prompts)
    answer = b""
    with suppress(OSError):
        connection.sendall(target.ljust(TARGET_BYTES))
        if (answer := connection.recv(1)) == READY:
            return connection
        answer += connection.recv(1 << 16)
    connection.close()
    if not answer.endswith(b"}"):
        raise errors.Disconnected(f"The ssh connection to {url} was lost.")
    raise errors.from_wire(json.loads(answer))


def answers(url: str) -> bool:
    """Wait until the far machine answers, which needs no daemon. Return False if the link fails."""
    with suppress(errors.CosmicError, OSError), connect(url, PING, prompts=False) as connection:
        return bool(connection.recv(1))
    return False


def stop_daemon(url: str, pid: int) -> None:
    with connect(url, STOP + b"%d" % pid) as connection, suppress(ConnectionError):
        while connection.recv(1 << 16):
            pass


def close(url: str) -> None:
    """End the shared connection, if there is one."""
    if hasattr(socket, "AF_UNIX") and (connection := _keeper_if_running(url)):
        with connection, suppress(OSError):
            connection.settimeout(3)
            connection.sendall(CLOSE.ljust(TARGET_BYTES))
            connection.recv(1)


def _address(url: str) -> str:
    """Return the path of the keeper's socket for this login.

    It is under /tmp, since a socket's path is limited to about 100 bytes and a home may be on NFS.
    """
    folder = f"/tmp/cosmicac-{os.getuid()}"
    with suppress(FileExistsError):
        os.mkdir(folder, 0o700)
    folder_stat = os.lstat(folder)
    if (
        not stat.S_ISDIR(folder_stat.st_mode)
        or folder_stat.st_uid != os.getuid()
        or folder_stat.st_mode & 0o077
    ):
        raise errors.Forbidden(f"{folder} is not yours alone. Remove it, or have an admin do so.")
    name = hashlib.sha256(ascii((url, paths.logins_file(), __version__)).encode()).hexdigest()
    return f"{folder}/{name[:24]}"


def _keeper_if_running(url: str) -> socket.socket | None:
    connection = socket.socket(socket.AF_UNIX)
    if connection.connect_ex(_address(url)) == 0:
        return connection
    connection.close()
    return None


def _new_keeper(url: str, prompts: bool) -> socket.socket:
    """Start a keeper, and return a connection to it.

    Its socket is listening before it starts, so every command waits for the same ssh.
    """
    import fcntl
    import subprocess

    address = _address(url)
    with open(f"{address}.lock", "wb") as lock, socket.socket(socket.AF_UNIX) as listener:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if connection := _keeper_if_running(url):
            return connection
        with suppress(FileNotFoundError):
            os.unlink(address)
        listener.bind(address)
        listener.listen(1024)
        (connection := socket.socket(socket.AF_UNIX)).connect(address)
        arguments = map(str, (url, listener.fileno(), prompts))
        keeper = subprocess.Popen(
            [sys.executable, "-m", "cosmic.client.transport.ssh.keeper", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            # Holding a pipe open would keep whoever reads it waiting.
            stderr=None if prompts and os.isatty(2) else subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            cwd="/",
            start_new_session=not prompts,
        )
        threading.Thread(target=keeper.wait, daemon=True).start()
        return connection


def _over_own_ssh(url: str, target: bytes, prompts: bool) -> socket.socket:
    """Connect over this program's own ssh, since there can be no keeper without Unix sockets."""
    from cosmic.client.transport.ssh.session import Session
    from cosmic.multiplexer import Multiplexer

    with _own_locks.setdefault(url, threading.Lock()):
        if url not in _own_links or _own_links[url].has_ended:
            (session := Session(url, "find.sh", prompts)).expect("ready")
            _own_links[url] = Multiplexer(session.reader, session.writer)
            threading.Thread(target=_own_links[url].run, daemon=True).start()
    ours, theirs = socket.socketpair()
    _own_links[url].open(theirs, target)
    return ours
