"""The real programs of tests/hangs, side by side. `./dev hangs` also runs the costly cases and the known misses."""

import sys
import tempfile
from pathlib import Path

import pytest

from api import ROOT
from harness import PATIENCE, Sandbox

sys.path.append(str(ROOT / "tests/hangs"))
import cases
from trial import SHORT_WINDOW, Trial

CASES = [case for case in cases.ALL if not case.costly and not case.miss]


@pytest.fixture(scope="module")
def outcomes():
    with tempfile.TemporaryDirectory(prefix="dr", dir="/tmp") as folder:
        sandbox = Sandbox(Path(folder).resolve())
        try:
            runnable = [case for case in CASES if not case.missing_programs()]
            return {outcome.case.name: outcome for outcome in Trial(sandbox, SHORT_WINDOW, PATIENCE).run(runnable)}
        finally:
            sandbox.close()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_hang_is_found_and_explained_and_a_healthy_job_raises_no_alarm(case, outcomes):
    if missing := case.missing_programs():
        pytest.skip(f"there is no {missing[0]}; ./dev setup installs it")
    outcome = outcomes[case.name]
    assert not outcome.fault(), f"{outcome.fault()}: {outcome.lacks}\n{outcome.why}"
