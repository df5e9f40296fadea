"""What a job has used over its life, in a bounded number of stretches."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field

MEASURES = ("cpu", "memory", "read", "written", "gpu_load", "gpu_memory")
MOST_STRETCHES = 480
_MERGED_BY_MAX = ("memory", "gpu_memory")


@dataclass
class Stretch:
    """Consecutive samples merged into one: the highest for memory, and the mean for the rest."""

    at: float
    attempt: int
    samples: int
    values: dict[str, float]

    def absorb(self, later: "Stretch") -> None:
        share = later.samples / (self.samples + later.samples)
        for name, value in later.values.items():
            current = self.values.get(name, value)
            mean = current + (value - current) * share
            self.values[name] = max(current, value) if name in _MERGED_BY_MAX else round(mean, 3)
        self.samples += later.samples


@dataclass
class ResourceHistory:
    """A job's samples. When there are too many stretches, neighbours are merged in pairs."""

    stretches: list[Stretch] = field(default_factory=list)
    peaks: dict[str, float] = field(default_factory=dict)
    samples_each: int = 1
    """The number of samples that fill a stretch. It doubles at each merge."""

    def add(self, at: float, attempt: int, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self.peaks[name] = max(value, self.peaks.get(name, value))
        new = Stretch(at, attempt, 1, dict(values))
        last = self.stretches[-1] if self.stretches else None
        if last and last.attempt == attempt and last.samples < self.samples_each:
            last.absorb(new)
        else:
            self.stretches.append(new)
        if len(self.stretches) > MOST_STRETCHES:
            for earlier, later in zip(self.stretches[::2], self.stretches[1::2], strict=False):
                earlier.absorb(later)
            self.stretches, self.samples_each = self.stretches[::2], 2 * self.samples_each

    def series(self) -> dict[str, list[float | None]]:
        return {name: [stretch.values.get(name) for stretch in self.stretches] for name in MEASURES}

    def encoded(self) -> str:
        return json.dumps(self, default=vars, separators=(",", ":"))

    @staticmethod
    def decoded(text: str) -> "ResourceHistory":
        stored = json.loads(text)
        stored["stretches"] = [Stretch(**stretch) for stretch in stored["stretches"]]
        return ResourceHistory(**stored)
