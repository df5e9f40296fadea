"""Which files of a folder go to a job: what git counts as the project, and then .cosmicignore."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from cosmic.client.project.ignore_rules import Rule, Rules
from cosmic.client.project.repository import GitFailed, Repository
from cosmic.client.project.secret_files import may_be_secret
from cosmic.protocol.errors import CosmicError, Invalid, TooLarge
from cosmic.protocol.limits import NEVER_SENT

_MAX_IGNORE_FILE_BYTES = 1 << 20

Layers = tuple[tuple[str, Rules], ...]
"""Ignore files from the outermost inwards, each with its folder's path ending in a slash."""


def _with_file(layers: Layers, folder: str, name: str) -> Layers:
    """Return the layers with a folder's ignore file added, if that file exists."""
    if not os.path.isfile(folder + name):
        return layers
    with open(folder + name, "rb") as file:
        content = file.read(_MAX_IGNORE_FILE_BYTES + 1)
    if len(content) > _MAX_IGNORE_FILE_BYTES:
        raise TooLarge(f"{folder}{name} is over 1 MiB. Shorten it, with patterns or folders.")
    if name == ".cosmicignore" and b"\0" in content:
        raise Invalid(f"{folder}{name} is not UTF-8 text, so it would name nothing. Save it so.")
    return (*layers, (folder, Rules.of_file(content)))


def _deciding_rule(layers: Layers, path: str, is_folder: bool) -> Rule | None:
    """Return the rule that decides about a path. The innermost file with a match wins."""
    for folder, rules in reversed(layers):
        if rule := rules.deciding(path[len(folder) :], is_folder):
            return rule
    return None


@dataclass(frozen=True)
class _Scope:
    """The rules that decide which entries of one folder are sent."""

    ours: Layers = ()
    """The .cosmicignore files that apply."""
    repository: tuple[str, Repository] | None = None
    gitignores: Layers = ()
    """The .gitignore files that apply. They are used when there is no repository to ask."""
    settled: bool | None = None
    """An override of git's answer: True sends everything here, and False leaves it out."""
    is_vouched_for: bool = False
    """Whether this is inside a folder of keys, such as .ssh, that .cosmicignore asks to send."""

    def git_tracks(self, path: str) -> bool:
        if not self.repository:
            return False
        return path[len(self.repository[0]) :] in self.repository[1].tracked

    def git_ignores(self, path: str, is_folder: bool) -> bool:
        if self.settled is not None:
            return not self.settled
        if self.repository:
            return self.repository[1].ignores(path[len(self.repository[0]) :])
        rule = _deciding_rule(self.gitignores, path, is_folder) if self.gitignores else None
        return bool(rule and rule.ignores)


class Project:
    """A folder of the user's, and the choice of which of its files are sent."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.top = os.path.join(os.path.realpath(folder), "")
        self.warnings: list[str] = []
        self._vouched_for: set[str] = set()

    def entries(self) -> Iterator[tuple[str, str]]:
        """Yield the path and name of each file, link and folder, a folder before its contents."""
        if not os.path.isdir(self.top):
            raise Invalid(f"{self.top[:-1]} is not a folder. Name the project's folder.")
        self._vouched_for.clear()
        try:
            with ExitStack() as cleanup:
                pending = [(self.top, self._top_scope(cleanup))]
                while pending:
                    folder, scope = pending.pop()
                    for path, inner in self._chosen_in(folder, scope, cleanup):
                        yield path, path[len(self.top) :]
                        if inner:
                            pending.append((f"{path}/", inner))
        except (GitFailed, BrokenPipeError) as error:
            raise CosmicError(f"git broke off ({error}). See what `git status` says.") from error

    def may_send_secret(self, name: str) -> bool:
        """Return whether git tracks a file that `entries` gave, or .cosmicignore names it."""
        return self.top + name in self._vouched_for

    def _ask_git(self, folder: str, cleanup: ExitStack) -> tuple[str, Repository] | None:
        try:
            return folder, Repository(folder, cleanup)
        except GitFailed as error:
            self.warnings.append(
                f"git could not list {folder} ({error}), so .gitignore files alone decide, and "
                "a tracked file that they name is left out."
            )
            return None

    def _top_scope(self, cleanup: ExitStack) -> _Scope:
        """Return the scope of the top folder."""
        top = Path(self.top)
        root = next(
            (folder for folder in (top, *top.parents) if os.path.exists(folder / ".git")), None
        )
        if root is None:
            return _Scope()
        # Whether or not git answers, a user who works in an ignored folder means to send it.
        if repository := self._ask_git(self.top, cleanup):
            is_ignored = root != top and repository[1].lists_nothing and repository[1].ignores(".")
            return _Scope() if is_ignored else _Scope(repository=repository)
        scope = _Scope(gitignores=_with_file((), os.path.join(root, ""), ".git/info/exclude"))
        for inner in reversed([top, *top.parents][: len(top.parts) - len(root.parts)]):
            layers = _with_file(scope.gitignores, os.path.join(inner.parent, ""), ".gitignore")
            if (scope := _Scope(gitignores=layers)).git_ignores(str(inner), is_folder=True):
                return _Scope()
        return scope

    def _chosen_in(
        self, folder: str, scope: _Scope, cleanup: ExitStack
    ) -> Iterator[tuple[str, _Scope | None]]:
        """Yield each path in a folder that is sent, with its own scope if it is a folder."""
        try:
            children = {child.name: child for child in os.scandir(folder)}
        except FileNotFoundError:
            return  # a temporary folder, removed since its parent was listed
        if ".git" in children and folder != self.top and scope.settled is None:
            scope = _Scope(scope.ours, self._ask_git(folder, cleanup))
        if ".gitignore" in children and not scope.repository:
            scope = replace(scope, gitignores=_with_file(scope.gitignores, folder, ".gitignore"))
        if ".cosmicignore" in children:
            scope = replace(scope, ours=_with_file(scope.ours, folder, ".cosmicignore"))
        for name, entry in children.items():
            path, is_folder = entry.path, entry.is_dir(follow_symlinks=False)
            rule = _deciding_rule(scope.ours, path, is_folder) if scope.ours else None
            if rule and rule.ignores:
                continue
            inner = scope
            # A virtual environment works only on the machine and at the path it was made for.
            if name in NEVER_SENT or (is_folder and os.path.exists(f"{path}/pyvenv.cfg")):
                if not (rule and rule.has_literal_name):
                    continue
                inner = _Scope(settled=True)
            elif rule:
                inner = replace(scope, settled=True)
            elif scope.git_ignores(path, is_folder):
                if not any(rules.reincludes_under(path[len(base) :]) for base, rules in scope.ours):
                    continue
                inner = replace(scope, settled=False)
            # `!data/` does not vouch for a key in there, but `!.ssh` does.
            is_named = bool(rule and rule.has_literal_name) and (
                not is_folder or may_be_secret(name, b"")
            )
            if is_named or scope.is_vouched_for or scope.git_tracks(path):
                self._vouched_for.add(path)
            if is_named and is_folder:
                inner = replace(inner, is_vouched_for=True)
            yield path, inner if is_folder else None
