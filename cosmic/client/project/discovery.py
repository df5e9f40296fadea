"""Finding the local files that a script needs, by reading it. It is never run."""

from __future__ import annotations

import ast
import glob
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from cosmic.client.project import secret_files
from cosmic.client.project.ignore_rules import Rules
from cosmic.client.project.references import Import, imports_in, names_in
from cosmic.protocol.errors import Invalid, NotFound

_CONFIGS = {".json", ".yaml", ".yml", ".toml", ".ini", ".cfg"}
_MAX_CONFIG_BYTES = 1 << 20


@dataclass(frozen=True)
class Discovery:
    """The files that a script needs, and the arguments that make Python run it."""

    entries: list[tuple[Path, str]]
    """Each file's path here, and its name in the job."""
    python_arguments: list[str]
    import_folders: list[str]
    """The folders to add to the job's PYTHONPATH, relative to the root."""


def discover(
    script: Path, include: Sequence[str], exclude: Sequence[str], arguments: Sequence[str] = ()
) -> Discovery:
    """Find the local files that a script needs, under a root that becomes /workspace.

    The root is the current folder if the script is under it. The script then sees its files as it
    does when run from here. Otherwise the root is the folder that holds the script, or its top
    package.
    """
    if not script.is_file():
        raise NotFound(f"There is no script file {script}.")
    if script.suffix == ".ipynb":
        raise Invalid(f"{script} is a notebook. Convert it: jupyter nbconvert --to script {script}")
    script = script.absolute().parent.resolve() / script.name
    top = script.parent
    while (top / "__init__.py").exists() and top != top.parent:
        top = top.parent
    root = Path.cwd() if script.is_relative_to(Path.cwd()) else top
    tree = _parse(script, strict=True)
    as_module = any(imported.level for imported in imports_in(tree))
    search = _Search(root, [script.parent, root, top, root / "src"], exclude)
    search.add(script, asked_for=True)
    if as_module:
        search.add_packages_of(script)
    for argument in arguments:
        search.add_named(argument.rpartition("=")[2], root)
    for pattern in include:
        search.add_pattern(pattern)
    search.read_all()
    if withheld := sorted(name for name in search.withheld if root / name not in search.found):
        advice = "Name them in include_patterns to send them, or use secrets."
        warnings.warn(
            f"Not sent, as they may hold secrets: {', '.join(withheld)}. {advice}", stacklevel=3
        )
    inside = script.relative_to(root)
    # A relative import works only in a module of a package.
    run = ["-m", ".".join(inside.with_suffix("").parts)] if as_module else [f"./{inside}"]
    entries = [(path.resolve(), path.relative_to(root).as_posix()) for path in sorted(search.found)]
    needed = [
        folder
        for folder in search.imported_from
        if folder != (root if as_module else script.parent)
    ]
    folders = [
        folder.relative_to(root).as_posix() for folder in needed if folder.is_relative_to(root)
    ]
    return Discovery(entries, run, folders)


def _parse(file: Path, strict: bool = False) -> ast.Module:
    try:
        return ast.parse(file.read_bytes(), str(file))
    except (SyntaxError, ValueError) as error:
        if strict:
            raise Invalid(f"{file} is not valid Python here: {error}.") from error
        # It may be for another version of Python, or never be imported at all.
        return ast.Module([], [])


def _files_under(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [
            name
            for name in folders
            if name not in (".git", "__pycache__") and not Path(parent, name, "pyvenv.cfg").exists()
        ]
        yield from (Path(parent, name) for name in names)


def _is_secret(path: Path, name: str) -> bool:
    with path.open("rb") as file:
        start = file.read(secret_files.START_BYTES)
    return any(
        secret_files.may_be_secret(candidate, start) for candidate in (name, path.resolve().name)
    )


class _Search:
    """A search that follows imports and file names from each file that it finds."""

    def __init__(self, root: Path, import_paths: list[Path], exclude: Sequence[str]) -> None:
        self.found: set[Path] = set()
        self.withheld: set[str] = set()
        self.imported_from: dict[Path, None] = {}
        self._root = root
        self._import_paths = list(dict.fromkeys(import_paths))
        self._excluded = Rules(pattern.removeprefix("./") for pattern in exclude)
        self._unread: list[Path] = []

    def add(self, path: Path, asked_for: bool = False, read: bool = True) -> None:
        """Add a file, unless it is outside the root, excluded, or a secret that was not asked for.

        Without `read`, a config file is not searched for the names of further files.
        """
        path = Path(os.path.normpath(path))
        if not path.is_relative_to(self._root) or not os.path.isfile(path):
            return
        name = path.relative_to(self._root).as_posix()
        if path in self.found or (self.found and self._excluded.cover(name)):
            return
        if asked_for or not _is_secret(path, name):
            self.found.add(path)
            if path.suffix == ".py" or (read and path.suffix in _CONFIGS) or len(self.found) == 1:
                self._unread.append(path)
        else:
            self.withheld.add(name)

    def add_packages_of(self, module: Path) -> None:
        for folder in module.parents:
            self.add(folder / "__init__.py")

    def add_pattern(self, pattern: str) -> None:
        rules = Rules([pattern.removeprefix("./")])
        matched = [
            path
            for path in _files_under(self._root)
            if rules.cover(path.relative_to(self._root).as_posix())
        ]
        if not matched:
            warnings.warn(f"include_patterns: {pattern!r} matches no file.", stacklevel=4)
        for path in matched:
            # A secret goes only if the pattern is about it: ".env" or "*.pem", but not "data/*".
            self.add(
                path,
                asked_for=secret_files.NAMES.cover(pattern.lower().rstrip("/"))
                or pattern.endswith(path.name),
            )

    def add_named(self, text: str, beside: Path) -> None:
        """Add the files that a string may name, whether as a file, a folder or a pattern."""
        if not re.search(r"\w", text) or len(text) > 1024 or re.search("[\n\0]|^[/~*]", text):
            return
        for base in dict.fromkeys((self._root, beside)):
            exact = os.path.lexists(base / text)
            for name in [text] if exact else glob.glob(text, root_dir=base, recursive=True):
                path = Path(os.path.normpath(base / name))
                if not os.path.isdir(path):
                    self.add(path)
                elif self._root in path.parents and not (path / "pyvenv.cfg").exists():
                    for file in _files_under(path):
                        self.add(file, read=False)

    def read_all(self) -> None:
        while self._unread:
            file = self._unread.pop()
            if file.suffix not in _CONFIGS:
                self._read_module(file)
            elif file.stat().st_size < _MAX_CONFIG_BYTES:
                # Only words that look like paths count, since keys often match folders' names.
                for word in set(
                    re.findall(r"[\w./-]*[./][\w./-]+|[\w.-]+/", file.read_text("latin-1"))
                ):
                    self.add_named(word, file.parent)

    def _read_module(self, file: Path) -> None:
        tree = _parse(file)
        for text in names_in(tree):
            self.add_named(text, file.parent)
        for imported in imports_in(tree):
            if not imported.level:
                bases = self._import_paths
            else:
                bases = list(file.parents[imported.level - 1 : imported.level])
            for base in bases:
                self._add_import(base, imported)
            if not imported.level and (folder := self._import_path_of(imported)):
                self.imported_from[folder] = None

    def _import_path_of(self, wanted: Import) -> Path | None:
        """Return the first import path under which a file that is sent satisfies the import."""
        module = [*wanted.module, *wanted.names[:1]]
        paths = ["/".join(module[:depth]) for depth in range(1, len(module) + 1)]
        files = [name for path in paths for name in (f"{path}.py", f"{path}/__init__.py")]
        matches = (
            base for base in self._import_paths if any(base / name in self.found for name in files)
        )
        return next(matches, None)

    def _add_import(self, base: Path, wanted: Import) -> None:
        folder = base
        if wanted.level:
            self.add(base / "__init__.py")
        for part in wanted.module:
            self._add_module(folder, part)
            folder /= part
        for name in wanted.names:
            if name != "*":
                self._add_module(folder, name)
            elif folder != base or wanted.level:
                for module in folder.glob("*.py"):
                    self.add(module)

    def _add_module(self, folder: Path, name: str) -> None:
        self.add(folder / f"{name}.py")
        self.add(folder / name / "__init__.py")
