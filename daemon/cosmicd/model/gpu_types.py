"""Which GPUs a type such as "h100" or "1g.10gb" means."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

from cosmicd.model.node import Gpu

_MAKER = {"nvidia", "geforce", "tesla", "quadro", "gpu"}
_GENERIC_WORDS = _MAKER | {"rtx", "gtx", "mig", "any"}
_DETAIL = re.compile(r"\d+gb|hbm\w*|sxm\d*|pcie|generation", re.IGNORECASE)


@lru_cache(maxsize=1024)
def _words(text: str) -> frozenset[str]:
    spaced = re.sub(r"\b([rg]tx)(?=\w)", r"\1 ", text.lower())
    return frozenset(re.findall(r"[^\s_-]+", spaced)) - _GENERIC_WORDS


def is_any(gpu_type: str | None) -> bool:
    """Return whether a GPU type names no particular model, as None, "any" and "nvidia" do."""
    return not _words(gpu_type or "")


def matches(gpu_type: str | None, gpu: Gpu) -> bool:
    """Return whether a GPU's name has every word of the type. A MIG slice needs its profile too."""
    wanted = _words(gpu_type or "")
    return wanted <= _words(gpu.name) and (gpu.profile is None or gpu.profile.lower() in wanted)


def short_type(gpu: Gpu) -> str:
    """Return a GPU's shortest usual name, such as "H100", "RTX 4090" or "1g.10gb"."""
    words = re.split("[ -]", gpu.name)
    kept = [word for word in words if word.lower() not in _MAKER and not _DETAIL.fullmatch(word)]
    return gpu.profile or " ".join(kept) or gpu.name


def census(gpus: Iterable[Gpu]) -> str:
    """Return a count of the GPUs by type, such as "H100 (2), 1g.10gb (2)"."""
    return ", ".join(f"{kind} ({count})" for kind, count in Counter(map(short_type, gpus)).items())


def by_type(gpus: Sequence[Gpu]) -> dict[str, list[Gpu]]:
    """Group GPUs by their short name.

    Models that share a short name, like the 40 GB and 80 GB A100, get their memory added to it.
    """
    names = defaultdict(set)
    for gpu in gpus:
        names[short_type(gpu)].add(gpu.name)
    groups = defaultdict(list)
    for gpu in sorted(gpus, key=lambda gpu: gpu.profile is not None):
        kind, size = short_type(gpu), re.search(r"\d+GB", gpu.name)
        told_apart = size and not gpu.profile and len(names[kind]) > 1
        groups[f"{kind} {size[0]}" if size and told_apart else kind].append(gpu)
    return groups
