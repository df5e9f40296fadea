"""What reading `job.state` gives."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from functools import cached_property
from typing import Any, NoReturn

from cosmic.training.snapshot import Snapshot


class State(Mapping):  # type: ignore[type-arg]  # Python 3.8 cannot subscript it.
    """A copy of the state as it was assigned, deserialised when it is first read."""

    def __init__(self, snapshot: Snapshot | None, assign: Callable[[dict[str, Any]], None]) -> None:
        self._snapshot, self._assign = snapshot, assign

    @cached_property
    def _values(self) -> dict[str, Any]:
        return self._snapshot.state() if self._snapshot else {}

    def __getitem__(self, name: str) -> Any:
        # A change inside an item is never saved, so it must not seem to have been made.
        return deepcopy(self._values[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self._values,)

    def __setitem__(self, name: str, value: object) -> NoReturn:
        raise TypeError(
            "job.state cannot be set one item at a time: an eviction between two items would save "
            "one epoch's weights under another's number. Set them together, with "
            f"job.state = {{{name!r}: ..., ...}} or job.state.update(...)."
        )

    def update(self, values: Mapping[str, Any] | None = None, /, **more: Any) -> None:
        self._values = {**self._values, **(values or {}), **more}
        self._assign(self._values)
