"""To run these by hand: DROVER_BUILD_DIR=build /usr/bin/python3 -m pytest tests/e2e"""

import contextlib
import signal
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness", "routes", "scenery")

from harness import Sandbox
from postgres import Postgres
from replicas import Cluster
from routes import shell_by
from scenery import Gate

# A shell starts background jobs with SIGINT ignored, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def sandbox():
    # Not pytest's tmp_path: a socket's path must fit in 108 bytes.
    with tempfile.TemporaryDirectory(prefix="dr", dir="/tmp") as folder:
        sandbox = Sandbox(Path(folder).resolve())
        yield sandbox
        sandbox.close()


@pytest.fixture
def server(sandbox):
    return sandbox.server()


@pytest.fixture
def bash(sandbox):
    return shell_by(sandbox)


@pytest.fixture
def gate(sandbox):
    return Gate(sandbox)


@pytest.fixture(scope="module")
def postgres():
    with contextlib.ExitStack() as stack:
        yield Postgres(stack)


@pytest.fixture
def cluster(sandbox, postgres):
    return Cluster(sandbox, postgres)
