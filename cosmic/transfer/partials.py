"""The hidden names that files have until they are whole."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable

PREFIX = ".cosmic-partial-"
RESUME = "COSMIC.resume"
"""The pax header of a file that can be resumed: its content's offset, and its mtime in ns."""


def _digest(*facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]


def random_name() -> str:
    return f"{PREFIX}{os.urandom(6).hex()}"


def resumable_name(name: str, size: int, mtime_ns: int) -> str:
    """Return the name under which one version of a file grows, for a later copy to find."""
    return f"{PREFIX}{_digest(name)}-{_digest(size, mtime_ns)}"


def copies_of(files: Iterable[str], names: Iterable[str]) -> list[str]:
    """Return the names that belong to resumable copies of any version of these files."""
    partial = [name for name in names if name.startswith(PREFIX)]
    prefixes = {f"{PREFIX}{_digest(file)}" for file in files} if partial else set()
    return [name for name in partial if name.rpartition("-")[0] in prefixes]
