"""The damaged files that `restore --skip-damaged` has left out."""

import posixpath
from collections import defaultdict

from cosmicd.backup.catalog import Item
from cosmicd.backup.chunking import UNNAMED

_MOST_NAMED = 1000


class Losses:
    def __init__(self, skips_damage: bool) -> None:
        self._skips_damage = skips_damage
        self._names: defaultdict[str, set[str]] = defaultdict(set)

    def of(self, item: Item) -> set[str] | None:
        """Return the set that gathers an item's lost files, or None if damage is to be refused."""
        return self._names[item.key] if self._skips_damage else None

    def add(self, item: Item, names: set[str]) -> None:
        self._names[item.key] |= names

    def notes_for(self, item: Item) -> list[str]:
        """Return a line for each file that a job, a volume or a template has lost."""
        # Many jobs share uploads and trees. What one job has lost of them counts for its workspace.
        own = (key for kind, key in item.needs.items() if kind not in ("uploads", "trees"))
        names = sorted(self._names[item.key].union(*(self._names[key] for key in own)))
        notes = [
            f"{item.name} lost files whose names are damaged too."
            if name == UNNAMED
            else f"{item.name} lost {posixpath.normpath(name)}".replace("\n", "\\n")
            for name in names[:_MOST_NAMED]
        ]
        if more := len(names) - len(notes):
            notes.append(f"{item.name} lost {more:,} more files.")
        return notes
