"""Reading a backup back, to find what is missing or damaged."""

from cosmicd.backup.catalog import SHOWN_KINDS, Item, Outcome, with_needs
from cosmicd.backup.repository import Repository

_DAMAGED = "Some of its data is missing from the backup, or is damaged."
_SAVED_AGAIN = " The next backup saves it again."
_HOW_TO_MEND = (
    " On the machine that made it, run `backup --verify` and then `backup` again. If that is lost, "
    "use `restore --skip-damaged`."
)
_ONLY_EARLIER = " The latest does not need that data, and later backups will replace this one."


def verify(repository: Repository, marks_damage: bool) -> list[Outcome]:
    """Check every chunk that a kept backup needs. Return an outcome for each item of the latest.

    With `marks_damage`, the next backup saves again whatever was in a damaged pack. This blocks.
    """
    packs, latest = repository.packs, repository.latest
    assert latest
    faulty = packs.faulty_among(repository.needed_packs() - packs.damaged | latest.packs)
    advice = _SAVED_AGAIN if marks_damage else _HOW_TO_MEND
    outcomes = []
    for item in (item for item in latest.items.values() if item.kind in SHOWN_KINDS):
        parts = with_needs([item], latest.items).values()
        if any(faulty.intersection(part.packs) for part in parts):
            outcomes.append(Outcome.of(item, "failed", error=_DAMAGED + advice))
        else:
            status = "incomplete" if item.gaps else "whole"
            outcomes.append(Outcome.of(item, status, notes=item.warnings))
    if latest.sealed:  # It is in the catalog, whose checksum was right.
        secrets = Item(kind="accounts", owner=latest.author, name="secrets and keys")
        outcomes.append(Outcome.of(secrets, "whole"))
    if faulty - latest.packs:
        earlier = Item(kind="accounts", owner=latest.author, name="an earlier backup")
        outcomes.append(Outcome.of(earlier, "failed", error=_DAMAGED + _ONLY_EARLIER))
    if marks_damage:
        for pack in faulty - packs.damaged:
            packs.mark_damaged(pack)
    return outcomes
