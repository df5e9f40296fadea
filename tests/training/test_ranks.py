"""Ranks of one run, taking turns in this process, agree on where to resume."""

import pytest

from cosmic import CosmicJob
from cosmic.training.ranks import RankStore
from cosmic.training.snapshot import Snapshot


class Rank:
    def __init__(self, folder, rank, interval_s=0):
        self.store = RankStore(folder, "run", 2, rank, 2, interval_s)
        self.rank = rank
        found = self.store.newest()
        self.resumed = found[1].state() if found else self.store.begin_again()

    def assign(self, *epochs):
        for epoch in epochs:
            self.latest = Snapshot.take({"epoch": epoch, "rank": self.rank}, True, 0)
            if self.store.is_due(self.latest):
                self.store.save(self.latest)


def both(folder, **options):
    return Rank(folder, 0, **options), Rank(folder, 1, **options)


def test_a_rank_that_is_far_ahead_goes_back_and_never_pairs_with_a_later_attempt(tmp_path):
    first, second = both(tmp_path)
    second.assign(0, 1)
    first.assign(*range(6))
    first, second = both(tmp_path)
    assert [first.resumed, second.resumed] == [{"epoch": 1, "rank": n} for n in (0, 1)]
    second.assign(2, 3, 4, 5)
    assert {each.resumed["epoch"] for each in both(tmp_path)} == {1}


def test_ranks_save_the_same_states_whatever_their_own_clocks_say(tmp_path):
    first, second = Rank(tmp_path, 0, interval_s=1e-9), Rank(tmp_path, 1, interval_s=3600)
    for epoch in range(5):
        first.assign(epoch)
        second.assign(epoch)
    assert {each.resumed["epoch"] for each in both(tmp_path)} == {4}


def test_where_only_rank_0_assigns_all_get_its_state_but_not_after_a_lone_first_save(tmp_path):
    Rank(tmp_path, 0).assign(0)
    first, second = both(tmp_path)
    assert first.resumed is second.resumed is None
    first.assign(0, 1)
    assert [each.resumed for each in both(tmp_path)] == [{"epoch": 1, "rank": 0}] * 2


def test_a_damaged_file_fails_the_attempt_and_the_next_agrees_on_the_one_before(tmp_path):
    for rank in both(tmp_path):
        rank.assign(0, 1)
    (tmp_path / "run.rank1of2.000002.ckpt").write_text("torn")
    with pytest.raises(RuntimeError, match="damaged"):
        both(tmp_path)
    assert {each.resumed["epoch"] for each in both(tmp_path)} == {0}


def test_ranks_that_are_stopped_one_state_apart_lose_only_that_one(tmp_path):
    for rank, epochs in zip(both(tmp_path, interval_s=3600), (11, 12), strict=True):
        rank.assign(*range(epochs))
        rank.store.save_for_other_ranks()
    assert {each.resumed["epoch"] for each in both(tmp_path)} == {10}


@pytest.mark.parametrize("size", [1, 4])
def test_another_world_size_is_refused_and_the_checkpoints_stay(tmp_path, monkeypatch, size):
    for rank in both(tmp_path):
        rank.assign(0, 1)
    saved = set(tmp_path.glob("*.ckpt"))
    for name in ("COSMIC_CHECKPOINT_DIR", "COSMIC_OUTPUT_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("WORLD_SIZE", str(size))
    with pytest.raises(RuntimeError, match=f"WORLD_SIZE of 2, and it is now {size}"):
        CosmicJob("run")
    assert set(tmp_path.glob("*.ckpt")) == saved
