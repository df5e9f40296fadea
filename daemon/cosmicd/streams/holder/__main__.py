"""The holder's loop. Its arguments are its listening socket's descriptor, and its roster's path."""

import fcntl
import io
import os
import select
import socket
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from cosmic.protocol import frames
from cosmic.protocol.frames import Kind
from cosmicd.streams.holder.shell import BUFFER, Peer, Shell
from cosmicd.streams.holder.wire import HEADER_BYTES, is_few_keys, unpack

IDLE_EXIT_S = 20.0
ENDED_KEPT_S = 3600.0
"""A client that was away when its shell ended can still fetch the last output for this long."""


class Holder:
    def __init__(self, listener: socket.socket, roster_path: str) -> None:
        self._roster = os.open(roster_path, os.O_RDWR | os.O_CREAT, 0o600)
        """The jobs that have shells. Once it is unlocked, the daemon knows that they were lost."""
        fcntl.flock(self._roster, fcntl.LOCK_EX)
        self._listener = listener
        self._poll = select.epoll()
        self._poll.register(listener, select.EPOLLIN)
        self._watched: dict[int, tuple[Peer | Shell, int]] = {}
        self._shells: list[Shell] = []
        self._resting: dict[Shell, float] = {}
        """Shells that are not read from, each with when to look at it again."""

    def run(self) -> None:
        while True:
            wake_at = min(self._resting.values()) if self._resting else None
            timeout = IDLE_EXIT_S if wake_at is None else max(0, wake_at - time.monotonic())
            events = self._poll.poll(timeout, 32)
            for descriptor, ready in events:
                self._handle(descriptor, ready)
            if wake_at is not None and wake_at <= time.monotonic():
                for shell in list(self._resting):
                    self._apart(shell, self._settle)
            if not events:
                self._forget([each for each in self._shells if _long_ended(each)])
                if not self._shells and not self._watched:
                    return

    def _handle(self, descriptor: int, ready: int) -> None:
        if descriptor == self._listener.fileno():
            try:
                connection, _ = self._listener.accept()
            except OSError:
                time.sleep(0.1)
                return
            connection.setblocking(False)
            self._watch(connection, Peer(connection), select.EPOLLIN)
        elif descriptor in self._watched:
            owner, _ = self._watched[descriptor]
            if isinstance(owner, Shell):
                self._apart(owner, self._serve_shell, ready)
            else:
                self._serve_peer(owner, ready)

    def _apart(self, shell: Shell, serve: Callable[..., None], *arguments: int) -> None:
        """An error about one shell ends that shell alone."""
        try:
            serve(shell, *arguments)
        except Exception:
            traceback.print_exc()
            self._resting.pop(shell, None)
            for viewer in list(shell.viewers):
                self._drop(viewer.peer)
            if not shell.ended_at:
                self._end(shell)

    def _write_roster(self) -> None:
        jobs = " ".join({each.facts["job"] for each in self._shells if not each.ended_at}).encode()
        with suppress(OSError):
            os.ftruncate(self._roster, os.pwrite(self._roster, jobs, 0))

    def _watch(self, stream: socket.socket | io.FileIO, owner: Peer | Shell, events: int) -> None:
        descriptor = stream.fileno()
        _, before = self._watched.get(descriptor, (None, 0))
        if events == before:
            return
        if events:
            self._watched[descriptor] = owner, events
            (self._poll.modify if before else self._poll.register)(descriptor, events)
        else:
            del self._watched[descriptor]
            self._poll.unregister(descriptor)

    def _serve_shell(self, shell: Shell, ready: int) -> None:
        if ready & ~select.EPOLLOUT:
            output = shell.read_output()
            if output is None:
                self._end(shell)
            elif shell.echo(output) and ready == select.EPOLLIN:
                return
        self._settle(shell)

    def _end(self, shell: Shell) -> None:
        self._watch(shell.stream, shell, 0)
        shell.end()
        self._write_roster()

    def _settle(self, shell: Shell) -> None:
        """Move all that can move now, and say what to wait for."""
        if shell.keys:
            shell.type_keys()
        for viewer in list(shell.viewers):
            viewer.catch_up()
            self._flush(viewer.peer)
        self._resting.pop(shell, None)
        if shell.ended_at:
            return
        if (until := shell.held_up_until()) > time.monotonic():
            self._resting[shell] = until
        reading = 0 if shell in self._resting else select.EPOLLIN
        self._watch(shell.stream, shell, reading | (select.EPOLLOUT if shell.keys else 0))

    def _flush(self, peer: Peer) -> None:
        try:
            if peer.outgoing:
                del peer.outgoing[: peer.connection.send(peer.outgoing)]
        except BlockingIOError:
            pass
        except OSError:
            peer.outgoing.clear()  # its end is noticed on reading, after its last keys
        self._watch(peer.connection, peer, select.EPOLLIN | (select.EPOLLOUT * bool(peer.outgoing)))

    def _drop(self, peer: Peer) -> None:
        self._watch(peer.connection, peer, 0)
        peer.connection.close()
        if peer.viewer:
            peer.viewer.shell.viewers.remove(peer.viewer)

    def _serve_peer(self, peer: Peer, ready: int) -> None:
        try:
            if ready & ~select.EPOLLOUT and self._read(peer) and ready == select.EPOLLIN:
                return
            if not peer.viewer:
                self._flush(peer)
        except BlockingIOError:
            pass
        except Exception as error:
            # Whatever one connection does wrong, every shell must live on.
            if not isinstance(error, ConnectionError):
                traceback.print_exc()
            self._drop(peer)
        if peer.viewer:
            self._apart(peer.viewer.shell, self._settle)

    def _read(self, peer: Peer) -> bool:
        """Whether it was a keystroke that has gone straight on, and left nothing to settle."""
        if peer.viewer:
            data = BUFFER.receive(peer.connection)
        else:
            data, descriptors, _, _ = socket.recv_fds(peer.connection, 4096, 2)
            peer.descriptors += descriptors
        if not data:
            raise ConnectionResetError
        if peer.viewer and not peer.incoming and is_few_keys(data):
            return peer.viewer.shell.type_at_once(peer.viewer, data[HEADER_BYTES + 1 :])
        peer.incoming += data
        for frame in unpack(peer.incoming):
            viewer = peer.viewer
            if viewer is None:
                self._answer(peer, frames.value_of(frame))
            elif frame[0] == Kind.STDIN:
                if len(viewer.shell.keys) > 8 * frames.WINDOW:
                    raise ConnectionAbortedError
                viewer.shell.take_keys(viewer, frame[1:])
            elif frame[0] == Kind.ACK:
                viewer.acknowledged = int(frame[1:])
            elif frame[0] == Kind.EOF and viewer.told_end:
                self._forget([viewer.shell])
        return False

    def _answer(self, peer: Peer, request: dict[str, Any]) -> None:
        shells = [shell for shell in self._shells if shell.facts["job"] == request["job"]]
        if request["do"] == "adopt":
            stream, *log = peer.descriptors
            number = max((shell.number for shell in shells), default=0) + 1
            facts = {**request["facts"], "job": request["job"]}
            shell = Shell(number, facts, io.FileIO(stream, "r+"), log[0] if log else None)
            self._shells.append(shell)
            self._write_roster()
            peer.viewer = shell.add_viewer(peer, request["client"], 0)
        elif request["do"] == "attach" and (chosen := _choose(shells, request)):
            # Its earlier connection may not have noticed yet that it is dead.
            for viewer in [each for each in chosen.viewers if each.client == request["client"]]:
                self._drop(viewer.peer)
            peer.viewer = chosen.add_viewer(peer, request["client"], request["offset"])
        elif request["do"] == "count":
            owners = [shell.facts["owner"] for shell in self._shells if not shell.ended_at]
            peer.send(frames.message(Kind.OPEN, owners.count(request["owner"])))
        elif request["do"] == "list":
            listed = [shell.describe() for shell in shells]
            peer.send(frames.message(Kind.OPEN, listed))
        else:
            if request["do"] == "forget":
                self._forget(
                    [each for each in shells if each.number in request["numbers"] and each.ended_at]
                )
            peer.send(frames.message(Kind.OPEN, None))

    def _forget(self, shells: list[Shell]) -> None:
        self._shells = [shell for shell in self._shells if shell not in shells]


def _long_ended(shell: Shell) -> bool:
    return shell.ended_at is not None and time.time() - shell.ended_at > ENDED_KEPT_S


def _choose(shells: list[Shell], request: dict[str, Any]) -> Shell | None:
    if request["offset"] is not None:
        fitting = [shell for shell in shells if request["client"] in shell.keys_from]
    elif request["number"] is not None:
        fitting = [shell for shell in shells if shell.number == request["number"]]
    else:
        here = [shell for shell in shells if shell.facts["shard"] == request["shard"]]
        fitting = [shell for shell in here if not shell.viewers and not shell.ended_at]
    return max(fitting, key=lambda shell: shell.active_at, default=None)


if __name__ == "__main__":
    # The second process belongs to nobody, so the daemon has no child to reap.
    if not os.fork():
        Holder(socket.socket(fileno=int(sys.argv[1])), sys.argv[2]).run()
