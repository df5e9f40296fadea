"""A run's folders, its rank, and the name that sets it apart from other runs in those folders."""

from __future__ import annotations

import hashlib
import json
import os
import re
import sys
from collections import Counter
from pathlib import Path

_LOCAL = "cosmic-runs"
_FIRST_RANK = "COSMIC_FIRST_RANK"
_completed: Counter[str] = Counter()


def folder(variable: str, local_name: str) -> Path:
    """Create and return the folder that `variable` names, or else cosmic-runs/`local_name`.

    The path is absolute, since the script may change its working directory.
    """
    configured = os.environ.get(variable)
    path = Path(configured or Path(_LOCAL, local_name)).absolute()
    path.mkdir(parents=True, exist_ok=True)
    if not configured and not (ignore := path.parent / ".gitignore").exists():
        # This keeps it out of commits, and out of the folder that a job is given.
        ignore.write_text("*\n")
    return path


def _command() -> list[str]:
    script, *arguments = sys.argv or [""]
    # The module's path is absolute, where argv's depends on the directory at this moment.
    script = getattr(sys.modules.get("__main__"), "__file__", script)
    same_in_all_ranks = (
        argument for argument in arguments if not re.match("--local[-_]rank=", argument)
    )
    # Lightning's first rank starts the others, and gives each more arguments under Hydra.
    parent, *parents_command = json.loads(os.environ.get(_FIRST_RANK) or "[null]")
    if parent == os.getppid() and os.environ.get("LOCAL_RANK", "0") != "0":
        return list(parents_command)
    return [os.path.abspath(script), *same_in_all_ranks]


def share_command() -> None:
    """Have the ranks that this process starts name their runs as it does."""
    if os.environ.get("LOCAL_RANK", "0") == "0":
        os.environ[_FIRST_RANK] = json.dumps([os.getpid(), *_command()])


def told_to_resume() -> bool | None:
    """Return RESUME_FROM_CHECKPOINT as a bool, or None if it is unset, as outside a job."""
    answers = {"true": True, "1": True, "false": False, "0": False}
    return answers.get(os.environ.get("RESUME_FROM_CHECKPOINT", "").lower())


def rank_and_size() -> tuple[int, int]:
    """Return this process's rank and the world size, from the variables that torchrun sets."""
    return int(os.environ.get("RANK") or 0), int(os.environ.get("WORLD_SIZE") or 1)


def script_name() -> str:
    return re.sub(r"\W+", "_", Path(_command()[0]).stem, flags=re.ASCII)[:60] or "python"


def run_name(given: str | None) -> str:
    """Validate and return the given run name, or derive one from the script and its arguments."""
    if given is not None:
        if not re.fullmatch(r"\w[\w.=-]{0,99}", given, re.ASCII):
            raise ValueError(
                f"{given!r} cannot name a run. Use up to 100 letters, digits and `_.=-`, "
                "beginning with a letter or digit."
            )
        return given
    parts = [*_command(), str(_completed[script_name()])]
    digest = hashlib.sha256(os.fsencode("\0".join(parts))).hexdigest()
    return f"{script_name()}-{digest[:8]}"


def note_completed() -> None:
    """Count a completed run, so that the script's next run in this process gets a new name."""
    _completed[script_name()] += 1
