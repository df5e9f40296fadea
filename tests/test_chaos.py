"""A short run by default. docs/reliability.md has the long one."""

from contextlib import closing

import pytest

from chaos import Chaos


@pytest.mark.timeout(3600)
def test_every_promise_holds_under_random_faults(machine, pytestconfig):
    with closing(Chaos(machine, pytestconfig.getoption("chaos_seed"))) as chaos:
        chaos.run(pytestconfig.getoption("chaos_kills"))
