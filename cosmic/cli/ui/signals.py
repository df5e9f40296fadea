"""Signal helpers that also work on systems that lack some signals."""

import signal


def available_signals(*names: str) -> list[signal.Signals]:
    """Return the named signals that exist on this system."""
    return [getattr(signal, name) for name in names if hasattr(signal, name)]


def interrupt_on_sigterm() -> None:
    """Make SIGTERM and SIGHUP raise KeyboardInterrupt, so that clean-up removes a partial file."""
    for number in available_signals("SIGTERM", "SIGHUP"):
        signal.signal(number, signal.default_int_handler)
