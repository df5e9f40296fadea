"""What a script's user is told."""

import os
from contextlib import suppress


def say(text: str) -> None:
    # Not through sys.stderr, whose lock a signal or a fork could find taken. And a log on a full
    # disk must not end the training.
    with suppress(OSError):
        os.write(2, f"cosmicac: {text}\n".encode(errors="replace"))
