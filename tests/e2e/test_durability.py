"""What a crash, a restart, a drain or a full disk does to each kind of job. test_crashes.py strikes at random."""

import contextlib
import os
import random
import signal
import sqlite3
import subprocess
import time

import grpc
import pytest

from api import ACCEPTED, CANCELLED, COMPLETED, FAILED, STARTED, STUCK, Failure, health, health_grpc
from harness import DROVERD, FIXTURE_JOB, PATIENCE, alive, command, eventually, shell, task
from scenery import Gate, small_disk


def test_the_cli_submits_each_job_once_through_crashes(server):
    process = server.cli_in_background("map", "--detach", "--task", "echo", "--delay", "1h", stdin=subprocess.PIPE)
    moments, count = random.Random(3), 0
    with process.stdin:
        for _ in range(6):
            for size in 1, 1500:  # The first shows that it is connected, and the kill falls among the rest.
                eventually(lambda: process.out.read_text().count("\n") == count)
                process.stdin.write(b"".join(b"%d\n" % (count + n) for n in range(size)))
                process.stdin.flush()
                count += size
            time.sleep(moments.uniform(0, 0.05))
            server.kill_and_restart()
    assert process.wait(PATIENCE) == 0
    jobs = server.jobs()
    assert [int(job.spec.task.args[0]) for job in jobs] == list(range(count))
    assert [job.id for job in jobs] == [int(id) for id in process.out.read_text().split()]


def test_every_answer_follows_a_sync_and_one_sync_serves_many(sandbox):
    trace = sandbox.folder / "trace"
    tracer = ["strace", "--daemonize", "--follow-forks", "--seccomp-bpf", "--output", trace, "--trace=fsync,fdatasync",
              "--inject=fsync,fdatasync:delay_enter=50ms"]
    if (trial := sandbox.run(*tracer, "true", status=None)).returncode != 0:
        pytest.skip(f"cannot trace a process: {trial.stderr.decode()}")
    server = sandbox.server(wrapper=tracer)
    later = [task("noop", delay=3600)]

    def syncs():
        return trace.read_text().count("DELAYED")

    for _ in range(5):
        before = syncs()
        server.schedule(later)
        assert syncs() > before
    before = syncs()
    for call in [server.begin("Schedule", jobs=later) for _ in range(200)]:
        call.result()
    assert syncs() - before < 200
    server.kill()  # LeakSanitizer cannot check a traced process as it exits.


def test_a_checkpoint_that_keeps_failing_shows_and_loses_no_commit(sandbox, server):
    server.stop()
    server.wrapper = ["strace", "--daemonize", "--follow-forks", "--seccomp-bpf", "--output", os.devnull, "--trace-path",
                      server.data / "drover.db", "--trace=fsync,fdatasync", "--inject=fsync,fdatasync:error=EIO"]
    if (trial := sandbox.run(*server.wrapper, "true", status=None)).returncode != 0:
        pytest.skip(f"cannot trace a process: {trial.stderr.decode()}")
    server.start()
    payloads = [random.randbytes(900_000) for _ in range(25)]
    ids = [server.submit(task("noop", payload=payload, delay=3600)) for payload in payloads]
    assert "a checkpoint has failed" in server.call("GetServerStatus").store_problem
    eventually(lambda: "Input/output error" in server.http("/readyz")[1])
    server.wrapper = []
    server.kill_and_restart()
    assert [server.job(id).spec.task.payload for id in ids] == payloads
    assert not server.call("GetServerStatus").store_problem


def test_finished_and_waiting_jobs_read_the_same_after_a_crash(server):
    ids = server.schedule([shell("echo out; echo err >&2; exit 3"), task("echo", "a"), task("noop", delay=3600),
                           task("noop", delay=3600)])
    server.call("Cancel", job_ids=[ids[2]])
    server.wait(ids[:3])
    before = server.jobs()
    server.kill_and_restart()
    assert server.jobs() == before
    assert [server.output(ids[0]), server.output(ids[0], "STDERR")] == [b"out\n", b"err\n"]
    assert server.submit(task("noop")) > ids[-1]


def test_a_stuck_job_is_not_run_again_after_a_crash(server, gate):
    id = server.submit(gate.job(stall_after=0.2, max_attempts=5))
    report = server.until(id, STUCK).diagnosis
    server.kill_and_restart()
    job = server.finished(id)
    assert (job.state, job.failure.reason, len(job.attempts)) == (FAILED, Failure.WORKER_LOST, 1)
    # The stacks may have been added since.
    assert (job.diagnosis.cause, job.diagnosis.hang_cause) == (report.cause, report.hang_cause)


def test_an_interrupted_job_runs_again_three_times_and_no_more(server):
    id = server.submit(command(FIXTURE_JOB, "--ignore-term", "--print-pid", "pause"))
    earlier = []
    for attempt in 1, 2, 3, 4:
        eventually(lambda: len(server.job(id).attempts) == attempt)
        (pid,) = server.printed_pids(id)
        assert not any(map(alive, earlier))
        earlier.append(pid)
        server.kill_and_restart()
    job = server.finished(id)
    assert (job.state, job.failure.reason, len(job.attempts)) == (FAILED, Failure.WORKER_LOST, 4)


def test_crashes_do_not_count_against_a_job_that_never_started(sandbox, gate):
    server = sandbox.server(slots=1)
    running = server.submit(gate.job(priority=1, repeat_after=0.001))
    server.until(running, STARTED)
    waiting, once = server.schedule([gate.job(), gate.job(at_most_once=True)])
    for attempt in 2, 3, 4:
        server.kill_and_restart()
        eventually(lambda: len(server.job(running).attempts) == attempt)
    server.kill()
    gate.open()
    server.start()
    server.call("Cancel", job_ids=[running])
    assert server.wait([waiting, once]) == [COMPLETED, COMPLETED]


def test_an_at_most_once_job_never_runs_twice(server):
    id = server.submit(command(FIXTURE_JOB, "--print-pid", "pause", at_most_once=True))
    server.printed_pids(id)
    server.kill_and_restart()
    job = server.finished(id)
    assert (job.state, job.failure.reason, len(job.attempts)) == (FAILED, Failure.WORKER_LOST, 1)


def test_a_cancellation_survives_a_crash(sandbox):
    server = sandbox.server(kill_grace="1h")
    id = server.submit(command(FIXTURE_JOB, "--ignore-term", "--print-pid", "pause"))
    server.printed_pids(id)
    server.call("Cancel", job_ids=[id])
    server.kill_and_restart()
    assert server.history(id) == [ACCEPTED, STARTED, CANCELLED]


def test_sigterm_lets_running_jobs_finish_and_starts_no_more(sandbox, gate):
    server = sandbox.server(slots=1, drain_grace="1h")
    mark = sandbox.folder / "started"
    running, waiting = server.schedule([gate.job(), command("touch", mark)])
    server.until(running, STARTED)
    assert server.http("/readyz")[0] == 200
    server.process.terminate()
    eventually(lambda: server.http("/readyz")[0] == 503)
    assert server.http("/healthz")[0] == 200
    reply = health_grpc.HealthStub(server.channel).Check(health.HealthCheckRequest(), timeout=PATIENCE)
    assert reply.status == reply.NOT_SERVING
    eventually(lambda: (worker := server.worker()).health == worker.DRAINING)
    gate.open()
    server.await_exit()
    assert not mark.exists()
    server.start()
    for id in running, waiting:
        assert server.history(id) == [ACCEPTED, STARTED, COMPLETED]


def test_drains_do_not_count_as_interruptions(server, gate):
    id = server.submit(gate.job())
    for _ in range(5):
        server.until(id, STARTED)
        server.stop()
        server.start()
    gate.open()
    job = server.finished(id)
    assert job.state == COMPLETED
    assert job.attempts[0].result.failure.reason == Failure.WORKER_LOST


def test_a_second_signal_ends_the_drain_whoever_is_connected(sandbox, gate):
    server = sandbox.server(drain_grace="1h")
    id = server.submit(gate.job())
    server.until(id, STARTED)
    wait, watch = server.begin("WaitForAll", job_ids=[id]), server.call("Watch")
    next(watch)
    server.process.send_signal(signal.SIGINT)
    eventually(lambda: server.http("/readyz")[0] == 503)
    server.process.terminate()
    server.await_exit()
    assert wait.exception().code() == grpc.StatusCode.UNAVAILABLE


def test_a_drain_does_not_wait_for_limbo(sandbox, gate):
    server = sandbox.server(drain_grace="1h")
    id = server.submit(gate.job(stall_after=0.2))
    server.until(id, STUCK)
    server.stop()
    server.start()
    assert server.history(id) == [ACCEPTED, STARTED, STUCK, FAILED]


def test_the_database_is_in_wal_mode_and_one_from_a_newer_drover_is_refused(sandbox, server):
    server.stop()
    (path,) = [file for file in server.data.iterdir() if file.is_file() and file.read_bytes()[:6] == b"SQLite"]
    with contextlib.closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA journal_mode").fetchone() == ("wal",)
        assert database.execute("PRAGMA user_version").fetchone()[0] >= 1
        database.execute("PRAGMA user_version = 9999")
    refusal = sandbox.run(DROVERD, "--config", server.config, status=1)
    assert b"9999" in refusal.stderr


def test_the_memory_store_keeps_nothing(sandbox):
    server = sandbox.server(store="memory")
    server.run(task("noop"))
    server.stop()
    server.start()
    assert not server.jobs()


def test_a_full_disk_refuses_jobs_and_loses_none(sandbox):
    disk = small_disk(sandbox, 8)
    server = sandbox.server(data_dir=str(disk / "data"))
    gate = Gate(sandbox)
    ids = [server.submit(gate.job("echo", "late"))]
    server.until(ids[0], STARTED)
    sandbox.run("dd", "if=/dev/zero", f"of={disk}/ballast", "bs=4k", "count=4k", status=1)

    def try_to_submit():
        try:
            ids.append(server.submit(task("noop", payload=random.randbytes(50_000), delay=3600)))
        except grpc.RpcError as error:
            return error

    refusal = eventually(try_to_submit)
    assert refusal.code() == grpc.StatusCode.RESOURCE_EXHAUSTED, refusal
    assert "full" in refusal.details()
    gate.open()
    assert server.http("/healthz")[0] == 200

    (disk / "ballast").unlink()
    eventually(lambda: not try_to_submit())
    assert server.wait(ids[:1]) == [COMPLETED]
    server.kill_and_restart()
    assert [job.id for job in server.jobs()] == ids
    assert server.output(ids[0]) == b"late\n"
