"""Tells torch and JAX, as they are imported, what share of a GPU the job has.

A variable alone would not do, since a torch that lacks the option refuses to start on it. Every
Python in the job imports this at its start, so it keeps to syntax that Python 2.7 can parse.
"""

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec

_OPTION = "per_process_memory_fraction"
_SETTINGS = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
_HEADERS = ("cuda/CUDAAllocatorConfig.h", "core/AllocatorConfig.h")


def _has_option(folder):
    # type: (str) -> bool
    """Return whether the torch in `folder` knows the option, judging by its C++ headers."""
    for name in _HEADERS:
        path = os.path.join(folder, "include/c10", name)
        if os.path.exists(path):
            with open(path, "rb") as header:
                if _OPTION.encode() in header.read():
                    return True
    return False


def _limit_torch_memory(fraction):
    # type: (str) -> None
    spec = PathFinder.find_spec("torch")
    if not (spec and spec.origin and _has_option(os.path.dirname(spec.origin))):
        return
    name = next((setting for setting in _SETTINGS if os.environ.get(setting)), _SETTINGS[0])
    current = os.environ.get(name, "")
    if _OPTION not in current:
        os.environ[name] = ",".join(filter(None, [current, _OPTION + ":" + fraction]))


class _ImportWatcher:
    """An import hook that finds no modules, and only sets variables before torch or JAX loads."""

    @staticmethod
    def find_spec(name, *rest):
        # type: (str, *object) -> None
        fraction = os.environ.get("COSMIC_GPU_FRACTION")
        if fraction and name == "torch":
            _limit_torch_memory(fraction)
        # JAX refuses to have both the variable's old name, which we set, and its new one.
        is_ours = os.environ.get("XLA_PYTHON_CLIENT_MEM_FRACTION", "") == fraction
        if name == "jax" and is_ours and "XLA_CLIENT_MEM_FRACTION" in os.environ:
            del os.environ["XLA_PYTHON_CLIENT_MEM_FRACTION"]


def _run_shadowed_sitecustomize():
    # type: () -> None
    """Run the image's own sitecustomize module, which this one hides."""
    here = os.path.realpath(os.path.dirname(__file__))
    others = [folder for folder in sys.path if os.path.realpath(folder) != here]
    spec = PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))


# python_path.sh can have this run under the name "pth".
if __name__ in ("sitecustomize", "pth"):
    sys.meta_path.insert(0, _ImportWatcher())
if __name__ == "sitecustomize":
    _run_shadowed_sitecustomize()
