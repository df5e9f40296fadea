"""Keeping an image's ENTRYPOINT in a variable, since a job's container has our launcher instead.

Unlike the ENTRYPOINT itself, the variable lasts through every commit and export of the disk.
"""

import posixpath
import shlex
from typing import Any

from cosmicd.backends.docker.engine.connection import BUILT_FOR_LABEL, INSTALLATION_LABEL, JOB_LABEL

_VARIABLE = "COSMIC_IMAGE_ENTRYPOINT"


def variables_for(image: Any) -> list[str]:
    """Return the entry to add to the `Env` of what is made from `image`, unless it has that."""
    config = image["Config"]
    labels, words = config.get("Labels") or {}, list(config.get("Entrypoint") or ())
    is_from_dockerfile = BUILT_FOR_LABEL in labels and not labels.get(JOB_LABEL)
    is_our_commit = INSTALLATION_LABEL in labels and not is_from_dockerfile
    if is_our_commit or any(entry.startswith(f"{_VARIABLE}=") for entry in config.get("Env") or ()):
        return []
    if words and "/" in words[0]:
        words[0] = posixpath.normpath(posixpath.join(config.get("WorkingDir") or "/", words[0]))
    return [f"{_VARIABLE}={shlex.join(words)}"]
