"""Which way a metric is best, and which metric and run a sweep is judged by."""

import pytest

from cosmic.rules.comparison import Comparison
from cosmic.rules.goals import direction_of, validation_metric
from cosmicd.telemetry.curves import Series, curve_of

HIGHER = """eval_matthews_correlation pearson spearmanr exact_match meteor pass@1 win_rate mcc
    ep_rew_mean sentiment_accuracy val/acc valAcc top5 acc1 rougeL rouge1 mAP50 eval/f1 r2
    samples_per_second error_detection_accuracy"""
LOWER = "brier_score Loss/val val_mse reward_loss dice_loss loss_dice top1_error ppl eval_runtime"
UNKNOWN = "lr grad_accum grad_norm loss_scale reward_std sentiment mapping access temperature"


@pytest.mark.parametrize(("names", "direction"), [(HIGHER, "max"), (LOWER, "min"), (UNKNOWN, None)])
def test_a_direction_comes_from_whole_words(names, direction):
    assert {name: direction_of(name, {}) for name in names.split()} == dict.fromkeys(
        names.split(), direction
    )


@pytest.mark.parametrize(
    ("logged", "goal"),
    [
        ("lr Loss/train Loss/val", "Loss/val"),
        ("grad_accum loss", None),
        ("train_mse val_mse", "val_mse"),
        ("eval_runtime eval_loss eval_accuracy test_accuracy", "eval_accuracy"),
        ("value_loss interval_loss", None),
    ],
)
def test_with_no_goal_a_sweep_is_judged_by_a_validation_metric_or_not_at_all(logged, goal):
    assert validation_metric(logged.split()) == goal


def row(name, status, loss):
    metrics = {"val_loss": {"last": loss, "min": loss, "max": loss}}
    known = {"goals": {}, "parameters": {}, "code_id": None, "environment_id": None}
    return {"name": name, "status": status, "metrics": metrics, **known}


@pytest.mark.parametrize("status", ["FAILED", "STOPPED", "RUNNING"])
def test_only_a_run_that_has_succeeded_can_win(status):
    other, whole = row("other", status, 0.1), row("whole", "SUCCEEDED", 0.5)
    assert Comparison([other, whole]).winner()["name"] == "whole"
    assert Comparison([other, row("diverged", "SUCCEEDED", None)]).winner() is None


def test_a_run_that_ended_at_nan_does_not_win_by_an_earlier_value():
    diverged, whole = row("diverged", "SUCCEEDED", 0.1), row("whole", "SUCCEEDED", 0.5)
    diverged["metrics"]["val_loss"]["last"] = "NaN"
    assert Comparison([diverged, whole]).winner()["name"] == "whole"


def curve(attempts, *logged):
    series = Series()
    for step, value in logged:
        series.add(value, step, float("nan"))
        series.thin()
    return curve_of("loss", [series], attempts)


@pytest.mark.parametrize(
    ("logged", "kept"),
    [
        ([(0, 9), (1, 0.1), (0, 5), (1, 4)], [(0, 5), (1, 4)]),
        ([(0, 0.1), (0, 5), (1, 4)], [(0, 5), (1, 4)]),
        ([(0, 9), (1, 8), (2, 0.1), (1, 7), (2, 6)], [(0, 9), (1, 7), (2, 6)]),
    ],
    ids=["afresh", "after one step", "resumed"],
)
def test_a_later_attempt_replaces_the_steps_that_it_does_again(logged, kept):
    drawn = curve(2, *logged)
    assert (drawn.over, drawn.points, drawn.min) == ("step", kept, kept[-1][1])


def test_a_long_dead_attempt_leaves_nothing_and_a_scripts_own_restarts_stay():
    dead, new = ([(step, base + step) for step in range(1500)] for base in (-9000, 1))
    assert (curve(2, *dead, *new).min, curve(1, *dead, *new).min) == (1, -9000)
    assert curve(2, *[(0, 1), (1, 2)] * 5).count == len(curve(2, *[(0, 1), (1, 2)] * 5).points)
