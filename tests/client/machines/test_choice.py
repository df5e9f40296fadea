import pytest

from cosmic.client.machines.choice import best_for_one, divided, runs_for_each


def offer(can_start=0, at_once=2, queued=0, runs=1, environment=False, files=False):
    has = {"has_environment": environment, "has_files": files}
    return {"runs": runs, "can_start": can_start, "at_once": at_once, "queued": queued, **has}


@pytest.mark.parametrize(
    ("worse", "better"),
    [
        (offer(environment=True, files=True), offer(1, queued=9)),
        (offer(1, files=True), offer(1, queued=3, environment=True)),
        (offer(1, environment=True), offer(1, environment=True, files=True)),
        (offer(queued=3, environment=True), offer(queued=2)),
        (offer(queued=2), offer(queued=2, environment=True)),
    ],
)
def test_starting_now_comes_first_and_then_the_environment_or_the_queue(worse, better):
    assert best_for_one({"worse": worse, "better": better})[0] == "better"


@pytest.mark.parametrize(
    ("runs", "machines", "most", "counts"),
    [
        (20, [(2, 2, 0), (8, 8, 0)], None, [4, 16]),
        (4, [(4, 8, 0), (4, 8, 0)], None, [2, 2]),
        (3, [(0, 8, 0), (3, 4, 0)], None, [0, 3]),
        (10, [(0, 2, 6), (0, 2, 0)], None, [2, 8]),
        (9, [(1, 1, 0), (1, 1, 0), (1, 1, 0)], 2, [5, 4, 0]),
    ],
)
def test_runs_go_where_they_start_soonest(runs, machines, most, counts):
    offers = {n: offer(*each, runs=runs) for n, each in enumerate(machines)}
    assert runs_for_each(offers, most) == {n: count for n, count in enumerate(counts) if count}


def test_a_limit_is_divided_and_never_exceeded():
    assert divided(5, {"a": 4, "b": 16}) == {"a": 1, "b": 4}
    assert divided(2, {"a": 1, "b": 99}) == {"a": 1, "b": 1}
    assert divided(1000, {"a": 2, "b": 3}) == {"a": 2, "b": 3}
