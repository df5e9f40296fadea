"""The command line: parse, call the client, print."""

import atexit
import gc
import sys


def start() -> None:
    # Importing makes many objects and no garbage, and what is left at exit needs no collecting.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        from cosmic.cli.main import main

        main()
    except KeyboardInterrupt:
        sys.exit(130)
