"""Logged records of metrics."""

from __future__ import annotations

import json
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


def record_in(line: bytes) -> dict[str, Any] | None:
    """Return the record in a line of metrics.jsonl, or None if that is no JSON object."""
    try:
        record = json.loads(line) if line else None
    except (ValueError, RecursionError):
        return None
    return flattened(record) if isinstance(record, dict) else None
