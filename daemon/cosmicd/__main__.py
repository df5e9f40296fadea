"""Run the daemon. With --on-demand it is a private one that a command has started."""

import fcntl
import os
import sys

from cosmic import paths
from cosmic.errors import ALREADY_RUNNING, CosmicError


def main() -> int:
    state = paths.state_dir()
    try:
        state.mkdir(parents=True, exist_ok=True)
        state.chmod(0o700)
        # Taken before the slow imports, so that the losers of a race to start cost nothing.
        fcntl.flock(
            os.open(state / "daemon.lock", os.O_RDWR | os.O_CREAT), fcntl.LOCK_EX | fcntl.LOCK_NB
        )
        from cosmicd.server import serve

        serve(state)
    except BlockingIOError:
        if "--on-demand" not in sys.argv:
            print(
                "error: A daemon is running here. `cosmicac daemon stop` ends it.", file=sys.stderr
            )
        return ALREADY_RUNNING
    except (CosmicError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    # Threads that wait on the engine cannot be interrupted, and nothing needs them to finish.
    code = main()
    sys.stderr.flush()
    os._exit(code)
