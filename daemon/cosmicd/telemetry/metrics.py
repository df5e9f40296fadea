"""Jobs' metrics. Each file is read once, and after that only what has been added to it."""

import asyncio
import json
import math
import posixpath
import time
from collections import OrderedDict, defaultdict
from collections.abc import AsyncGenerator, Container, Iterable, Iterator
from contextlib import aclosing
from itertools import pairwise

from cosmicd import aio
from cosmicd.model.job import Job
from cosmicd.telemetry.curves import MOST_STRETCHES, Curve, Series, curve_of, number
from cosmicd.telemetry.metric_files import METRICS_FILE, MetricFiles
from cosmicd.telemetry.metric_formats import JsonLines, Record, TensorBoardEvents

MOST_SERIES = 2000
_LONGEST_NAME = 300
_STRETCHES_IN_A_JOB = 30_000
_CACHED_POINTS = 150_000
_COST_OF_A_JOB = 20
_COMPARED_BYTES = 512
_REST_PER_SECOND_OF_SEARCHING = 20
_QUICK_SEARCH_S = 0.05


class _File:
    def __init__(self, path: str) -> None:
        self.decoder = JsonLines() if path == METRICS_FILE else TensorBoardEvents()
        self.series: dict[str, Series] = {}
        self.offset = 0
        self.tail = b""
        """The last bytes read. They differ once a resumed run has rewritten the file's end."""

    def take(self, data: bytes, series_elsewhere: int) -> None:
        series, room = self.series, MOST_SERIES - series_elsewhere
        for record in self.decoder.decode(data):
            step, epoch = number(record.get("step")), number(record.get("epoch"))
            for name, value in record.items():
                if name not in series and len(series) < room and len(name) <= _LONGEST_NAME:
                    series[name] = Series()
                if each := series.get(name):
                    each.add(value, step, epoch)
        share = _STRETCHES_IN_A_JOB // (len(series) + series_elsewhere or 1)
        for each in series.values():
            each.thin(min(MOST_STRETCHES, share))
        self.offset += len(data)
        self.tail = (self.tail + data[-_COMPARED_BYTES:])[-_COMPARED_BYTES:]


class _JobMetrics:
    def __init__(self) -> None:
        self.files: dict[str, _File] = {}
        self.curves: list[Curve] = []
        self.points = _COST_OF_A_JOB
        self.drawn_from: list[tuple[_File, int]] = []
        self.final_for: object = None
        """The ended attempt after which its files were last read."""
        self.searched_until = -math.inf
        self.attempts = 1

    def draw(self) -> None:
        logged, *events = self.files.values()
        self.curves = [
            curve_of(_as_text(name), [each], self.attempts) for name, each in logged.series.items()
        ]
        by_tag: defaultdict[str, dict[str, _File]] = defaultdict(dict)
        for path, file in sorted(self.files.items(), key=lambda each: each[1].decoder.began_at):
            for tag in file.series if file in events else ():
                # A trainer under `resumable` logs the same to both.
                if tag not in logged.series and tag != "step":
                    by_tag[tag][path] = file
        for tag, files in by_tag.items():
            self.curves += _curves_of_tag(tag, files, self.attempts)
        everything = (each for file in self.files.values() for each in file.series.values())
        self.points = _COST_OF_A_JOB + sum(
            len(each.points) + len(each.means) + len(each.gaps) + 2 for each in everything
        )


def _as_text(name: str) -> str:
    return name.encode(errors="replace").decode()


def _curves_of_tag(tag: str, files: dict[str, _File], attempts: int) -> Iterator[Curve]:
    """Attempts follow one another, but Keras writes train/ and validation/ side by side."""
    side_by_side = any(
        later.decoder.began_at < earlier.decoder.ended_at
        for earlier, later in pairwise(files.values())
    )
    runs: defaultdict[str | None, list[Series]] = defaultdict(list)
    common = posixpath.commonpath(list(files))
    for path, file in files.items():
        folder = _as_text(posixpath.dirname(path[len(common) :].lstrip("/")) or ".")
        runs[folder if side_by_side else None].append(file.series[tag])
    for run, parts in runs.items():
        yield curve_of(tag, parts, attempts, run if len(runs) > 1 else None)


class Metrics:
    def __init__(self, files: MetricFiles) -> None:
        self.files = files
        self._jobs: OrderedDict[str, _JobMetrics] = OrderedDict()
        self._turns = aio.Locks()

    async def curves(self, job: Job) -> list[Curve]:
        return (await aio.to_the_end(self._caught_up(job))).curves

    async def _caught_up(self, job: Job) -> _JobMetrics:
        async with self._turns[job.id]:
            known = self._jobs.pop(job.id, None) or _JobMetrics()
            ended = None if job.open_attempt else job.attempt_number
            if ended is None or ended != known.final_for:
                await self._catch_up(job, known, is_final=ended is not None)
                known.final_for = ended
            points = known.points + sum(each.points for each in self._jobs.values())
            while self._jobs and points > _CACHED_POINTS:
                points -= self._jobs.popitem(last=False)[1].points
            self._jobs[job.id] = known
            return known

    async def _catch_up(self, job: Job, known: _JobMetrics, is_final: bool) -> None:
        sizes: dict[str, int] = {}
        if is_final or time.monotonic() > known.searched_until:
            began = time.monotonic()
            sizes = await self.files.events(job)
            if (took_s := time.monotonic() - began) > _QUICK_SEARCH_S:
                known.searched_until = began + _REST_PER_SECOND_OF_SEARCHING * took_s
            paths = (METRICS_FILE, *sizes)
            known.files = {path: known.files.get(path) or _File(path) for path in paths}
        for path, file in known.files.items():
            if sizes.get(path) != file.offset and not await self._read_on(job, known, path):
                known.files[path] = _File(path)
                await self._read_on(job, known, path)
        if (state := [(each, each.offset) for each in known.files.values()]) != known.drawn_from:
            known.attempts = job.attempt_number
            await asyncio.to_thread(known.draw)
            known.drawn_from = state

    async def _read_on(self, job: Job, known: _JobMetrics, path: str) -> bool:
        """Returns False if what was read before has changed."""
        file = known.files[path]
        elsewhere = sum(len(each.series) for each in known.files.values() if each is not file)
        expected = file.tail
        async with aclosing(self.files.read(job, path, file.offset - len(expected))) as chunks:
            async for chunk in chunks:
                again, new = chunk[: len(expected)], chunk[len(expected) :]
                if not expected.startswith(again):
                    return False
                expected = expected[len(again) :]
                if new:
                    await asyncio.to_thread(file.take, new, elsewhere)
        if isinstance(file.decoder, TensorBoardEvents) and (unread := file.decoder.give_back()):
            file.offset, file.tail = file.offset - unread, b""
        return not expected

    async def records(self, job: Job) -> AsyncGenerator[bytes, None]:
        """Lines of JSON: metrics.jsonl as it is, then the TensorBoard scalars of other names."""
        async with aclosing(self.files.read(job, METRICS_FILE)) as chunks:
            async for chunk in chunks:
                yield chunk
        yield b"\n"
        if not (events := await self.files.events(job)):
            return
        logged = (await aio.to_the_end(self._caught_up(job))).files[METRICS_FILE].series
        for path in events:
            decoder = TensorBoardEvents()
            async with aclosing(self.files.read(job, path)) as chunks:
                async for chunk in chunks:
                    yield await asyncio.to_thread(_lines, decoder.decode(chunk), logged)


def _lines(records: Iterable[Record], logged: Container[str]) -> bytes:
    """Each record is a step and one tag."""
    lines = (
        json.dumps({"step": step, tag: value if math.isfinite(value) else json.dumps(value)}) + "\n"
        for (_, step), (tag, value) in map(dict.items, records)
        if tag not in logged
    )
    return "".join(lines).encode()
