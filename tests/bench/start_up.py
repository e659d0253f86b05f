"""How long a start takes, by what the store holds of finished jobs."""

import os
import signal
import statistics
import sys
import time
from pathlib import Path

import grpc  # type: ignore

from servers import ROOT, Drover, droverd, scratch

sys.path.append(str(ROOT / "tests/e2e"))
from api import JobSpec, WorkManagerStub, messages  # type: ignore

STARTS = 5
JOBS_A_REQUEST = 4


def finish_jobs(server: Drover, jobs: int, mebibytes: int) -> None:
    """Each request has an id, and the output is in commands of 1 MiB."""
    server.cli("wait", "-", stdin=server.cli("map", "--detach", "--", "head", "/dev/zero", "-c", stdin="1M\n" * mebibytes))
    batch = [JobSpec(task={"name": "noop", "payload": b"x" * 100})] * JOBS_A_REQUEST
    with grpc.insecure_channel(server.socket) as channel:
        stub = WorkManagerStub(channel)
        for round in range(jobs // JOBS_A_REQUEST // 250):
            calls = [stub.Schedule.future(messages.ScheduleRequest(jobs=batch, request_id=f"{round}-{n}"))
                     for n in range(250)]
            stub.WaitForAll(messages.WaitForAllRequest(job_ids=[id for call in calls for id in call.result().job_ids]))


def seconds_to_start(folder: Path, then_crash: bool) -> float:
    """Until a job has run."""
    start = time.monotonic()
    with droverd(folder=folder) as server:
        server.cli("run", "--", "true")
        seconds = time.monotonic() - start
        if then_crash:
            # So that the next start finds a log that is nearly due for a checkpoint.
            finish_jobs(server, 0, 12)
            os.kill(server.pid, signal.SIGKILL)
    return seconds


def start_up(scale: float) -> dict[str, float]:
    samples: dict[str, list[float]] = {}
    with scratch() as large, scratch() as small:
        for folder, share in (large, scale), (small, scale / 10):
            with droverd(folder=folder) as server:
                finish_jobs(server, int(1_000_000 * share), int(2048 * share))
        for _ in range(STARTS):
            for folder, suffix in (large, ""), (small, " with a tenth"):
                samples.setdefault("start" + suffix, []).append(seconds_to_start(folder, then_crash=True))
                samples.setdefault("start after a crash" + suffix, []).append(seconds_to_start(folder, then_crash=False))
    return {name: statistics.median(seconds) for name, seconds in samples.items()}
