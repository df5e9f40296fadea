"""The one model of an environment, on every back end."""

import hashlib
from dataclasses import dataclass
from pathlib import Path


def digest_of(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Stack:
    """An environment: a base image, and the folders of the layers over it, lowest first.

    Docker sets only `image` and `layers`, since an image that it commits holds all the rest.
    """

    image: str
    """The image's name on a cluster, and its id on Docker."""
    image_id: str | None = None
    layers: tuple[Path, ...] = ()
    pip: Path | None = None
    """A layer with pip's user folder, which is used where no root disk is kept."""
    variables: tuple[str, ...] = ()
    """Environment variables, as NAME=VALUE, that replace the image's."""
    has_requirements: bool = False
    """Whether the job's requirements are installed. If not, its launcher installs them."""

    @property
    def all_layers(self) -> tuple[Path, ...]:
        return (*self.layers, self.pip) if self.pip else self.layers

    @property
    def digest(self) -> str:
        """A name for the content, which stays the same if the state folder moves."""
        layer_ids = tuple(layer.name for layer in self.layers)
        pip_id = self.pip.name if self.pip else None
        return digest_of(self.image, self.image_id, layer_ids, pip_id, self.variables)

    @property
    def id(self) -> str | None:
        """The id that a cluster job's record stores as its image id."""
        return f"{self.image_id or ''}+{self.digest}" if self.all_layers else self.image_id
