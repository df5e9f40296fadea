"""The fields of a config that are about the client's machine."""

from __future__ import annotations

import io
import os
import re
from collections import ChainMap
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cosmic.client.job import Job, reference
from cosmic.client.project.text_files import read_text
from cosmic.protocol.errors import Invalid
from cosmic.rules.secret_variables import is_credential

if TYPE_CHECKING:
    from cosmic.client.project.recipes import Recipe

_MAX_EXPANDED_LENGTH = 1 << 20


def asks_for_upload(config: Mapping[str, Any]) -> bool:
    upload = config.get("upload")
    return upload is True or (upload is None and config.get("workspace") == "upload")


def with_environment(config: Mapping[str, Any]) -> tuple[dict[str, Any], Recipe | None]:
    """Read the config's `requirements_file` or `dockerfile`, and take those fields out.

    Returns the rest of the config, and the recipe if one is needed. A plain list of packages is
    added to `requirements` instead.
    """
    rest = dict(config)
    listing, dockerfile = rest.pop("requirements_file", None), rest.pop("dockerfile", None)
    listings = [] if listing is None else listing if isinstance(listing, list) else [listing]
    if not all(isinstance(file, str | os.PathLike) for file in (*listings, dockerfile or "")):
        raise Invalid("requirements_file, dockerfile: should be the name of a file.")
    build_args, target = rest.pop("build_args", None) or {}, rest.pop("build_target", None)
    if (build_args or target) and not dockerfile:
        raise Invalid(
            "build_args, build_target: these are for a Dockerfile. Add --dockerfile FILE."
        )
    if not listings and not dockerfile:
        return rest, None
    from cosmic.client.project import recipes

    parsed = recipes.of_requirements_files([Path(file).expanduser() for file in listings])
    if isinstance(parsed, list) and isinstance(listed := rest.get("requirements", []), list):
        rest["requirements"] = [*listed, *parsed]
    if not dockerfile:
        return rest, None if isinstance(parsed, list) else parsed
    if not isinstance(parsed, list):
        raise Invalid(
            f"{parsed.file} cannot be added to a Dockerfile's image. Install it in {dockerfile}."
        )
    recipe = recipes.of_dockerfile(Path(dockerfile).expanduser())
    recipe.options = {"build_args": build_args, "target": target}
    return rest, recipe


def resolved(config: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the config with the values filled in that only the client knows.

    Jobs become ids, the user "me" becomes UID:GID, and `env_file` is read into `env`, whose own
    values win.
    """
    rest = dict(config)
    for name in ("after", "inputs"):
        jobs = [value] if isinstance(value := config.get(name), Job) else value
        if isinstance(jobs, list | tuple):
            rest[name] = [*map(reference, jobs)]
    if config.get("user") == "me":
        rest["user"] = f"{os.getuid()}:{os.getgid()}"
    file, env = rest.pop("env_file", None), config.get("env") or {}
    if file is None:
        return rest
    if not isinstance(file, str | os.PathLike) or not isinstance(env, Mapping):
        return config  # The daemon says what is wrong with it.
    return {**rest, "env": {**read_env_file(file), **env}}


def read_env_file(file: str | os.PathLike[str], earlier: Mapping[str, str] = {}) -> dict[str, str]:
    """Return the variables of a .env file.

    ${NAME} is taken from an earlier line, or else from `earlier`, or else from this process's
    environment.
    """
    from dotenv.parser import parse_stream
    from dotenv.variables import Variable, parse_variables

    text = read_text(Path(file).expanduser(), most_mib=1)
    env: dict[str, str] = {}
    # Unlike the library's dotenv_values, its parser tells of a line that it cannot read.
    for name, value, (written, line), failed in parse_stream(io.StringIO(text, newline=None)):
        line += written[: len(written) - len(written.lstrip())].count("\n")
        if failed or "\0" in written or not re.fullmatch(r"[A-Za-z_]\w*", name or "_", re.ASCII):
            raise Invalid(
                f"{file}, line {line}: write NAME=VALUE, with letters, digits and _ in the name, "
                "and close any quote."
            )
        if name and value is None and name not in os.environ:
            raise Invalid(f"{file}, line {line}: {name} is not set here. Write {name}=VALUE.")
        if name and value is None:
            env[name] = os.environ[name]
        elif name and value is not None:
            known = ChainMap(env, dict(earlier), os.environ)
            parts = list(parse_variables(value))
            # With the credential beside it, the daemon knows to hide a value that contains it.
            used = {part.name for part in parts if isinstance(part, Variable)} & known.keys()
            env |= {key: known[key] for key in sorted(used) if is_credential(key, known[key])}
            env[name] = "".join(part.resolve(known) for part in parts)
            if sum(map(len, env.values())) > _MAX_EXPANDED_LENGTH:
                raise Invalid(f"{file}, line {line}: with ${{NAME}} expanded, it passes 1 MiB.")
    return env
