"""The user's own terminal: its size, raw mode, and putting it back."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from typing import NoReturn

from cosmic.cli.options import RemoteExit
from cosmic.cli.ui import output
from cosmic.cli.ui.signals import available_signals
from cosmic.client.streams.relay import Exit, Relay
from cosmic.client.streams.shell import TerminalRelay
from cosmic.protocol.frames import Kind

STDIN, STDOUT, STDERR = 0, 1, 2


def screen() -> dict[str, object]:
    """Return the terminal's size and type, as the daemon expects them."""
    columns, rows = os.get_terminal_size(STDIN) if os.isatty(STDIN) else (0, 0)
    return {"rows": rows or 24, "columns": columns or 80, "term": os.environ.get("TERM") or "xterm"}


def readable_stdin() -> int | None:
    """Return stdin's file descriptor, or None if it cannot be read.

    A background process must not read its terminal, because that would suspend it.
    """
    if sys.stdin is None:
        return None
    with suppress(OSError):
        if hasattr(os, "tcgetpgrp") and os.tcgetpgrp(STDIN) != os.getpgrp():
            return None
    return STDIN


@contextmanager
def handling(number: signal.Signals, handler: Callable[[], None]) -> Iterator[None]:
    """Install a signal handler for the duration of the block."""
    before = signal.signal(number, lambda number, frame: handler())
    try:
        yield
    finally:
        signal.signal(number, before)


@contextmanager
def passing_interrupts(relay: Relay) -> Iterator[None]:
    """Forward Ctrl-C to the remote command. The third press interrupts this process instead."""
    presses = 0

    def pass_on() -> None:
        nonlocal presses
        presses += 1
        if presses == 3:
            raise KeyboardInterrupt
        relay.post(Kind.SIGNAL, {"name": "INT"})

    with handling(signal.SIGINT, pass_on):
        yield


@contextmanager
def raw(relay: TerminalRelay, opened_with: dict[str, object]) -> Iterator[None]:
    """Put the terminal in raw mode and forward resizes. Restore it however the block ends."""

    def resized() -> None:
        relay.post(Kind.RESIZE, screen())

    with ExitStack() as undo:
        for number in available_signals("SIGTERM", "SIGHUP", "SIGQUIT"):
            undo.enter_context(handling(number, exit_for(number)))
        for number in available_signals("SIGWINCH"):
            undo.enter_context(handling(number, resized))
        if screen() != opened_with:
            resized()
        # Without termios there is no raw mode, so keys are sent a line at a time.
        if os.isatty(STDIN) and find_spec("termios"):
            undo.enter_context(_raw_mode(relay, resized))
        yield


@contextmanager
def _raw_mode(relay: TerminalRelay, resized: Callable[[], None]) -> Iterator[None]:
    import termios
    import tty

    def take_over() -> None:
        """Return to raw mode after a suspension, when the user's shell reset the terminal."""
        tty.setraw(STDIN, termios.TCSANOW)
        resized()

    settings = termios.tcgetattr(STDIN)
    try:
        with handling(signal.SIGCONT, take_over):
            # TCSANOW keeps any keys that were typed ahead.
            tty.setraw(STDIN, termios.TCSANOW)
            yield
    finally:
        with suppress(OSError, termios.error):
            termios.tcsetattr(STDIN, termios.TCSANOW, settings)
            if os.isatty(STDOUT):
                os.write(STDOUT, relay.modes.leave())


def exit_for(number: int) -> Callable[[], NoReturn]:
    """Return a signal handler that exits with the usual status for that signal."""

    def leave() -> NoReturn:
        raise RemoteExit(128 + number)

    return leave


def say_while_raw(text: str) -> None:
    os.write(STDERR, f"\r\n[cosmicac: {output.plain(text)}]\r\n".encode())


def exit_as(ended: Exit) -> NoReturn:
    """Exit with a remote command's status, after printing its note if it has one."""
    if ended.note:
        output.say(f"\n{ended.note}" if output.is_terminal(sys.stderr) else ended.note)
    raise RemoteExit(ended.code)
