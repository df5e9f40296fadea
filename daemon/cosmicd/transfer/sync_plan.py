"""Planning a sync by comparing three versions of a workspace. These functions are pure.

`baseline` is what earlier syncs and the upload put there, `wanted` is the user's folder now, and
`found` is what the job has now, under the names that differ between those two.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from cosmic.transfer.file_list import FOLDER, FileList, Item


@dataclass
class Plan:
    """The names that a sync removes, writes, finds up to date, and skips as conflicts."""

    remove: list[str] = field(default_factory=list)
    remove_if_empty: list[str] = field(default_factory=list)
    write: list[str] = field(default_factory=list)
    """The names to write, each folder before its contents."""
    already_there: list[str] = field(default_factory=list)
    conflicts: list[str] = field(default_factory=list)


def _parents_of(name: str) -> Iterator[str]:
    while name := name.rpartition("/")[0]:
        yield name


def _same(one: Item | None, other: Item | None) -> bool:
    """Return whether both items exist and have the same content, whatever their modes and times."""
    if one is None or other is None:
        return False
    return one.value == other.value and (one.kind == other.kind or (one.is_file and other.is_file))


def _differing(baseline: FileList, wanted: FileList) -> set[str]:
    return (baseline.keys() - wanted.keys()) | {
        name
        for name, item in wanted.items()
        if not (old := baseline.get(name)) or (old.kind, old.value) != (item.kind, item.value)
    }


def signs_of_another_folder(baseline: FileList, wanted: FileList) -> list[str]:
    """Return the top-level names that are gone, if there are several and they are the majority.

    That suggests that the user is syncing a different folder.
    """
    top = {name for name in baseline if "/" not in name}
    gone = sorted(top - wanted.keys())
    return gone if len(gone) > max(1, len(top) / 2) else []


def names_to_inspect(baseline: FileList, wanted: FileList) -> list[str]:
    """Return the names to inspect in the job: those that differ, and their parent folders."""
    differing = _differing(baseline, wanted)
    return sorted(differing.union(*map(_parents_of, differing)))


def plan(baseline: FileList, wanted: FileList, found: FileList, force: bool) -> Plan:
    """Decide what to write and remove. The job's own changes are overwritten only by `force`."""
    differing, result = _differing(baseline, wanted), Plan()
    # A path that goes through a link is really somewhere else, and may be the job's own.
    found = {
        name: item
        for name, item in found.items()
        if all(_same(found.get(parent), Item(FOLDER)) for parent in _parents_of(name))
    }
    for name in sorted(differing - wanted.keys(), reverse=True):
        if _same(found.get(name), baseline[name]):
            (result.remove_if_empty if baseline[name].kind == FOLDER else result.remove).append(
                name
            )
        elif name in found:
            result.conflicts.append(name)
    sending, blocked = differing & wanted.keys(), set[str]()
    for name in sorted(sending.union(*map(_parents_of, sending))):
        item, current, before = wanted[name], found.get(name), baseline.get(name)
        if name.rpartition("/")[0] in blocked:
            blocked.add(name)
        elif _same(current, item) and (item.kind == FOLDER or not _same(before, item)):
            result.already_there.append(name)
        elif current is None or _same(current, before) or (force and current.kind != FOLDER):
            result.write.append(name)
            if current and current.kind == FOLDER:
                result.remove_if_empty.append(name)
            elif current and not (current.is_file and item.kind != FOLDER):
                result.remove.append(name)  # mv would go into a link, or refuse a folder
        else:
            blocked.add(name)
            result.conflicts.append(name)
    return result
