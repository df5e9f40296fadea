"""One run of the user's ssh: getting past its noise, and saying why it failed."""

from __future__ import annotations

import re
import shlex
import subprocess
import sys
import threading
from collections import deque
from pathlib import Path
from typing import IO, cast

from cosmic.client.transport.logins import SshAddress
from cosmic.protocol.errors import Conflict, CosmicError, Unauthorized, Unreachable

MARK = b"cosmicac-ssh "
"""The prefix of each line that our scripts print. A banner or a profile can print other lines."""
_QUIET_S = 2
_OPTIONS = (
    *("RemoteCommand=none", "ClearAllForwardings=yes", "ForwardAgent=no", "ForwardX11=no"),
    # A master of the user's is still used, with its second factor already given.
    "ControlMaster=no",
    # A link that has died is noticed in half a minute.
    *("ConnectTimeout=10", "ServerAliveInterval=10", "ServerAliveCountMax=3"),
)


def _script(name: str) -> bytes:
    """Return the shell script to run on the far machine.

    It is sent over stdin, since the user's own shell there may not quote as sh does.
    """
    common, body, wrapper = (
        Path(__file__).with_name(file).read_text() for file in ("common.sh", name, "as_login.sh")
    )
    return f"{{\nscript={shlex.quote(common + body)}\n{wrapper}}}\n".encode()


class Session:
    """An ssh process that runs one of our scripts on the far machine."""

    def __init__(self, url: str, script: str, prompts: bool) -> None:
        """Start ssh. With `prompts`, it may ask the terminal for a password, code or host key."""
        self._url, self._address = url, SshAddress.of(url)
        options = [*_OPTIONS, *(() if prompts else ["BatchMode=yes"])]
        argv = [
            "ssh",
            "-T",
            *(f"-o{option}" for option in options),
            *self._address.arguments(),
            "sh",
        ]
        pipe = subprocess.PIPE
        try:
            self.ssh = subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe)
        except FileNotFoundError as error:
            raise Conflict(f"{url} needs the ssh command. Install OpenSSH's client.") from error
        self.writer, self.reader = cast(IO[bytes], self.ssh.stdin), cast(IO[bytes], self.ssh.stdout)
        self._stderr_lines: deque[str] = deque(maxlen=50)
        self._is_shown, self._has_answered = False, False
        self._listener = threading.Thread(target=self._read_stderr, daemon=True)
        self._listener.start()
        if prompts:
            timer = threading.Timer(_QUIET_S, self._show_stderr)
            timer.daemon = True
            timer.start()
        self.send(_script(script))

    def send(self, data: bytes, last: bool = False) -> None:
        try:
            self.writer.write(data)
            self.writer.close() if last else self.writer.flush()
        except OSError:
            pass  # what ssh has said gives the cause

    def _read_stderr(self) -> None:
        for line in self.ssh.stderr or ():
            self._stderr_lines.append(
                text := re.sub(r"[\x00-\x1f\x7f-\x9f]", "", line.decode(errors="replace"))
            )
            if self._is_shown and not self._has_answered:
                print(text, file=sys.stderr, flush=True)

    def _show_stderr(self) -> None:
        """Start showing ssh's stderr, since a slow ssh may ask to open a link or touch a key."""
        self._is_shown = not self._has_answered and sys.stderr.isatty()
        for text in [*self._stderr_lines] if self._is_shown else ():
            print(text, file=sys.stderr, flush=True)

    def expect(self, wanted: str) -> None:
        """Read until the far end prints this word after `MARK`. If it ends first, raise why."""
        word = ""
        for line in self.reader:
            if line.startswith(MARK):
                word, self._has_answered = line[len(MARK) :].decode(errors="replace").strip(), True
                if word == wanted:
                    return
        self._has_answered = True
        self._listener.join(1)
        raise self._failure(word, [text for text in self._stderr_lines if text.strip()])

    def _failure(self, word: str, stderr: list[str]) -> CosmicError:
        """Return the error that explains ssh's end, from the script's last word and stderr."""
        host = self._address.host
        ssh = shlex.join(
            ["ssh", *(argument for argument in self._address.arguments() if argument != "--")]
        )
        install, last = f"`cosmicac login {self._url} --install`", "\n".join(stderr[-3:])
        if word == "no-python":
            return Conflict(
                f"{host} has no Python 3.10 or later on its PATH. Install one there, or load its "
                f"module in ~/.profile. Then run {install}."
            )
        if word == "no-cosmicac":
            return Conflict(f"cosmicac is not installed on {host}. {install} puts it in your home.")
        if word == "failed":
            return Conflict(
                f"cosmicac could not be installed on {host}, and nothing there was changed. Its "
                "pip needs to reach PyPI, or a mirror that `pip config` names.\n"
                + "\n".join(stderr[-8:])
            )
        if word == "found" and self.ssh.wait() != 255:
            return Conflict(f"The cosmicac on {host} is too old, or broken. Run {install}.\n{last}")
        if any("HOST IDENTIFICATION HAS CHANGED" in line for line in stderr):
            return Unauthorized(
                f"The host key of {host} is not the one that ssh knows, so nothing was sent. If "
                f"the machine was reinstalled, `{ssh}` says how to forget the old key."
            )
        if "Host key verification failed" in last:
            return Unauthorized(
                f"ssh does not know the host key of {host}. Run `{ssh}` in a terminal, check the "
                "fingerprint, and answer yes."
            )
        if not word and re.search(r"Permission denied \(|Too many authentication", last):
            return Unauthorized(
                f"{host} did not let ssh in: {stderr[-1]}\nAdd your key with ssh-copy-id; or, to "
                f"give a password or a code, run `cosmicac login {self._url}` in a terminal."
            )
        cause = stderr[-1].removeprefix("ssh: ").rstrip(".") if stderr else "ssh ended with no word"
        return Unreachable(f"Cannot reach {self._url}: {cause}. Check that `{ssh}` works.")
