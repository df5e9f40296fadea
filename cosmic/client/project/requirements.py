"""Reading a pip requirements file, only so far as to know which other files pip will want."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from cosmic.client.project.text_files import read_text
from cosmic.protocol.errors import Invalid, NotFound

_OPTION = re.compile(r"(?:(--[a-z-]+)[ =]*|(-[a-z])\s*)(.*)")
_SHORT = {"-r": "--requirement", "-c": "--constraint", "-e": "--editable", "-f": "--find-links"}
_URL = re.compile(r"[a-z][a-z0-9+.-]*://|\$\{", re.IGNORECASE)
_PATH = re.compile(r"(?:[\w.-]+(?:\[.*?\])?\s*@\s*(?=file:))?(?:file:)?([^\[;#]+?)(?:[\[;#]| --|$)")
_ARCHIVES = (".whl", ".zip", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar")
_NAMED = re.compile(r"[A-Za-z0-9][\w.-]*\s*(?:\[.*?\]\s*)?(?:$|[!~=]=|[<>(;@]|--)")


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield each line with its number, with continuations joined and comments removed."""
    pending, first = "", 1
    for number, line in enumerate([*text.splitlines(), ""], 1):
        first = first if pending else number
        if line.endswith("\\") and not line.lstrip().startswith("#"):
            pending += line[:-1]
            continue
        if whole := re.sub(r"(^|\s)#.*", "", pending + line).strip():
            yield first, whole
        pending = ""


@dataclass
class Requirements:
    """The lines of pip requirements, and the local files and variables that they refer to."""

    cwd: Path = Path()
    """The folder where pip will run, which local packages are relative to."""
    lines: list[str] = field(default_factory=list)
    """The lines, with included files expanded. They suffice unless `needs_files` is set."""
    needs_files: bool = False
    files: dict[Path, str] = field(default_factory=dict)
    """Files and folders that pip reads, each with the place that names it."""
    editable: dict[Path, str] = field(default_factory=dict)
    variables: set[str] = field(default_factory=set)

    def read(self, file: Path, named_at: str = "") -> Requirements:
        if os.path.abspath(file) not in map(os.path.abspath, self.files):
            text, self.files[file] = read_text(file), named_at or str(file)
            for number, line in _logical_lines(text):
                self.add(line, f"{file}, line {number}", file.parent)
        return self

    def add(self, line: str, place: str, beside: Path) -> None:
        """Add one line. `place` is its file and line number, and `beside` is that file's folder."""
        self.variables.update(re.findall(r"\$\{(\w+)\}", line))
        if not (option := _OPTION.fullmatch(line)):
            self._add_package(line, place, self.files)
            self.lines.append(line)
            return
        name = option[1] or _SHORT.get(option[2])
        try:
            value = next(iter(shlex.split(option[3])), "")
        except ValueError as error:
            raise Invalid(f"{place}: a quote is not closed.") from error
        is_local = not _URL.search(value) and os.path.lexists(beside / value)
        if name in ("--requirement", "--constraint") and not _URL.search(value):
            # A path that is absolute and not here may be in the job's image, or in a mount.
            if not is_local and not value.startswith("/"):
                raise NotFound(f"{place}: there is no file {beside / value}.")
            if is_local and name == "--requirement":
                self.read(beside / value, place)
                return
            if not value.startswith("/"):
                self.needs_files = True
                self.read(beside / value, place)
        elif name == "--editable":
            self._add_package(value, place, self.editable, is_path=True)
        elif name == "--find-links" and value and not value.startswith("/"):
            folder = (beside if is_local else self.cwd) / value
            if os.path.lexists(folder):
                self._need(folder, place, self.files)
        self.lines.append(line)

    def _add_package(
        self, text: str, place: str, kind: dict[Path, str], is_path: bool = False
    ) -> None:
        if _URL.search(text.partition(";")[0]) or re.match(r"(git|hg|svn|bzr)\+", text):
            return
        path = match[1].strip() if (match := _PATH.match(text)) else ""
        if path.startswith("/"):
            return
        if is_path or "/" in path or path.startswith(".") or path.endswith(_ARCHIVES):
            if os.path.lexists(self.cwd / path):
                self._need(self.cwd / path, place, kind)
            # With a marker, it may be for another platform.
            elif ";" not in text:
                raise NotFound(
                    f"{place}: there is no {path} here. Its path starts from {self.cwd.resolve()}."
                )
        elif not _NAMED.match(text):
            raise Invalid(f"{place}: {text[:80]!r} is no requirement. Write one like torch==2.9.1.")

    def _need(self, path: Path, place: str, kind: dict[Path, str]) -> None:
        self.needs_files, kind[path] = True, place
