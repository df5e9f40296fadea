"""In a job with a share of a card: tells torch and JAX of it as they are imported.

A variable alone would not do, since a torch that lacks the option refuses to start on it. This runs
on whatever Python the image has.
"""

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec

_OPTION = "per_process_memory_fraction"
_SETTINGS = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
_HEADERS = ("cuda/CUDAAllocatorConfig.h", "core/AllocatorConfig.h")


def _has_option(folder: str) -> bool:
    for name in _HEADERS:
        if os.path.exists(path := os.path.join(folder, "include/c10", name)):
            with open(path, "rb") as header:
                if _OPTION.encode() in header.read():
                    return True
    return False


def _tell_torch(fraction: str) -> None:
    found = PathFinder.find_spec("torch")
    if not (found and found.origin and _has_option(os.path.dirname(found.origin))):
        return
    name = next((each for each in _SETTINGS if os.environ.get(each)), _SETTINGS[0])
    if _OPTION not in (given := os.environ.get(name, "")):
        os.environ[name] = ",".join(filter(None, [given, f"{_OPTION}:{fraction}"]))


class _Watcher:
    @staticmethod
    def find_spec(name: str, *rest: object) -> None:
        fraction = os.environ.get("COSMIC_GPU_FRACTION")
        if fraction and name == "torch":
            _tell_torch(fraction)
        # JAX refuses to have both the old name, which is ours, and the new one.
        is_ours = os.environ.get("XLA_PYTHON_CLIENT_MEM_FRACTION", "") == fraction
        if name == "jax" and is_ours and "XLA_CLIENT_MEM_FRACTION" in os.environ:
            del os.environ["XLA_PYTHON_CLIENT_MEM_FRACTION"]


def _run_the_one_that_this_hides() -> None:
    here = os.path.dirname(__file__)
    found = PathFinder.find_spec("sitecustomize", [each for each in sys.path if each != here])
    if found and found.loader:
        found.loader.exec_module(module_from_spec(found))


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _Watcher())
    _run_the_one_that_this_hides()
