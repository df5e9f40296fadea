"""Limits that the client checks early, and the daemon enforces."""

MAX_UPLOAD_BYTES = 1 << 30
MAX_UPLOAD_FILES = 100_000
