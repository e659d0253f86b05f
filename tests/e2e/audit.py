"""Load that goes on through crashes, and an audit of what its client and its jobs wrote down against the server."""

import collections
import contextlib
import os
import random
import threading
import time
from pathlib import Path

import grpc

from api import ACCEPTED, CANCELLED, COMPLETED, FAILED, STARTED, STUCK, Failure, WorkManagerStub, messages
from harness import PATIENCE, eventually, process_table, seconds, shell, task

# The lock is free only if nothing of an earlier attempt is alive, not even the daemon that each starts.
SCRIPT = '''
    exec 9>"lock.$DROVER_JOB_ID"
    note() { echo "$1 $DROVER_JOB_ID $DROVER_ATTEMPT" >>ledger; }
    flock --nonblock 9; [ $? != 1 ] || note overlap
    note start; daemon=$(setsid sleep 900 >/dev/null & echo $!)
    sleep "$1"; echo "out $DROVER_ATTEMPT"; kill "$daemon"; note end; exit "$2"'''
STEPS = {None: {ACCEPTED}, ACCEPTED: {STARTED, FAILED, CANCELLED}, STARTED: {ACCEPTED, STUCK, COMPLETED, FAILED},
         STUCK: {FAILED}}


class Load:
    """One thread submits and cancels, and another watches. Both try again for as long as the server is away."""

    def __init__(self, sandbox, address, seed, payload_bytes=100):
        self.folder = sandbox.folder / "jobs"
        self.folder.mkdir()
        (self.folder / "ledger").touch()
        self.acknowledged = {}  # Each job's kind, by its id.
        self.events, self.errors = [], []
        self._first_cursor = self._cursor = ""
        self._dice, self._payload_bytes = random.Random(seed), payload_bytes
        self._last_batch, self._stopped = threading.Event(), threading.Event()
        self._channel = grpc.insecure_channel(address, [
            ("grpc.use_local_subchannel_pool", 1), ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 100)])
        self._stub = WorkManagerStub(self._channel)
        self._threads = [threading.Thread(target=work) for work in (self._submit, self._watch)]
        for thread in self._threads:
            thread.start()
        sandbox.on_exit_first.callback(self.stop)

    def _batch(self):
        def job(duration, status, **fields):
            return shell(SCRIPT, duration, status, cwd=self.folder, **fields)

        size = self._dice.choice([100, self._payload_bytes])
        hang = {"stuck_after": 0.05, "max_attempts": 5, "retry_backoff": 0.001}
        return [("cancelled", task("noop", delay=3600)),
                *[("once", job(self._dice.uniform(0, 0.05), 0, at_most_once=True)) for _ in range(2)],
                *[("plain", job(self._dice.uniform(0, 0.05), 0)) for _ in range(2)],
                ("hung", self._dice.choice([job(0.5, 1, **hang), job(900, 1, on_stuck="KILL", **hang)])),
                *[("noop", task("noop", payload=self._dice.randbytes(size))) for _ in range(10)]]

    def _persist(self, call):
        while not self._stopped.is_set():
            try:
                return call()
            except grpc.RpcError as error:
                if error.code() != grpc.StatusCode.UNAVAILABLE and not self._stopped.is_set():
                    self.errors.append(f"{error.code().name}: {error.details()}")
                time.sleep(0.01)
            except ValueError:  # The channel has been closed.
                assert self._stopped.is_set()

    def _call(self, method, **fields):
        request = getattr(messages, method + "Request")(**fields)
        return self._persist(lambda: getattr(self._stub, method)(request, timeout=PATIENCE, wait_for_ready=True))

    def _submit(self):
        while not self._cursor and not self._stopped.wait(0.01):
            pass
        while not self._last_batch.is_set():
            kinds, jobs = zip(*self._batch())
            if reply := self._call("Schedule", jobs=jobs, request_id=f"after {len(self.acknowledged)}"):
                self.acknowledged |= zip(reply.job_ids, kinds)
                self._call("Cancel", job_ids=reply.job_ids[:1])
                self._call("WaitForAll", job_ids=reply.job_ids[1:5], timeout=seconds(0.5))  # Keeps the backlog short.

    def _watch(self):
        def resume():
            for response in self._stub.Watch(messages.WatchRequest(cursor=self._cursor), wait_for_ready=True):
                self._first_cursor = self._first_cursor or response.cursor
                self.events += response.events
                self._cursor = response.cursor

        self._persist(resume)

    def await_more(self):
        before = len(self.acknowledged)
        eventually(lambda: len(self.acknowledged) > before)

    def stop(self):
        self._last_batch.set()
        self._stopped.set()
        self._channel.close()
        for thread in self._threads:
            thread.join()

    def finish(self, server):
        """Lets every job finish, and the watch see that."""
        self._last_batch.set()
        self._threads[0].join(PATIENCE)
        marker = server.submit(task("noop", delay=3600))
        unfinished = [job.id for job in server.jobs(states=[ACCEPTED, STARTED, STUCK]) if job.id != marker]
        server.wait(unfinished)
        server.call("Cancel", job_ids=[marker])
        self.acknowledged[marker] = "cancelled"
        eventually(lambda: self.events and (self.events[-1].job_id, self.events[-1].state) == (marker, CANCELLED))
        self.stop()
        self.replayed = server.events_since(self._first_cursor)
        self.jobs = {job.id: job for job in server.jobs() if job.id <= marker}
        self.outputs = {id: server.output(id) for id, job in self.jobs.items()
                        if job.state == COMPLETED and job.spec.HasField("command")}

    def ledger(self):
        lines = map(str.split, (self.folder / "ledger").read_text().splitlines())
        return [(what, int(id), int(attempt)) for what, id, attempt in lines]

    def processes(self):
        """Those of the jobs, by their working folder."""
        found = []
        for pid in process_table():
            with contextlib.suppress(OSError):
                if Path(os.readlink(f"/proc/{pid}/cwd")) == self.folder:
                    found.append(pid)
        return found

    def faults(self):
        """After `finish`: for each broken promise, the jobs or processes that show it."""
        ledger, jobs = collections.Counter(self.ledger()), self.jobs
        starts, histories = collections.defaultdict(list), collections.defaultdict(list)
        for what, id, attempt in ledger.elements():
            if what == "start":
                starts[id].append(attempt)
        for event in self.events:
            histories[event.job_id].append(event)

        def kind_of(job):
            return ("once" if job.spec.at_most_once else "hung" if job.spec.HasField("stuck_after") else
                    "plain" if job.spec.HasField("command") else "cancelled" if job.spec.HasField("delay") else "noop")

        def ended_rightly(job):
            kind, lost = kind_of(job), job.failure.reason == Failure.WORKER_LOST
            if kind in ("cancelled", "hung"):
                return job.state == (CANCELLED if kind == "cancelled" else FAILED)
            if job.state != COMPLETED:
                return lost and (kind == "once" or len(job.attempts) >= 3)
            number = job.attempts[-1].number
            return kind == "noop" or (("end", job.id, number) in ledger and self.outputs[job.id] == b"out %d\n" % number)

        def told_whole(job):
            states = [None, *(event.state for event in histories[job.id])]
            return states[-1] == job.state and all(b in STEPS.get(a, ()) for a, b in zip(states, states[1:]))

        found = {
            "lost": [id for id, kind in self.acknowledged.items() if id not in jobs or kind_of(jobs[id]) != kind],
            "accepted twice": [id for id in jobs if id not in self.acknowledged],
            "ended wrongly": [id for id, job in jobs.items() if not ended_rightly(job)],
            "at_most_once job ran twice": [id for id, kind in self.acknowledged.items()
                                           if kind == "once" and len(starts[id]) > 1],
            "attempt ran twice": [entry for entry, count in ledger.items() if count > 1],
            "attempts overlapped": [id for what, id, _ in ledger if what == "overlap"],
            "stuck job retried": [event.job_id for event in self.events if event.state == STUCK and
                                  max(starts[event.job_id], default=0) > event.attempt],
            "orphan": self.processes(),
            "gap in the watch": [id for id, job in jobs.items() if not told_whole(job)],
            "watch differs from the store": [len(self.events)] if self.events != self.replayed else []}
        return {promise: evidence[:10] for promise, evidence in found.items() if evidence}

    def figures(self):
        """How much there was to get wrong."""
        lost = [job for job in self.jobs.values() if job.failure.reason == Failure.WORKER_LOST]
        return {
            "jobs": len(self.jobs), "events": len(self.events),
            "stuck": sum(event.state == STUCK for event in self.events),
            "run again": sum(len(job.attempts) > 1 for job in self.jobs.values()),
            "at_most_once interrupted": sum(job.spec.at_most_once for job in lost),
            "stuck interrupted": sum(job.HasField("diagnosis") for job in lost)}
