"""Which git commit a frozen workspace holds, and whether its files differ from that."""

import os
import re
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from cosmic.transfer.file_list import FOLDER, FileList
from cosmicd.transfer import files
from cosmicd.transfer.contents import member_of
from cosmicd.transfer.frozen_tree import FrozenTree

_GIT_TIMEOUT_S = 30
_READ_BY_GIT = ("refs", "packed-refs", "objects", "index", "info", "shallow")
# Frozen copies have the original files' sizes and times, but not their inodes.
_STATUS = (
    *("-c", "core.checkStat=minimal", "-c", "core.trustctime=false", "-c", "core.fileMode=false"),
    *("status", "--porcelain=v2", "--branch", "--no-ahead-behind", "--ignore-submodules=all"),
)
_CODE_SUFFIXES = (".py", ".sh", ".yaml", ".yml", ".toml")


def _repository_in(tree: FrozenTree, workdir: str) -> Path | None:
    """Return the repository that holds `workdir`, or else the only one that is a subfolder."""

    def is_repository(folder: Path) -> bool:
        head = folder / ".git/HEAD"
        return os.path.isfile(head) and head.resolve() == head

    top = tree.files.resolve()
    start = Path(os.path.normpath(top / workdir))
    around = (folder for folder in (start, *start.parents) if folder.is_relative_to(top))
    if repository := next(filter(is_repository, around), None):
        return repository
    below = list(filter(is_repository, top.iterdir()))
    return below[0] if len(below) == 1 else None


def commit_in(tree: FrozenTree, workdir: str) -> tuple[str, bool] | None:
    """Return the commit of a repository in the tree, and whether it is dirty. It blocks."""
    with suppress(OSError, subprocess.SubprocessError), tempfile.TemporaryDirectory() as git_dir:
        if not (repository := _repository_in(tree, workdir)):
            return None
        # A job wrote the repository's config and hooks, which can run programs. Git gets neither.
        with (repository / ".git/HEAD").open("rb") as head:
            Path(git_dir, "HEAD").write_bytes(head.read(4096))
        for name in _READ_BY_GIT:
            Path(git_dir, name).symlink_to(repository / ".git" / name)
        output = subprocess.run(
            ["git", f"--git-dir={git_dir}", f"--work-tree={repository}", *_STATUS],
            env={"PATH": os.environ.get("PATH", os.defpath), "GIT_OPTIONAL_LOCKS": "0"},
            cwd=repository,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_GIT_TIMEOUT_S,
            check=True,
        ).stdout
        if commit := re.search(rb"(?m)^# branch\.oid ([0-9a-f]{40,64})$", output):
            return commit[1].decode(), bool(re.search(rb"(?m)^[^#\n]", output))
    return None


def differs_from_upload(tree: FrozenTree, uploaded: FileList) -> bool:
    """Return whether an uploaded file has changed or gone, or code was added beside one.

    It blocks.
    """
    for name, item in {"": None, **uploaded}.items():
        if item and item.kind != FOLDER:
            if tree.get(name) != files.fingerprint(member_of(name, item)):
                return True
            continue
        with suppress(OSError):
            names = (os.path.join(name, leaf) for leaf in os.listdir(tree.files / name))
            if any(other.endswith(_CODE_SUFFIXES) and other not in uploaded for other in names):
                return True
    return False
