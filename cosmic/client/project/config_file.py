"""Reading job.config.json. The daemon validates its fields."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from cosmic.protocol.errors import Invalid, NotFound, TooLarge

DEFAULT_FILE = Path("job.config.json")
MAX_BYTES = 1 << 20


def read_config(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except FileNotFoundError as error:
        raise NotFound(
            f"There is no {path} here. Run `cosmicac jobs init` to make one, or name one with -f."
        ) from error
    if len(content) > MAX_BYTES:
        raise TooLarge(f"{path} is over {MAX_BYTES >> 20} MiB, which no job's config is.")
    try:
        config = json.loads(content, object_pairs_hook=_without_repeats, parse_constant=str)
    except json.JSONDecodeError as error:
        raise Invalid(_syntax_error(path, error)) from error
    except UnicodeDecodeError as error:
        raise Invalid(f"{path} is not Unicode text. Save it as UTF-8.") from error
    except RecursionError as error:
        raise Invalid(f"{path} is nested too deeply to be a job's config.") from error
    except ValueError as error:
        raise Invalid(f"{path}: {error}") from error
    if not isinstance(config, dict):
        raise Invalid(f'{path} should hold one object, like {{"image": "ubuntu:24.04"}}.')
    if isinstance(config.get("mounts"), list):
        config["mounts"] = [anchor_mount(mount, path.parent) for mount in config["mounts"]]
    for field in ("env_file", "requirements_file", "dockerfile"):
        if isinstance(config.get(field), str):
            config[field] = str(path.parent / os.path.expanduser(config[field]))
    if "image" in config:
        config["image"] = anchor_image(config["image"], path.parent)
    return config


def anchor_image(image: Any, folder: Path) -> Any:
    """Make the path of a .sif image absolute, starting from `folder`. Leave other images alone."""
    if isinstance(image, str) and image.endswith(".sif") and not image.startswith("~"):
        return os.path.abspath(folder / image)
    return image


def anchor_mount(mount: Any, folder: Path) -> Any:
    """Make a mount's relative source absolute, since the daemon has its own working directory."""
    if isinstance(mount, dict) and isinstance(mount.get("source"), str):
        return {**mount, "source": anchor_mount(mount["source"], folder)}
    if isinstance(mount, str):
        source, colon, rest = mount.partition(":")
        if source.split("/")[0] in (".", "..") or ("/" in source and source[0] not in "/~"):
            return os.path.abspath(folder / source) + colon + rest
    return mount


def mounts_workspace(config: dict[str, Any]) -> bool:
    """Return whether the config mounts something at /workspace."""
    mounts = config.get("mounts")
    return any(
        "/workspace" in [str(target).rstrip("/") for target in targets]
        for mount in (mounts if isinstance(mounts, list) else [])
        for targets in [
            [mount.get("target")] if isinstance(mount, dict) else str(mount).split(":")[1:]
        ]
    )


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    seen: dict[str, Any] = {}
    for key, value in pairs:
        if key in seen:
            raise ValueError(f"the key {key!r} is given twice. Keep one.")
        seen[key] = value
    return seen


def _syntax_error(path: Path, error: json.JSONDecodeError) -> str:
    """Return a message for a JSON syntax error, with its line and the likely fix."""
    text = error.doc
    if not text.strip():
        return f"{path} is empty. Run `cosmicac jobs init` to fill it in."
    before, after, line = text[: error.pos].rstrip(), text[error.pos :], error.lineno
    if "trailing comma" in error.msg or (before.endswith(",") and after[:1] in ("}", "]")):
        line = line if "trailing comma" in error.msg else before.count("\n") + 1
        fix = "JSON allows no comma after the last item. Remove it."
    elif after.startswith(("//", "/*", "#")):
        fix = "JSON allows no comments. Remove it."
    elif set(text.split("\n")[line - 1]) & set("\u201c\u201d\u201e\u2018\u2019"):
        fix = 'JSON needs straight quotes ("), and this line has curly ones. Replace them.'
    elif after.startswith("'"):
        fix = 'JSON needs double quotes ("), and this line has single ones. Replace them.'
    elif after[:1].isspace() and after[0] not in "\r\n\t":
        fix = f"there is a special space (U+{ord(after[0]):04X}). Type an ordinary one."
    elif after.startswith(("True", "False", "None")):
        fix = "JSON spells these true, false and null."
    else:
        fix = f"this is not valid JSON. {error.msg.removesuffix(' at')} at column {error.colno}."
    return f"{path}, line {line}: {fix}"
