"""The interface between the daemon and whatever runs containers, split up by caller.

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
from cosmicd.backends.interface.volumes import VolumeStore
from cosmicd.model.node import Feature


@dataclass(frozen=True)
class Backend:
    """All the parts of one back end: Docker, Kubernetes or Slurm."""

    name: str
    containers: Containers
    access: Access
    storage: Storage
    environments: Environments
    lacks: Mapping[Feature, str]
    """The features that the back end lacks, each with a sentence that gives the alternative."""
    places_jobs: bool
    """Whether a scheduler of its own chooses each job's machines and GPUs."""
    exports: Exports
    freezer: Freezer
    volumes: VolumeStore
