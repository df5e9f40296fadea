"""Messages from the training library to the user, on stderr."""

import os
from contextlib import suppress


def say(text: str) -> None:
    # This bypasses sys.stderr, whose lock may be held during a signal or a fork. Errors are
    # ignored, because a log on a full disk must not end the training.
    with suppress(OSError):
        os.write(2, f"cosmicac: {text}\n".encode(errors="replace"))
