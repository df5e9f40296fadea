"""Logged records of metrics."""

from __future__ import annotations

from typing import Any

_MAX_DEPTH = 8


def flattened(record: dict[str, Any], depth: int = _MAX_DEPTH) -> dict[str, Any]:
    """Return a record with nested names joined, so that {"val": {"loss": 1}} has val/loss."""
    if not depth or dict not in map(type, record.values()):
        return record
    flat: dict[str, Any] = {}
    for name, value in record.items():
        if isinstance(value, dict) and value:
            inner = flattened(value, depth - 1)
            flat |= {f"{name[:300]}/{key}": item for key, item in inner.items()}
        else:
            flat[name] = value
    return flat
