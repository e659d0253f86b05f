"""Keeps a server busy with every kind of work, and judges whether anything in it grows.

Run it with `./dev soak`. It exits 0 if all is flat, and 1 if not.
"""

import argparse
import concurrent.futures
import contextlib
import itertools
import statistics
import sys
import tempfile
import threading
import time
from pathlib import Path

from api import CANCELLED, COMPLETED, FAILED, STUCK, Failure, WorkManagerStub, messages
from fleet import RemoteWorker
from footprint import descriptors, resident_bytes, threads
from harness import MIB, PATIENCE, Sandbox, command, connect, descendants, shell, task

CAP = 16 * MIB
CONFIG = f'[retention]\nmax_size = {CAP}\nkeep_at_least = "15s"\n'
# By the last word of a figure's name, how far its median may rise from the middle third of the run to the last.
ALLOWED_RISE = {"memory": 2 * MIB, "threads": 2, "descriptors": 6, "processes": 2, "files": MIB, "store": MIB}
# Jobs that must run once and to their end stay off the worker that restarts.
STEADY = {"worker_labels": {"steady": "yes"}}


class Workload:
    """Each kind of work takes a number that is new each time, so that no name is ever used twice."""

    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.server = sandbox.server(CONFIG + '[labels]\nsteady = "yes"\n', lease="15s")
        self.worker = RemoteWorker(sandbox, "steady", [self.server], '[labels]\nsteady = "yes"\n')
        self.visitor = None
        self.periodic = self.server.submit(command("echo", "tick", repeat_after=1))
        self.parked = self.server.submit(task("noop", delay=365 * 86400))
        # With the seconds from the end of one round to the next.
        self.kinds = {self.handlers: 1, self.commands: 1, self.hangs: 3, self.pipeline: 3,
                      self.vanishing_clients: 1, self.restarting_worker: 8, self.operator: 5}

    def handlers(self, n):
        ids = self.server.schedule(
            [task("echo", payload=bytes(100), labels={f"round-{n}": str(i)}, queue=f"queue-{n}-{i % 4}",
                  resources=[f"host:{n}-{i}"] * (i % 20 == 0), unique_key=f"{n}-{i}" * (i % 5 == 0))
             for i in range(200)], request_id=f"request-{n}")
        assert self.server.wait(ids) == [COMPLETED] * len(ids)

    def commands(self, n):
        id = self.server.submit(shell("head -c 65536 /dev/zero; echo $1 >&2", n, **STEADY))
        assert len(self.server.output(id, follow=True)) == 65536

    def hangs(self, n):
        killed, timed_out, detached = self.server.schedule([
            command("sleep", 600, stuck_after=0.2, on_stuck="KILL", resources=[f"mount:{n}"], **STEADY),
            command("sleep", 600, timeout=0.2, **STEADY),
            task("sleep", "10m", stall_after=0.2, **STEADY)])
        self.server.until(detached, STUCK)
        self.server.call("ExplainJob", id=detached)
        self.server.call("Cancel", job_ids=[detached])
        assert self.server.finished(killed).failure.reason == Failure.KILLED_STUCK
        assert self.server.wait([timed_out, detached]) == [FAILED, CANCELLED]

    def pipeline(self, _):
        ids = self.server.schedule([command("false", max_attempts=2, retry_backoff=0.01, **STEADY),
                                    task("noop", depends_on_index=[0]), task("noop", depends_on_index=[1])])
        assert self.server.wait(ids) == [FAILED] * 3
        self.server.call("Reschedule", job_ids=ids[:1])
        assert self.server.wait(ids) == [FAILED] * 3

    def vanishing_clients(self, _):
        with connect(self.server.address) as channel:
            stub = WorkManagerStub(channel)
            calls = [stub.WaitForAll.future(messages.WaitForAllRequest(job_ids=[self.parked])) for _ in range(10)]
            calls.append(stub.ReadOutput(messages.ReadOutputRequest(job_id=self.periodic, follow=True)))
            for request in {}, {"job_ids": [self.parked]}, {"filter": {"queue": "none"}}:
                calls.append(stub.Watch(messages.WatchRequest(**request), timeout=PATIENCE))
                next(calls[-1])

    def restarting_worker(self, n):
        if self.visitor:
            (self.visitor.kill if n % 4 == 0 else self.visitor.stop)()
        self.visitor = RemoteWorker(self.sandbox, f"visitor-{n}", [self.server])

    def operator(self, n):
        for method in "ListWorkers", "ListQueues", "ListResources", "ListJobs":
            self.server.call(method)
        for method in "PauseQueue", "ResumeQueue":
            self.server.call(method, name=f"paused-{n}")

    def measure(self):
        figures = {}
        for name, process in ("server", self.server.process), ("worker", self.worker.process):
            figures |= {f"{name} memory": resident_bytes(process.pid), f"{name} threads": threads(process.pid),
                        f"{name} descriptors": descriptors(process.pid),
                        f"{name} processes": len(descendants(process.pid))}
        return figures | {"data files": sum(path.stat().st_size for path in self.server.data.glob("drover.db*")),
                          "data store": self.server.metrics()["drover_store_bytes"]}


def run(workload, seconds, interval):
    """Gives the samples, and how many rounds of each kind of work were done."""
    over = threading.Event()

    def repeat(kind, pause):
        try:
            for n in itertools.count(1):
                kind(n)
                if over.wait(pause):
                    return n
        finally:
            over.set()

    samples, deadline = [], time.monotonic() + seconds
    with concurrent.futures.ThreadPoolExecutor(len(workload.kinds)) as pool:
        rounds = {kind.__name__: pool.submit(repeat, kind, pause) for kind, pause in workload.kinds.items()}
        try:
            while time.monotonic() < deadline and not over.wait(interval):
                samples.append(workload.measure())
        finally:
            over.set()
    return samples, {name: future.result() for name, future in rounds.items()}


def thirds(samples, name):
    count = len(samples)
    return [statistics.median(sample[name] for sample in samples[count * i // 3:count * (i + 1) // 3])
            for i in range(3)]


def faults(samples):
    """The first third of the samples is for caches to fill, and for the store to reach its cap."""
    found = []
    for name in samples[0]:
        _, middle, last = thirds(samples, name)
        if last - middle > ALLOWED_RISE[name.split()[-1]]:
            found.append(f"{name} grew")
    if not all(0.75 * CAP <= size <= 1.1 * CAP for size in thirds(samples, "data store")[1:]):
        found.append("the store was not at its cap")
    return found


def main():
    parser = argparse.ArgumentParser(prog="./dev soak", description=__doc__)
    parser.add_argument("minutes", type=float, nargs="?", default=20, help="at least 10; the default is 20")
    minutes = parser.parse_args().minutes
    if not minutes >= 10:
        parser.error("it takes at least 10 minutes to fill the store and then see it flat")
    with tempfile.TemporaryDirectory(prefix="dr", dir="/tmp") as folder:
        sandbox = Sandbox(Path(folder).resolve())
        try:
            workload = Workload(sandbox)
            samples, rounds = run(workload, minutes * 60, interval=2)
            jobs = workload.server.submit(task("noop"))
        finally:
            with contextlib.redirect_stdout(None):  # It would print every process's log.
                sandbox.close()
    print(f"{jobs:,} jobs in {minutes:g} minutes; rounds:", ", ".join(f"{k} {n}" for k, n in rounds.items()))
    print(f"{'median':24}{'first third':>14}{'middle':>14}{'last':>14}")
    for name in samples[0]:
        in_bytes = ALLOWED_RISE[name.split()[-1]] >= MIB
        print(f"{name + ', MiB' * in_bytes:24}" + "".join(
            f"{value / MIB if in_bytes else value:14.1f}" for value in thirds(samples, name)))
    found = faults(samples)
    print("FAILED: " + "; ".join(found) if found else "flat")
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())
