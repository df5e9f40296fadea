"""The modes that a program has left a terminal in, followed through its output."""

import re

# DEC private modes and their state in a fresh terminal: cursor keys, wrapping, the cursor,
# mouse and focus reports, the alternate screen, bracketed paste.
_DEFAULT_MODES = dict.fromkeys([1, 47, 1000, 1002, 1003, 1004, 1006, 1047, 1049, 2004], False)
_DEFAULT_MODES.update({7: True, 25: True})
_SWITCH = re.compile(rb"\x1b\[\?([\d;]{1,40})([hl])")
_LONGEST_SWITCH = 44


class Modes:
    """A tracker of the terminal modes that a program's output switches on and off."""

    def __init__(self) -> None:
        self._state = dict(_DEFAULT_MODES)
        self._tail = b""

    def feed(self, output: bytes | bytearray) -> None:
        if b"\x1b" not in output and b"\x1b" not in self._tail:
            return
        output = self._tail + output
        for numbers, letter in _SWITCH.findall(output):
            for number in map(int, filter(None, numbers.split(b";"))):
                if number in _DEFAULT_MODES:
                    self._state[number] = letter == b"h"
        # A sequence may be cut in two. Seeing the last few whole ones again does no harm.
        self._tail = output[-_LONGEST_SWITCH:]

    def _switches(self, undo: bool) -> bytes:
        return b"".join(
            b"\x1b[?%d%s" % (number, b"h" if on != undo else b"l")
            for number, on in self._state.items()
            if on != _DEFAULT_MODES[number]
        )

    def enter(self) -> bytes:
        """Return the escape sequences that put a fresh terminal in these modes."""
        return self._switches(undo=False)

    def leave(self) -> bytes:
        """Return the escape sequences that put the terminal back in its default modes."""
        # Resetting the scroll region moves the cursor, so that is saved around it.
        return b"\x1b7\x1b[r\x1b8" + self._switches(undo=True) + b"\x1b[m\x1b>"
