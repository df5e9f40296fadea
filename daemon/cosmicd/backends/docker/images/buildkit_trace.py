"""Turning BuildKit's progress reports into lines like those of `docker build --progress=plain`."""

import base64
from collections.abc import Iterator
from functools import cache
from typing import Any

from cosmicd.protobuf_messages import message_class

TRACE_ID = "moby.buildkit.trace"


@cache
def _status_class() -> Any:
    return message_class(
        {
            "Status": "Step* steps 1, Output* outputs 3",
            "Step": "bytes id 1, bytes name 3, bool cached 4, bytes started 5",
            "Output": "bytes step_id 1, bytes text 4",
        }
    )


class Trace:
    """A decoder of one build's reports."""

    def __init__(self) -> None:
        self._announced: set[bytes] = set()

    def output_of(self, report: str) -> Iterator[bytes]:
        """Yield the title of each step that has begun, and what the steps have printed."""
        status = _status_class().FromString(base64.b64decode(report))
        for step in status.steps:
            if step.HasField("started") and step.id not in self._announced:
                self._announced.add(step.id)
                yield b"=> %b%b\n" % (b"CACHED " if step.cached else b"", step.name)
        for output in status.outputs:
            yield output.text
