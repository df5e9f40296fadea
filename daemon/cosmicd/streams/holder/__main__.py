"""The holder's event loop.

Its arguments are the descriptor of its listening socket, and the path of its roster: the file that
lists the jobs that have shells.
"""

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
"""How long an ended shell is kept, so that a client that was away can fetch its last output."""


class Holder:
    """Serves all shells, and the daemon's connections to them, from one epoll loop."""

    def __init__(self, listener: socket.socket, roster_path: str) -> None:
        self._roster = os.open(roster_path, os.O_RDWR | os.O_CREAT, 0o600)
        """The file of jobs that have shells. If it is unlocked, those shells have been lost."""
        fcntl.flock(self._roster, fcntl.LOCK_EX)
        self._listener = listener
        self._poll = select.epoll()
        self._poll.register(listener, select.EPOLLIN)
        self._watched: dict[int, tuple[Peer | Shell, int]] = {}
        self._shells: list[Shell] = []
        self._paused: dict[Shell, float] = {}
        """The shells that are not being read, each with the time at which to check it again."""

    def run(self) -> None:
        while True:
            wake_at = min(self._paused.values()) if self._paused else None
            timeout = IDLE_EXIT_S if wake_at is None else max(0, wake_at - time.monotonic())
            events = self._poll.poll(timeout, 32)
            for descriptor, ready in events:
                self._handle(descriptor, ready)
            if wake_at is not None and wake_at <= time.monotonic():
                for shell in list(self._paused):
                    self._run_isolated(shell, self._advance)
            if not events:
                self._forget([shell for shell in self._shells if _is_expired(shell)])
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
                self._run_isolated(owner, self._serve_shell, ready)
            else:
                self._serve_peer(owner, ready)

    def _run_isolated(self, shell: Shell, serve: Callable[..., None], *arguments: int) -> None:
        """Call `serve` for a shell, so that an error ends only that shell."""
        try:
            serve(shell, *arguments)
        except Exception:
            traceback.print_exc()
            self._paused.pop(shell, None)
            for viewer in list(shell.viewers):
                self._drop(viewer.peer)
            if not shell.ended_at:
                self._end(shell)

    def _write_roster(self) -> None:
        jobs = " ".join(
            {shell.facts["job"] for shell in self._shells if not shell.ended_at}
        ).encode()
        with suppress(OSError):
            os.ftruncate(self._roster, os.pwrite(self._roster, jobs, 0))

    def _watch(self, stream: socket.socket | io.FileIO, owner: Peer | Shell, events: int) -> None:
        """Set the epoll events to wait for on a stream. With 0, stop watching it."""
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
        self._advance(shell)

    def _end(self, shell: Shell) -> None:
        self._watch(shell.stream, shell, 0)
        shell.end()
        self._write_roster()

    def _advance(self, shell: Shell) -> None:
        """Pass on a shell's pending input and output, then set the events to wait for."""
        if shell.keys:
            shell.type_keys()
        for viewer in list(shell.viewers):
            viewer.catch_up()
            self._flush(viewer.peer)
        self._paused.pop(shell, None)
        if shell.ended_at:
            return
        if (until := shell.paused_until()) > time.monotonic():
            self._paused[shell] = until
        reading = 0 if shell in self._paused else select.EPOLLIN
        self._watch(shell.stream, shell, reading | (select.EPOLLOUT if shell.keys else 0))

    def _flush(self, peer: Peer) -> None:
        try:
            if peer.outgoing:
                del peer.outgoing[: peer.connection.send(peer.outgoing)]
        except BlockingIOError:
            pass
        except OSError:
            peer.outgoing.clear()  # reading notices the disconnect, after the last keys
        writing = select.EPOLLOUT if peer.outgoing else 0
        self._watch(peer.connection, peer, select.EPOLLIN | writing)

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
            self._run_isolated(peer.viewer.shell, self._advance)

    def _read(self, peer: Peer) -> bool:
        """Read and handle a peer's frames.

        Returns True if they were just a keystroke that went straight to the shell, so that nothing
        is left to do.
        """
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
        """Answer a request from the daemon: adopt, attach, count, list or forget."""
        shells = [shell for shell in self._shells if shell.facts["job"] == request["job"]]
        if request["do"] == "adopt":
            stream, *log = peer.descriptors
            number = max((shell.number for shell in shells), default=0) + 1
            facts = {**request["facts"], "job": request["job"]}
            shell = Shell(number, facts, io.FileIO(stream, "r+"), log[0] if log else None)
            self._shells.append(shell)
            self._write_roster()
            peer.viewer = shell.add_viewer(peer, request["client"], 0)
        elif request["do"] == "attach" and (chosen := _choose_shell(shells, request)):
            # The client's earlier connection may be dead without having been closed yet.
            for viewer in [other for other in chosen.viewers if other.client == request["client"]]:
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
                    [
                        shell
                        for shell in shells
                        if shell.number in request["numbers"] and shell.ended_at
                    ]
                )
            peer.send(frames.message(Kind.OPEN, None))

    def _forget(self, shells: list[Shell]) -> None:
        self._shells = [shell for shell in self._shells if shell not in shells]


def _is_expired(shell: Shell) -> bool:
    return shell.ended_at is not None and time.time() - shell.ended_at > ENDED_KEPT_S


def _choose_shell(shells: list[Shell], request: dict[str, Any]) -> Shell | None:
    """Return the shell that an attach request means, if any.

    A resuming client gets the shell that it had, and a number picks that shell. Otherwise it is the
    shard's most recently active shell that is running and has no viewer.
    """
    if request["offset"] is not None:
        candidates = [shell for shell in shells if request["client"] in shell.keys_from]
    elif request["number"] is not None:
        candidates = [shell for shell in shells if shell.number == request["number"]]
    else:
        in_shard = [shell for shell in shells if shell.facts["shard"] == request["shard"]]
        candidates = [shell for shell in in_shard if not shell.viewers and not shell.ended_at]
    return max(candidates, key=lambda shell: shell.active_at, default=None)


if __name__ == "__main__":
    # The forked process is orphaned, so the daemon has no child to reap.
    if not os.fork():
        Holder(socket.socket(fileno=int(sys.argv[1])), sys.argv[2]).run()
