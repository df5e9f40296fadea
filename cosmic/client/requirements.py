"""Reading a pip requirements file into lines that can be installed on another machine."""

from __future__ import annotations

import re
from pathlib import Path

from cosmic.errors import Invalid, NotFound

_INCLUDE = re.compile(r"(?:-r|--requirement)[ =]*(.+)")
_LOCAL = re.compile(r"(?:(?:-e|--editable)[ =]*)?(?:\.|file:)|-c|--constraint")


def read_requirements(file: Path, including: tuple[Path, ...] = ()) -> list[str]:
    """Files that it includes with -r are read too."""
    if file.resolve() in including:
        return []
    try:
        text = file.read_text("utf-8-sig")
    except FileNotFoundError as error:
        raise NotFound(f"There is no requirements file {file}.") from error
    except UnicodeDecodeError as error:
        raise Invalid(f"{file} is not UTF-8 text. Save it as UTF-8.") from error
    requirements = []
    for written in text.replace("\\\n", " ").splitlines():
        line = re.sub(r"(^|\s)#.*", "", written).strip()
        if included := _INCLUDE.fullmatch(line):
            requirements += read_requirements(
                file.parent / included[1], (*including, file.resolve())
            )
        elif _LOCAL.match(line):
            raise Invalid(
                f"{file}: {line!r} needs a file from this machine, and requirements are installed "
                "before any is sent. Remove the line; your own modules are sent with the job."
            )
        elif line:
            requirements.append(line)
    return requirements
