"""A terminal that tests type on and read."""

import shlex
import signal
from contextlib import suppress

import pexpect
import pyte

from harness import PATIENCE_S, SLEEPER


class Terminal:
    """A real PTY, and a terminal emulator that shows what a person would see on it."""

    def __init__(self, machine, argv, rows, columns):
        self.child = pexpect.spawn(
            argv[0],
            argv[1:],
            cwd=machine.cwd,
            env=machine.env,
            dimensions=(rows, columns),
            preexec_fn=machine.become_user,
            timeout=PATIENCE_S,
            maxread=1 << 16,
            use_poll=True,
        )
        self.child.delaybeforesend = None
        self.child.logfile_read = self
        self.output = bytearray()
        self._screen = pyte.Screen(columns, rows)
        self._emulator, self._shown = pyte.ByteStream(self._screen), 0

    def write(self, data):
        self.output += data

    def flush(self):
        pass

    def screen(self):
        if not self.child.closed:
            with suppress(pexpect.TIMEOUT, pexpect.EOF):
                self.child.read_nonblocking(1 << 16, 0.05)
        self._emulator.feed(bytes(self.output[self._shown :]))
        self._shown = len(self.output)
        return "\n".join(self._screen.display)

    def type(self, keys):
        self.child.send(keys.encode() if isinstance(keys, str) else keys)

    def expect(self, pattern):
        self.child.expect(pattern.encode())
        return self.child.match

    def ask(self, line, pattern):
        self.type(f"{line}\r")
        return self.expect(pattern)

    def interrupt_sleep(self):
        """Run a long command, and press Ctrl-C once it, and not the shell, would get the signal."""
        self.ask(shlex.join(SLEEPER), "2up")
        self.type("\x03")

    def wait(self):
        if self.child.isalive() or not self.child.closed:
            self.child.expect(pexpect.EOF)
            self.child.close()
        return self.child.exitstatus

    def kill(self):
        self.child.kill(signal.SIGKILL)
