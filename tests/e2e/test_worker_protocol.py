"""Workers that are not droverd: the Python example, and ones that break the rules."""

import queue
import shutil
import sys

import pytest

from api import CANCELLED, COMPLETED, FAILED, ROOT, STARTED, STUCK, Diagnosis, Failure, wire
from fleet import listed, master
from harness import MIB, PATIENCE, eventually, refused, task


def python_worker(sandbox, server):
    sandbox.run("protoc", f"-I{ROOT}/proto", "--python_out=.", "--grpc_out=.",
                f"--plugin=protoc-gen-grpc={shutil.which('grpc_python_plugin')}", *ROOT.glob("proto/drover/v1/*"))
    process = sandbox.spawn(sys.executable, ROOT / "examples/python/worker.py", server.address, 2,
                            env={"PYTHONPATH": str(sandbox.folder)})
    process.name = f"python-{process.pid}"
    eventually(lambda: listed(server, process.name))
    return process


def test_the_python_worker_runs_fails_stops_reconnects_and_drains(sandbox):
    server = master(sandbox)
    worker = python_worker(sandbox, server)
    ids = server.schedule([task("upper", payload=b"job %d" % n) for n in range(100)])
    assert server.wait(ids) == [COMPLETED] * 100 and server.job(ids[7]).result.payload == b"JOB 7"
    assert server.run(task("nap", "never")).result.failure.reason == Failure.HANDLER_ERROR

    napping = server.until(server.submit(task("nap", 3600)), STARTED).id
    server.kill_and_restart()
    server.cli("cancel", napping)
    assert server.history(napping)[1:] == [STARTED, CANCELLED]
    server.cli("drain", "--wait", worker.name)
    assert worker.wait(PATIENCE) == 0


def test_the_master_reports_overdue_jobs_of_a_worker_with_no_watchdog(sandbox):
    server = master(sandbox)
    python_worker(sandbox, server)
    left, killed = server.schedule([task("nap", 3600, stuck_after=0.2, on_stuck=action) for action in ("DETACH", "KILL")])
    diagnosis = server.until(left, STUCK).attempts[0].diagnosis
    assert diagnosis.cause == Diagnosis.OVERDUE and "no watchdog" in diagnosis.summary
    assert server.finished(killed).result.failure.reason == Failure.KILLED_STUCK


def test_the_master_applies_the_timeout_and_the_stall_rule_for_it(sandbox):
    server = master(sandbox)
    python_worker(sandbox, server)
    late, quiet = server.schedule([task("nap", 3600, timeout=0.2, max_attempts=2, retry_backoff=0.001),
                                   task("nap", 3600, stall_after=0.2)])
    job = server.finished(late)
    assert [attempt.result.failure.reason for attempt in job.attempts] == [Failure.TIMED_OUT] * 2
    assert server.until(quiet, STUCK).diagnosis.cause == Diagnosis.STALLED
    assert b"has sent no output or progress" in server.cli("why", quiet).stdout


class RawWorker:
    """Says exactly what it is told to."""

    def __init__(self, sandbox, server, instance):
        self._outbox = queue.SimpleQueue()
        sandbox.on_exit.callback(self._outbox.put, None)
        connect = server.channel.stream_stream(
            "/drover.v1.WorkerChannel/Connect", response_deserializer=wire.MasterMessage.FromString)
        self.inbox = connect(iter(self._outbox.get, None), timeout=PATIENCE)
        self.say(dict(hello={"name": "raw", "instance": instance}, offer={"tasks": ["noop"]}, credit={"running": 1}))

    def say(self, message):
        self._outbox.put(message if isinstance(message, bytes) else wire.WorkerMessage(**message).SerializeToString())

    def assignment(self):
        return next(job for message in self.inbox for job in message.assignments)


def report(job, kind, **fields):
    return {"job_id": job.job_id, "ticket": job.ticket, "kind": kind, **fields}


def test_what_is_too_large_harms_only_its_job(sandbox):
    server = master(sandbox)
    worker = RawWorker(sandbox, server, "one")
    results = [{"payload": b"x" * (MIB + 1)}, {"payload": b"x" * 20 * MIB},
               {"failure": {"reason": "HANDLER_ERROR", "message": "x" * 5 * MIB}}, {"payload": b"x" * MIB}]
    ids = server.schedule([task("noop")] * len(results))
    for result in results:
        worker.say(dict(reports=[report(worker.assignment(), "ENDED", result=result)]))
    assert server.wait(ids) == [FAILED, FAILED, FAILED, COMPLETED]
    assert f"result of {20 * MIB} bytes is over the limit" in server.job(ids[1]).failure.message

    id = server.submit(task("noop"))
    diagnosis = {"summary": "it hangs", "processes": [{"name": "x" * 1000}] * 5000}
    worker.say(dict(reports=[report(worker.assignment(), "STUCK", diagnosis=diagnosis)]))
    assert server.until(id, STUCK).diagnosis.truncated
    assert b"cut to size" in server.cli("why", id).stdout and listed(server, "raw")


def chunks(count):
    return [{"stream": "STDOUT", "data": b"x" * (MIB // 4)}] * count


@pytest.mark.parametrize("messages, reason", [
    ([b"\xff\xff\xff"], "no WorkerMessage"),
    ([dict(hello={"name": "again", "instance": "again"})], "hello must be in the first message"),
    ([dict(sequence=2), dict(sequence=2)], "sequence must rise"),
    ([dict(output=chunks(1))], "without a sequence"),
    ([dict(output=chunks(9), sequence=1)], "output_credit_bytes"),
    ([dict(output=chunks(13), sequence=1)], "over 3 MiB"),
    ([dict(credit={"running": 10**9})], "credit.running"),
    ([dict(reports=[{"kind": 99}])], "kind"),
    ([dict(findings=[{"worker": {"slots": [{"duration": {"seconds": -5}}]}}])], "duration"),
])
def test_a_worker_that_breaks_the_protocol_is_dropped_with_a_reason(sandbox, messages, reason):
    server = master(sandbox)
    worker = RawWorker(sandbox, server, "one")
    assert next(worker.inbox).welcome.lease_ms == 60_000
    for message in messages:
        worker.say(message)
    with refused("INVALID_ARGUMENT", reason):
        list(worker.inbox)
    eventually(lambda: any(line.get("worker") == "raw" and reason in line.get("why", "") for line in server.log()))
    eventually(lambda: not listed(server, "raw"))
    with refused("FAILED_PRECONDITION", "broke the protocol"):
        list(RawWorker(sandbox, server, "one").inbox)


def test_workers_that_break_the_protocol_use_up_none_of_a_jobs_chances(sandbox):
    server = master(sandbox, lease="1s")
    id = server.submit(task("noop"))
    for number in range(5):
        worker = RawWorker(sandbox, server, f"bad{number}")
        job = worker.assignment()
        worker.say(dict(reports=[report(job, "STARTED")], sequence=1))
        next(message for message in worker.inbox if message.acknowledged)
        worker.say(b"\xff")
        eventually(lambda: "raw" not in [each.name for each in server.call("ListWorkers").workers])
    server.cli("resize", "master", 1)
    job = server.finished(id)
    assert job.state == COMPLETED and "broke the protocol" in job.attempts[0].result.failure.message
