"""The log of a job with several shards: their lines as they come, each led by its shard's name."""

import json
import re
import threading
from contextlib import suppress
from pathlib import Path

from cosmicd.backends.interface import Backend, Target
from cosmicd.backends.logfile import LogFile
from cosmicd.store.records import Job

_BLOCK = 1 << 20
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n)")
_merging = threading.Lock()


class MergedLog:
    """A cursor is written after each addition, so a kill in between repeats and loses nothing."""

    def __init__(self, folder: Path, job_id: str) -> None:
        self._path = folder / f"{job_id}.log"
        self._cursor = folder / f"{job_id}.json"
        self.file = LogFile(self._path)

    def catch_up(self, backend: Backend, job: Job, limit: int) -> None:
        with _merging:
            size, taken = 0, {}
            with suppress(FileNotFoundError, ValueError):
                size, taken = json.loads(self._cursor.read_bytes())
            for attempt in range(1, job.attempt_number + 1):
                ended = attempt < job.attempt_number or not job.open_attempt
                for shard in range(job.spec.shards):
                    log, key = backend.log(Target(job.id, attempt, shard)), f"{attempt}.{shard}"
                    prefix, end = f"[{job.spec.shard_name(shard)}] ".encode(), log.size()
                    while (start := max(taken.get(key, 0), end - limit)) < end:
                        block = log.read(start, _BLOCK)
                        count, text = _prefixed(block, prefix, ended)
                        if not count:
                            break
                        taken[key] = start + count
                        size = self._add(size, text, taken)

    def _add(self, size: int, text: bytes, taken: dict[str, int]) -> int:
        self._path.parent.mkdir(exist_ok=True)
        with self._path.open("ab") as file:
            file.truncate(size)
            file.write(text)
        (partial := self._cursor.with_suffix(".new")).write_text(
            json.dumps([size + len(text), taken])
        )
        partial.replace(self._cursor)
        return size + len(text)

    def remove(self) -> None:
        self._cursor.unlink(missing_ok=True)
        self._path.unlink(missing_ok=True)


def _prefixed(block: bytes, prefix: bytes, ended: bool) -> tuple[int, bytes]:
    """How much of the block is whole lines, and those lines. The rest waits for its end."""
    whole = max(block.rfind(b"\n"), block.rfind(b"\r")) + 1
    if not whole and block and (ended or len(block) == _BLOCK):
        return len(block), prefix + block + b"\n"
    return whole, b"".join(prefix + line for line in _LINE.findall(block, 0, whole))
