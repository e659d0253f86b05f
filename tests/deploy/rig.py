"""What the tests of the image and of the chart share. run.py sets their environment."""

import json
import os
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
IMAGE = os.environ["DROVER_TEST_IMAGE"]
# How long any one wait may take. It only turns a hang into a failure.
PATIENCE = 300
# A job that really hangs, on a FIFO that nobody writes to.
HANG = ["--stall-after", "500ms", "--shell", "--", "mkfifo /tmp/never-$$ && exec cat /tmp/never-$$"]
# Inside a container, sends the signal that follows to the droverd whose parent is the init.
SIGNAL_SERVER = ["sh", "-c", 'kill -s "$0" $(grep -ls "(droverd) . 1 " /proc/[0-9]*/stat | cut -d/ -f3)']


def run(*argv, status=0, input=""):
    """Gives a program's result. A `status` of None allows any."""
    result = subprocess.run(list(map(str, argv)), input=input, capture_output=True, text=True,
                            timeout=PATIENCE + 30)
    assert status in (None, result.returncode), (
        f"{argv} gave {result.returncode}:\n{result.stdout[-2000:]}\n{result.stderr[-4000:]}")
    return result


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.5)
    return value


def json_lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]
