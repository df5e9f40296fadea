"""The settings of the client's terminal, as arguments for stty."""

from collections.abc import Mapping

import asyncssh

_KEYS = {
    asyncssh.PTY_VINTR: "intr",
    asyncssh.PTY_VQUIT: "quit",
    asyncssh.PTY_VERASE: "erase",
    asyncssh.PTY_VKILL: "kill",
    asyncssh.PTY_VSUSP: "susp",
    asyncssh.PTY_WERASE: "werase",
}
_FLAGS = {
    asyncssh.PTY_IUTF8: "iutf8",
    asyncssh.PTY_IXON: "ixon",
    asyncssh.PTY_ECHO: "echo",
    asyncssh.PTY_ONLCR: "onlcr",
}
_KEY_NAMES = {code: f"^{chr(code ^ 64)}" for code in (*range(1, 32), 127)} | {255: "undef"}


def stty_arguments(modes: Mapping[int, int]) -> list[str]:
    """Return the stty arguments for the modes that people change and busybox's stty knows."""
    words = []
    for mode, value in modes.items():
        if mode in _KEYS and value in _KEY_NAMES:
            words += [_KEYS[mode], _KEY_NAMES[value]]
        elif mode in _FLAGS:
            words.append(_FLAGS[mode] if value else f"-{_FLAGS[mode]}")
    return words
