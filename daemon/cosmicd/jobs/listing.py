"""`jobs list` as JSON. A long queue changes little between looks, so each job's text is kept."""

from collections.abc import Callable, Iterable

from cosmicd.jobs.board import Board
from cosmicd.jobs.views import JobView
from cosmicd.store.records import Job


class Listing:
    def __init__(self, board: Board, view: Callable[[Job], JobView]) -> None:
        self._board = board
        self._view = view
        self._kept: dict[str, tuple[Job, object, bytes]] = {}

    def forget(self, job_id: str) -> None:
        self._kept.pop(job_id, None)

    def _one(self, job: Job) -> bytes:
        board, wait = self._board, self._board.waits.get(job.id)
        news = (
            wait and (wait.position, wait.message, wait.job.attempt),
            board.progress.get(job.id),
            board.problems.get(job.id),
            board.engine_problem,
        )
        kept = self._kept.get(job.id)
        if kept is None or kept[0] is not job or kept[1] != news:
            kept = job, news, self._view(job).model_dump_json().encode()
            if job.live:
                self._kept[job.id] = kept
        return kept[2]

    def of(self, jobs: Iterable[Job]) -> bytes:
        return b"[%b]" % b",".join(map(self._one, jobs))
