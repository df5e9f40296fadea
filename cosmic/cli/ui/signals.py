"""Signals, of which some systems have only a few."""

import signal


def those_here(*names: str) -> list[signal.Signals]:
    return [getattr(signal, each) for each in names if hasattr(signal, each)]


def interrupt_when_ended() -> None:
    """As if by Ctrl-C, since ending by an exception removes a partial file."""
    for number in those_here("SIGTERM", "SIGHUP"):
        signal.signal(number, signal.default_int_handler)
