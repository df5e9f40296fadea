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
from cosmic.cli.ui.signals import those_here
from cosmic.client.streams.relay import Exit, Relay
from cosmic.client.streams.shell import TerminalRelay
from cosmic.protocol.frames import Kind

STDIN, STDOUT, STDERR = 0, 1, 2


def screen() -> dict[str, object]:
    columns, rows = os.get_terminal_size(STDIN) if os.isatty(STDIN) else (0, 0)
    return {"rows": rows or 24, "columns": columns or 80, "term": os.environ.get("TERM") or "xterm"}


def readable_stdin() -> int | None:
    """None in the background of a terminal, where reading would suspend us."""
    if sys.stdin is None:
        return None
    with suppress(OSError):
        if hasattr(os, "tcgetpgrp") and os.tcgetpgrp(STDIN) != os.getpgrp():
            return None
    return STDIN


@contextmanager
def handling(number: signal.Signals, handler: Callable[[], None]) -> Iterator[None]:
    before = signal.signal(number, lambda number, frame: handler())
    try:
        yield
    finally:
        signal.signal(number, before)


@contextmanager
def passing_interrupts(relay: Relay) -> Iterator[None]:
    """Ctrl-C goes to the remote command. A third one gives up on it."""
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
    """Give the terminal over to the far end, and restore it however that ends."""

    def resized() -> None:
        relay.post(Kind.RESIZE, screen())

    with ExitStack() as undo:
        for number in those_here("SIGTERM", "SIGHUP", "SIGQUIT"):
            undo.enter_context(handling(number, exit_for(number)))
        for number in those_here("SIGWINCH"):
            undo.enter_context(handling(number, resized))
        if screen() != opened_with:
            resized()
        # With no termios, keys go a line at a time.
        if os.isatty(STDIN) and find_spec("termios"):
            undo.enter_context(_raw_mode(relay, resized))
        yield


@contextmanager
def _raw_mode(relay: TerminalRelay, resized: Callable[[], None]) -> Iterator[None]:
    import termios
    import tty

    def take_over() -> None:
        """While we were suspended, the user's own shell put its modes back."""
        tty.setraw(STDIN, termios.TCSANOW)
        resized()

    settings = termios.tcgetattr(STDIN)
    try:
        with handling(signal.SIGCONT, take_over):
            # Keys typed ahead are kept.
            tty.setraw(STDIN, termios.TCSANOW)
            yield
    finally:
        with suppress(OSError, termios.error):
            termios.tcsetattr(STDIN, termios.TCSANOW, settings)
            if os.isatty(STDOUT):
                os.write(STDOUT, relay.modes.leave())


def exit_for(number: int) -> Callable[[], NoReturn]:
    def leave() -> NoReturn:
        raise RemoteExit(128 + number)

    return leave


def say_while_raw(text: str) -> None:
    os.write(STDERR, f"\r\n[cosmicac: {output.plain(text)}]\r\n".encode())


def exit_as(ended: Exit) -> NoReturn:
    if ended.note:
        output.say(f"\n{ended.note}" if output.is_terminal(sys.stderr) else ended.note)
    raise RemoteExit(ended.code)
