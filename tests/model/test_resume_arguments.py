"""`resume_args` reach the program, however its command is written."""

import subprocess

import pytest

from cosmic.protocol.errors import Invalid
from cosmicd.model.config.resume_arguments import added_to

SHOW = "printf '[%s]'"


@pytest.mark.parametrize(
    "command",
    [
        ["printf", "[%s]", "a"],
        ["sh", "-c", f"cd / && {SHOW} a\n"],
        ["bash", "-ec", f"false || {SHOW} a"],
        ["sh", "-c", f'{SHOW} a "$@" | cat'],
        ["sh", "-c", f'{SHOW} "$@"', "name", "a"],
    ],
)
def test_they_follow_the_programs_own_arguments_with_a_sweeps_value_as_text(command):
    argv, variables = added_to(command, "--from 'b c' {x}", {"x": "; echo $RAN"})
    env = {"PATH": "/usr/bin:/bin", **variables}
    assert subprocess.check_output(argv, env=env) == b"[a][--from][b c][; echo $RAN]"


@pytest.mark.parametrize("end", ["| tee log", "&", "# why", "; for n in 1; do x; done"])
def test_a_script_whose_end_would_not_pass_them_on_is_refused(end):
    with pytest.raises(Invalid, match=r'"\$@"'):
        added_to(["sh", "-c", f"python3 train.py {end}"], "--resume", {})
