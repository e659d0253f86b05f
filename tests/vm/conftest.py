"""Tests that need a kernel of their own. `./dev test-vm` runs them."""

import pytest

pytest.register_assert_rewrite("machine")

from machine import BUILD, Machine


@pytest.fixture
def vm():
    """A new machine without systemd, in which `droverd` and `drover` are this build's."""
    with Machine() as machine:
        machine.run(f"ln -sf '{BUILD}'/bin/drover{{,d}} /usr/local/bin/")
        yield machine
        print(machine.console())  # pytest shows this if the test has failed.
