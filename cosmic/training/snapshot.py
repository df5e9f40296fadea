"""A run's state at one moment, and its file format, as fixed by docs/reference/training.md."""

from __future__ import annotations

import hashlib
import inspect
import io
import json
import operator
import pickle
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, BinaryIO

from cosmic.training import generators

VERSION = 1


class Damaged(Exception):
    """A checkpoint file is not as it was written."""


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A serialised copy of the training state.

    It holds bytes, so training cannot change it, and any thread can write it at any time.
    """

    encoding: str
    epoch: int | None
    generators: dict[str, Any] = field(repr=False)
    uses_start_epoch: bool
    metrics_offset: int
    payload: bytes = field(repr=False)

    @classmethod
    def take(
        cls, state: Mapping[str, Any], uses_start_epoch: bool, metrics_offset: int
    ) -> Snapshot:
        if not isinstance(state, Mapping):
            raise TypeError(
                f'The state must be a dict, like {{"model": ..., "epoch": epoch}}, '
                f"not a {type(state).__name__}."
            )
        epoch = _epoch(state.get("epoch"))
        encoding, payload = _encode(dict(state))
        return cls(encoding, epoch, generators.capture(), uses_start_epoch, metrics_offset, payload)

    def state(self) -> dict[str, Any]:
        """Return a new copy of the state, with its tensors on the CPU."""
        if self.encoding == "pickle":
            return dict(pickle.loads(self.payload))
        import torch

        # The file is the script's own, and may hold any object. torch before 1.13 lacks the option.
        strict = "weights_only" in inspect.signature(torch.load).parameters
        options = {"weights_only": False} if strict else {}
        return dict(torch.load(io.BytesIO(self.payload), map_location="cpu", **options))

    def write(self, file: BinaryIO) -> None:
        described = {name: value for name, value in vars(self).items() if name != "payload"}
        header = json.dumps({"version": VERSION, **described}).encode() + b"\n"
        file.writelines([_first_line(header, self.payload), header, self.payload])

    @classmethod
    def read(cls, path: Path) -> Snapshot:
        with path.open("rb") as file:
            first_line, header, payload = file.readline(), file.readline(), file.read()
        if first_line != _first_line(header, payload):
            raise Damaged
        stored = {**json.loads(header), "payload": payload}
        if stored["version"] > VERSION:
            raise RuntimeError(f"{path} was written by a newer cosmicac. Upgrade to resume it.")
        return cls(**{attribute.name: stored[attribute.name] for attribute in fields(cls)})


def _first_line(header: bytes, payload: bytes) -> bytes:
    digest = hashlib.sha256(header)
    digest.update(payload)
    return f"cosmicac-checkpoint {digest.hexdigest()}\n".encode()


def _epoch(value: Any) -> int | None:
    try:
        return None if value is None else operator.index(value)
    except TypeError:
        raise TypeError(
            f'The state\'s "epoch" is {value!r}. Give the whole number of the epoch that has ended.'
        ) from None


def _encode(state: dict[str, Any]) -> tuple[str, bytes]:
    torch = sys.modules.get("torch")
    try:
        if torch is None:
            return "pickle", pickle.dumps(state, protocol=4)
        buffer = io.BytesIO()
        torch.save(state, buffer)
        return "torch", buffer.getvalue()
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise TypeError(
            f"The state cannot be saved: {error}. Keep to what pickle takes, such as numbers, "
            "tensors and the result of state_dict()."
        ) from error
