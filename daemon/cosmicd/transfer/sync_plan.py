"""What a sync does, from three views of a workspace. It is pure.

`given` is what earlier syncs and the upload put there, `wanted` is the user's folder now, and
`found` is what the job has now, under the names that differ between those two.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from cosmic.transfer.file_list import FOLDER, FileList, Item


@dataclass
class Plan:
    remove: list[str] = field(default_factory=list)
    remove_if_empty: list[str] = field(default_factory=list)
    write: list[str] = field(default_factory=list)
    """A folder precedes its contents."""
    already_there: list[str] = field(default_factory=list)
    conflicts: list[str] = field(default_factory=list)


def _folders_of(name: str) -> Iterator[str]:
    while name := name.rpartition("/")[0]:
        yield name


def _same(one: Item | None, other: Item | None) -> bool:
    if one is None or other is None:
        return False
    return one.value == other.value and (one.kind == other.kind or (one.is_file and other.is_file))


def _differing(given: FileList, wanted: FileList) -> set[str]:
    return (given.keys() - wanted.keys()) | {
        name
        for name, item in wanted.items()
        if not (old := given.get(name)) or (old.kind, old.value) != (item.kind, item.value)
    }


def signs_of_another_folder(given: FileList, wanted: FileList) -> list[str]:
    """What is gone from the top of the folder, if that is several things and most of them."""
    top = {name for name in given if "/" not in name}
    gone = sorted(top - wanted.keys())
    return gone if len(gone) > max(1, len(top) / 2) else []


def to_look_at(given: FileList, wanted: FileList) -> list[str]:
    differing = _differing(given, wanted)
    return sorted(differing.union(*map(_folders_of, differing)))


def plan(given: FileList, wanted: FileList, found: FileList, force: bool) -> Plan:
    differing, result = _differing(given, wanted), Plan()
    # What lies behind a link is somewhere else, and may be the job's own.
    found = {
        name: item
        for name, item in found.items()
        if all(_same(found.get(each), Item(FOLDER)) for each in _folders_of(name))
    }
    for name in sorted(differing - wanted.keys(), reverse=True):
        if _same(found.get(name), given[name]):
            (result.remove_if_empty if given[name].kind == FOLDER else result.remove).append(name)
        elif name in found:
            result.conflicts.append(name)
    sending, blocked = differing & wanted.keys(), set[str]()
    for name in sorted(sending.union(*map(_folders_of, sending))):
        item, there, before = wanted[name], found.get(name), given.get(name)
        if name.rpartition("/")[0] in blocked:
            blocked.add(name)
        elif _same(there, item) and (item.kind == FOLDER or not _same(before, item)):
            result.already_there.append(name)
        elif there is None or _same(there, before) or (force and there.kind != FOLDER):
            result.write.append(name)
            if there and there.kind == FOLDER:
                result.remove_if_empty.append(name)
            elif there and not (there.is_file and item.kind != FOLDER):
                result.remove.append(name)  # mv would go into a link, or refuse a folder
        else:
            blocked.add(name)
            result.conflicts.append(name)
    return result
