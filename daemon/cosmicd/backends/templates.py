"""The images that cosmicac builds itself, from the folders under images/."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

FOLDER = Path(__file__).parent.parent / "images"


@dataclass(frozen=True)
class Template:
    """A base image, and a folder whose setup.sh is run on top of it."""

    description: str
    base: str
    folder: Path


def load_templates(bases: Mapping[str, str]) -> dict[str, Template]:
    templates = {}
    for dockerfile in sorted(FOLDER.glob("*/Dockerfile")):
        text, name = dockerfile.read_text(), dockerfile.parent.name
        (base,) = re.findall(r"^ARG BASE=(\S+)", text, re.MULTILINE)
        description = text.splitlines()[0].lstrip("# ")
        templates[name] = Template(description, bases.get(name, base), dockerfile.parent)
    return templates
