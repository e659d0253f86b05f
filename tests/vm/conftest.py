"""Tests that need a kernel of their own. `./dev test-vm` runs them."""

import subprocess

import pytest

pytest.register_assert_rewrite("machine", "packaged")

from machine import BUILD, Machine
from packaged import Debian


@pytest.fixture
def vm():
    """A new machine without systemd, in which `droverd` and `drover` are this build's."""
    with Machine() as machine:
        machine.run(f"ln -sf '{BUILD}'/bin/drover{{,d}} /usr/local/bin/")
        yield machine
        print(machine.console())  # pytest shows this if the test has failed.


@pytest.fixture(scope="session")
def package(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    subprocess.run(["cpack", "--config", BUILD / "CPackConfig.cmake", "-D", "CPACK_COMPONENTS_ALL=programs",
                    "-B", folder], check=True, umask=0o022)
    (path,) = folder.glob("drover_*.deb")
    return path


@pytest.fixture
def debian(package):
    """A new machine with systemd, on which the package is installed."""
    with Debian(package) as machine:
        machine.install()
        yield machine
        # pytest shows this if the test has failed.
        print(machine.run("journalctl --no-pager -n 60", status=None).stdout)
