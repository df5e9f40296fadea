"""Long lists, a page at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Generic, TypeVar

from fastapi import Depends, Query
from pydantic import BaseModel, Field

T = TypeVar("T")


class Page(BaseModel, Generic[T]):
    total: int
    offset: int = Field(description="0 if the one that was asked for is past the end.")
    items: list[T]


@dataclass(frozen=True)
class Window:
    """The part of a list that a request asks for."""

    offset: int
    limit: int

    def cut(self, items: Sequence[T]) -> tuple[int, list[T]]:
        """Return the offset and items of the page. An offset past the end gives the first page."""
        offset = self.offset if self.offset < len(items) else 0
        return offset, list(items[offset : offset + self.limit])


async def _window(
    offset: Annotated[int, Query(ge=0, le=1 << 40)] = 0,
    limit: Annotated[int, Query(ge=1, le=500)] = 50,
) -> Window:
    return Window(offset, limit)


TheWindow = Annotated[Window, Depends(_window)]
