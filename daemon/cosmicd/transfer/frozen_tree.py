"""Reading a frozen workspace, which guest/files/freeze.py wrote. Every method blocks."""

import json
import os
import stat
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any


class FrozenTree(Mapping[str, str]):
    """Maps each file's name to its fingerprint, without holding a large tree's names in memory."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.files = folder, folder / "files"

    @cached_property
    def _about(self) -> dict[str, Any]:
        return dict(json.loads((self.folder / "about.json").read_bytes()))

    @property
    def code_id(self) -> str:
        return str(self._about["code_id"])

    @property
    def bytes(self) -> int:
        return int(self._about["bytes"])

    @property
    def virtual_environments(self) -> list[str]:
        return list(self._about["venvs"])

    @property
    def checkpoints(self) -> list[str]:
        """The first few files and folders whose names look like those of checkpoints."""
        return list(self._about["checkpoints"])

    def __getitem__(self, name: str) -> str:
        try:
            status = os.lstat(path := f"{self.files}/{name}")
            if stat.S_ISLNK(status.st_mode):
                return os.readlink(path)
        except OSError:
            raise KeyError(name) from None
        return f"{status.st_size} {int(status.st_mtime)}"

    def __iter__(self) -> Iterator[str]:
        for folder, folders, files in os.walk(self.files):
            links = (name for name in folders if os.path.islink(f"{folder}/{name}"))
            prefix = f"{folder}/".removeprefix(f"{self.files}/")
            yield from (prefix + name for name in (*files, *links))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __bool__(self) -> bool:
        return True
