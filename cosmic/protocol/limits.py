"""Limits that the client checks early, and the daemon enforces."""

MAX_UPLOAD_BYTES = 1 << 30
MAX_UPLOAD_FILES = 100_000
NEVER_SENT = frozenset({".git", "__pycache__"})
"""The names of files and folders that are left out of uploads and results."""
USE_A_VOLUME = (
    "Mount large data instead: `cosmicac volumes create NAME`, `cosmicac volumes cp FOLDER NAME:`, "
    "and then --mount NAME."
)
