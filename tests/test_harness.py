"""The tests' own waits."""

import pytest

from machines import JobEnded

pytestmark = pytest.mark.in_memory


@pytest.mark.parametrize(
    "wait",
    [
        lambda machine, job: machine.until(job, "SUCCEEDED"),
        lambda machine, job: machine.until_message(job, "never said"),
        lambda machine, job: machine.until_logged(job, b"never printed"),
    ],
    ids=["status", "message", "log"],
)
def test_a_wait_fails_with_the_history_and_the_log_once_its_job_has_ended(machine, wait):
    with pytest.raises(
        JobEnded, match=r"(?s)Waited for.*RUNNING.*FAILED exit_code.*last words.*is serving"
    ):
        wait(machine, machine.batch("echo last words; exit 3"))


def test_a_missed_line_is_named_beside_what_the_job_did_print(machine):
    with pytest.raises(JobEnded, match=r"(?s)'never' in the log.*SUCCEEDED.*hello"):
        machine.until_logged(machine.batch("echo hello"), "never")


def test_a_wait_is_met_by_what_a_job_did_just_before_it_ended(machine):
    job = machine.until(machine.batch("echo last words; exit 3"), "FAILED")
    assert machine.until_logged(job, b"words") == b"last words\n"
