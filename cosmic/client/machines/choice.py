"""Pure functions that choose the machines for a job or sweep with `on: any`, by their offers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypedDict


class Offer(TypedDict):
    """A daemon's answer to how soon it could start a job, or the runs of a sweep."""

    runs: int
    can_start: int
    at_once: int
    queued: int
    has_environment: bool
    has_files: bool


def _lacks(offer: Offer) -> tuple[bool, bool]:
    return not offer["has_environment"], not offer["has_files"]


def best_for_one(offers: Mapping[str, Offer]) -> tuple[str, str]:
    """Return the best login for a single job, and the reason. A tie goes to the first login."""

    def rank(login: str) -> tuple[object, ...]:
        offer = offers[login]
        return not offer["can_start"], 0 if offer["can_start"] else offer["queued"], _lacks(offer)

    offer = offers[login := min(offers, key=rank)]
    if not offer["can_start"]:
        return (
            login,
            f"it can start nowhere now, and the queue there is shortest, at {offer['queued']}",
        )
    kinds = zip(("environment", "files"), _lacks(offer), strict=True)
    present = " and ".join(kind for kind, is_lacking in kinds if not is_lacking)
    return login, "it can start there now" + (f", and that has its {present}" if present else "")


def runs_for_each(offers: Mapping[str, Offer], most_machines: int | None) -> dict[str, int]:
    """Return how many of a sweep's runs each login gets.

    Each run goes where it would start soonest, assuming that all runs take equally long.
    """
    counts = dict.fromkeys(offers, 0)

    def rank(login: str) -> tuple[object, ...]:
        offer, count = offers[login], counts[login]
        waiting = count + 1 - offer["can_start"]
        rounds = (offer["queued"] + waiting) / offer["at_once"] if waiting > 0 else 0
        return rounds, count / offer["at_once"], _lacks(offer)

    for _ in range(next(iter(offers.values()))["runs"]):
        used = [login for login, count in counts.items() if count]
        counts[min(used if len(used) == most_machines else offers, key=rank)] += 1
    return {login: count for login, count in counts.items() if count}


def divided(max_parallel: int, runs: Mapping[str, int]) -> dict[str, int]:
    """Divide a sweep's `max_parallel` among its logins, by how many runs each has.

    Each login gets at least one, and together they get no more than the limit.
    """
    shares = dict.fromkeys(runs, 1)
    for _ in range(min(max_parallel, sum(runs.values())) - len(runs)):
        shares[min(shares, key=lambda login: shares[login] / runs[login])] += 1
    return shares
