"""daemon.toml."""

import sys
from pathlib import Path
from typing import Annotated

from pydantic import Field, ValidationError

from cosmic.errors import Invalid
from cosmicd.jobs.config import ImageName, Resources
from cosmicd.jobs.fields import AnyMount, Bytes, Env, InsidePath, Seconds, Section, Text, describe

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


class TemplateSettings(Section):
    base: ImageName


class Volume(Section):
    path: Text
    target: InsidePath | None = None
    read_only: bool = True


class Settings(Section):
    default_image: ImageName = "ubuntu:24.04"
    python_image: ImageName = "python:3.12-slim"
    env: Env = {}
    mounts: list[AnyMount] = []
    volumes: dict[str, Volume] = {}
    pools: dict[str, Resources] = {}
    log_limit: Annotated[Bytes, Field(ge=1 << 20)] = 256 << 20
    batch_retention: Annotated[Seconds, Field(gt=0)] | None = None
    templates: dict[str, TemplateSettings] = {}


def load_settings(path: Path) -> Settings:
    try:
        return Settings.model_validate(tomllib.loads(path.read_text("utf-8-sig")))
    except FileNotFoundError:
        return Settings()
    except ValidationError as error:
        raise Invalid(f"{path}: {describe(error.errors())}") from error
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise Invalid(f"{path} is not valid TOML in UTF-8: {error}") from error
