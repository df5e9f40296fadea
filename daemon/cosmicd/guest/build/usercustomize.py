"""Makes a plain `pip install` go to the user's folder, where a job's root disk does not last.

PIP_USER=1 for the whole job would break pip in a virtual environment, and with --target. Any
Python in the job imports this at its start, so it keeps to what all of them can parse.
"""

import os
import sys

with open("/proc/self/cmdline", "rb") as _file:
    _words = _file.read().split(b"\0")
_is_pip = any(os.path.basename(word).rstrip(b".0123456789") == b"pip" for word in _words[1:3])
_has_destination = any(
    word.startswith((b"-t", b"--target", b"--prefix", b"--root=")) for word in _words
)
_in_venv = sys.prefix != getattr(sys, "base_prefix", sys.prefix) or (
    # Where a pod's disk is kept, each of conda's environments can have its own packages.
    os.environ.get("CONDA_PREFIX") == sys.prefix and os.path.exists("/.cosmic/disk/saved")
)
if (
    os.environ.get("PYTHONUSERBASE")
    and _is_pip
    and b"install" in _words
    and not (_has_destination or _in_venv or b"--root" in _words)
):
    os.environ.setdefault("PIP_USER", "1")
