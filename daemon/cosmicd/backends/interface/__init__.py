"""What the daemon asks of whatever runs containers, in parts by who asks.

Every change is safe to repeat. A back end that cannot reach its engine raises `Unavailable`: it
never reports a container as absent because nobody answered.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from cosmicd.backends.interface.access import Access
from cosmicd.backends.interface.containers import Containers
from cosmicd.backends.interface.environments import Environments
from cosmicd.backends.interface.exports import Exports
from cosmicd.backends.interface.freezer import Freezer
from cosmicd.backends.interface.storage import Storage
from cosmicd.model.node import Feature


@dataclass(frozen=True)
class Backend:
    name: str
    containers: Containers
    access: Access
    storage: Storage
    environments: Environments
    lacks: Mapping[Feature, str]
    """What it cannot do, each with a sentence that gives the alternative."""
    places_jobs: bool
    """Whether a scheduler of its own chooses each job's machines and GPUs."""
    exports: Exports
    freezer: Freezer
