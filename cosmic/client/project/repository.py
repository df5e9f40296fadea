"""What git counts as part of a project, by asking git."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

# A git hook has these set for its own repository, and they would overrule the folder's.
_REPOSITORY_VARIABLES = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_PREFIX",
)


class GitFailed(Exception):
    pass


def _git(folder: str, *arguments: str, stderr: int = subprocess.PIPE) -> subprocess.Popen[bytes]:
    env = {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}
    env.pop("GIT_LITERAL_PATHSPECS", None)
    try:
        return subprocess.Popen(
            ["git", "-C", folder, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
            env={**env, "GIT_FLUSH": "1", "GIT_OPTIONAL_LOCKS": "0"},
        )
    except OSError as error:
        raise GitFailed(f"it cannot be run: {error.strerror}") from error


@contextmanager
def git_status_in_background(folder: str) -> Iterator[Callable[[], dict[str, object]]]:
    """Run `git status` in the background, and yield a function that waits for its answer.

    The answer has `commit` and `dirty`, or is empty if there is no commit.
    """
    git, top = None, Path(folder).absolute()
    if any((ancestor / ".git").exists() for ancestor in (top, *top.parents)):
        with suppress(GitFailed):
            git = _git(
                folder, "status", "--porcelain=v2", "--branch", "--no-ahead-behind", "-unormal"
            )

    def answer() -> dict[str, object]:
        output = git.communicate()[0] if git else b""
        if not (commit := re.search(rb"(?m)^# branch\.oid ([0-9a-f]{40,64})$", output)):
            return {}
        return {"commit": commit[1].decode(), "dirty": bool(re.search(rb"(?m)^[^#\n]", output))}

    try:
        yield answer
    finally:
        if git and git.returncode is None:
            git.kill()
            git.communicate()


class Repository:
    """The part of a repository that is under one folder. Names are relative to that folder."""

    def __init__(self, folder: str, cleanup: ExitStack) -> None:
        self._folder = folder
        self._cleanup = cleanup
        self._checker: subprocess.Popen[bytes] | None = None
        listing = "ls-files", "-z", "-t", "--cached", "--others", "--exclude-standard"
        with _git(folder, *listing) as git:
            listed, complaint = git.communicate()
        if git.returncode:
            raise GitFailed(os.fsdecode(complaint).partition("\n")[0].removeprefix("fatal: "))
        tagged = os.fsdecode(listed).split("\0")
        self.tracked = {line[2:] for line in tagged if not line.startswith("?")}
        self._kept = {line[2:] for line in tagged} - {"", "./"}
        self.lists_nothing = not self._kept
        folders = self._kept
        while folders := {name.rpartition("/")[0] for name in folders} - self._kept:
            self._kept |= folders

    def ignores(self, name: str) -> bool:
        """Return whether git ignores a path.

        A path that git did not list is put to `git check-ignore`, since git lists no empty folder
        and may spell a name differently.
        """
        if name in self._kept:
            return False
        if self._checker is None:
            options = ("--no-index", "--stdin", "-z", "--verbose", "--non-matching")
            self._checker = _git(self._folder, "check-ignore", *options, stderr=subprocess.DEVNULL)
            self._cleanup.enter_context(self._checker)
        stdin, stdout, answer = self._checker.stdin, self._checker.stdout, b""
        assert stdin and stdout
        os.write(stdin.fileno(), b"./%b\0" % os.fsencode(name))
        while answer.count(b"\0") < 4:
            if not (more := os.read(stdout.fileno(), 1 << 16)):
                raise GitFailed(f"`git check-ignore` failed at {name!r}")
            answer += more
        return answer.split(b"\0")[2][:1] not in (b"", b"!")
