"""The socket under one of docker-py's replies, which it keeps private."""

import io
import os
from typing import Any


def take_socket(reply: Any) -> io.FileIO:
    """Take the socket from the reply to a call with `socket=True`.

    The reply is closed, and the returned stream outlives it.
    """
    with reply._sock as taken, reply._response:
        return io.FileIO(os.dup(taken.fileno()), "r+")
