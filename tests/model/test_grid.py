"""A sweep's grid, and its values in commands, against real shells."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from cosmic.protocol.errors import Invalid
from cosmicd.model.config import grid
from cosmicd.model.config.fields import describe
from cosmicd.model.config.job_config import JobConfig
from cosmicd.model.config.placeholders import filled_in


def runs(sweep):
    return grid.parameters_of_runs(JobConfig(sweep=sweep).sweep)


@pytest.mark.parametrize(
    ("written", "values"),
    [
        ("1e-3,0.10", ["1e-3", "0.10"]),
        ("1..3,10", ["1", "2", "3", "10"]),
        ("08..10", ["08", "09", "10"]),
        ("1..-1", ["1", "0", "-1"]),
        ("../a,a..b", ["../a", "a..b"]),
        (["a,b", "1..2", "", 3, True], ["a,b", "1..2", "", "3", "true"]),
    ],
)
def test_values_stay_as_typed(written, values):
    assert runs({"x": written}) == [{"x": each} for each in values]


def test_the_last_name_varies_fastest_and_a_list_gives_the_runs_themselves():
    assert ["".join(each.values()) for each in runs({"a": "1,2", "b": "x,y"})] == [
        *("1x", "1y", "2x", "2y")
    ]
    assert runs([{"a": 1}, {"a": "2,3"}]) == [{"a": "1"}, {"a": "2,3"}]
    assert grid.count_runs({"a": "1..1000000000", "b": "1..1000000000"}) == 10**18


@pytest.mark.parametrize(
    ("sweep", "said"),
    [
        ({"lr": "0.1..0.5"}, "sweep.lr: 0.1..0.5 is no range of whole numbers"),
        ({"lr": "1,,2"}, "sweep.lr: has an empty value"),
        ({"lr": []}, "sweep.lr: has no values"),
        ({"a b": "1"}, "sweep.a b: a parameter's name"),
        ("lr=1,2", "sweep: should be an object"),
    ],
)
def test_a_mistake_is_named(sweep, said):
    with pytest.raises(ValidationError) as refusal:
        runs(sweep)
    assert describe(refusal.value.errors()).startswith(said)


SCRIPTS = [
    "printf '[%s]' {x}",
    'printf "[%s]" "{x}"',
    "printf '[%s]' '{x}'",
    "# it's\nprintf '[%s]' {x}",
    ": \\' \"'\" '\"'; printf '[%s]' {x}",
    'a="$(printf \'[%s]\' {x})"; printf %s "$a"',
    "a=`printf '[%s]' {x}`; printf %s \"$a\"",
    "( printf '[%s]' ''{x}\"\" )",
]
PIECES = [*"'\"`$\\;&|<>()*?#~ \n{}=!", "$(echo no)", "{x}", "{y}", "a", "é"]


@settings(max_examples=40)
@given(st.lists(st.sampled_from(PIECES), max_size=6).map("".join), st.sampled_from(["sh", "bash"]))
def test_a_value_is_one_word_of_text_however_it_is_quoted(value, shell):
    command, env = filled_in([shell, "-ec", "\n".join(SCRIPTS)], {}, {"y": "no", "x": value})
    ran = subprocess.run(command, env=env, capture_output=True, text=True)
    assert ran.stdout == f"[{value}]" * len(SCRIPTS), command


def test_other_braces_stay():
    values = {"lr": "0.1", "a": "{lr}"}
    script = "echo {lr} ${lr} {} {a,b} {other} | awk '{print $1}'"
    assert filled_in(["sh", "-c", script], {}, values)[0][2] == script.replace("{lr}", "0.1", 1)
    assert filled_in(["f", '{"lr": {lr}}', "{a}"], {"A": "{a}/{lr}"}, values) == (
        ("f", '{"lr": 0.1}', "{lr}"),
        {"A": "{lr}/0.1"},
    )
    with pytest.raises(Invalid, match="here-document"):
        filled_in(["sh", "-c", "cat <<'E'\n{a}\nE"], {}, values)
