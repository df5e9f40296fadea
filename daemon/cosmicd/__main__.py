"""Run the daemon. With --on-demand it is a private one that a command has started."""

import argparse
import fcntl
import gc
import os
import signal
import sys
import warnings
from contextlib import suppress

from cosmic import PROTOCOL, paths
from cosmic.protocol.errors import ALREADY_RUNNING, CosmicError
from cosmicd.lease import Lease

_ON_DEMAND = b"on-demand"


def _lock(on_demand: bool) -> bool:
    """Take the daemon's lock file. Return False if another daemon keeps it.

    A daemon that was started on purpose replaces one that a command started on demand.
    """
    lock = os.open(paths.daemon_lock(), os.O_RDWR | os.O_CREAT)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        holder = os.pread(lock, 64, 0).split()
        if on_demand or holder[1:2] != [_ON_DEMAND]:
            return False
        with suppress(ProcessLookupError):
            os.kill(int(holder[0]), signal.SIGTERM)
        fcntl.flock(lock, fcntl.LOCK_EX)
    # Clients of newer versions read this record too. It is padded, so that rewriting it needs no
    # new space on a full disk.
    record = b"%d %s %d" % (os.getpid(), _ON_DEMAND if on_demand else b"served", PROTOCOL)
    os.pwrite(lock, record.ljust(64), 0)
    return True


def _leave_out_unused_imports() -> None:
    """Block optional modules that FastAPI, uvicorn and requests would load, to save 4 MB."""
    for name in ("pydantic.v1", "watchfiles", "charset_normalizer", "chardet"):
        sys.modules[name] = None  # type: ignore[assignment]
    warnings.filterwarnings("ignore", "Unable to find acceptable character detection")


def main() -> int:
    parser = argparse.ArgumentParser("cosmicd")
    parser.add_argument("--on-demand", action="store_true")
    for setting in ("listen", "tls-certificate", "tls-key"):
        parser.add_argument(f"--{setting}", default=argparse.SUPPRESS)
    overrides = vars(parser.parse_args())
    on_demand, state = overrides.pop("on_demand"), paths.state_dir()
    try:
        state.mkdir(parents=True, exist_ok=True)
        state.chmod(0o700)
        (lease := Lease(state)).check()
        # The lock is taken before the slow imports, so a daemon that loses the race exits quickly.
        if not _lock(on_demand):
            if not on_demand:
                print(
                    "error: A daemon is running. `cosmicac daemon stop` ends it.", file=sys.stderr
                )
            return ALREADY_RUNNING if on_demand else 1
        lease.take()
        # Start-up makes many objects and little garbage. The server turns collection on again.
        gc.disable()
        _leave_out_unused_imports()
        from cosmicd.server import serve

        try:
            serve(state, overrides)
        finally:
            lease.release()
    except (CosmicError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    # Threads that wait on the engine cannot be interrupted, and nothing needs them to finish.
    code = main()
    sys.stderr.flush()
    os._exit(code)
