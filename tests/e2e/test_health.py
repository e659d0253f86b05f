"""A server whose store hangs, fails or is slow to open says so wherever an operator looks."""

import os
import re
import signal
from pathlib import Path

import grpc
import pytest

from api import COMPLETED
from harness import PATIENCE, Server, eventually, refused, task
from postgres import Postgres
from replicas import Cluster

SERVING, NOT_SERVING = b"\x08\x01", b"\x08\x02"


def grpc_health(server):
    return server.channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=PATIENCE)


def logged(server, message):
    return [line for line in server.log() if line["message"] == message]


def inject(sandbox, server, fault):
    """Has each sync of the committer's meet the fault, until the tracer that this gives is ended."""
    committer = next(comm.parent.name for comm in Path(f"/proc/{server.process.pid}/task").glob("*/comm")
                     if comm.read_text() == "drover-commit\n")
    tracer = sandbox.spawn("strace", "--attach", committer, "--trace=fsync,fdatasync",
                           f"--inject=fsync,fdatasync:{fault}")
    eventually(lambda: "attached" in tracer.err.read_text() or tracer.poll() is not None)
    if tracer.poll() is not None:
        pytest.skip(f"cannot trace a process: {tracer.err.read_text()}")
    sandbox.on_exit_first.callback(tracer.kill)
    return tracer


def assert_unhealthy(server, phrase):
    eventually(lambda: server.http("/readyz")[0] == 503 and grpc_health(server) == NOT_SERVING)
    assert phrase in server.http("/readyz")[1] and phrase in server.call("GetServerStatus").store_problem
    assert server.metrics()["drover_store_healthy"] == 0
    top = server.cli("top").stdout.decode()
    assert top.startswith("STORE UNHEALTHY") and phrase in top
    # A restart would kill the jobs, and mend nothing.
    assert server.http("/healthz")[0] == 200


def assert_recovers(server):
    eventually(lambda: server.http("/readyz")[0] == 200 and grpc_health(server) == SERVING)
    assert server.metrics()["drover_store_healthy"] == 1
    assert server.run(task("noop")).state == COMPLETED


def test_a_commit_that_hangs_is_named(sandbox, server):
    tracer = inject(sandbox, server, "delay_enter=1000s")
    held = server.begin("Schedule", jobs=[task("noop")])
    assert_unhealthy(server, "a write to the store has not returned")
    (line,) = logged(server, "the store hangs")
    assert ": thread " in line["why"]
    with refused("UNAVAILABLE", "has not returned"):
        server.submit(task("noop"))
    tracer.kill()
    assert held.result().job_ids == [1]
    assert_recovers(server)
    eventually(lambda: logged(server, "the store no longer hangs"))


def test_commits_that_fail_show_until_they_work(sandbox, server):
    tracer = inject(sandbox, server, "error=EIO")
    with refused("UNAVAILABLE"):
        server.submit(task("noop"))
    assert_unhealthy(server, "the store cannot be written")
    assert server.metrics()["drover_commit_failures_total"] >= 1 and logged(server, "the store failed")
    tracer.kill()
    assert_recovers(server)


def test_a_store_that_hangs_does_not_keep_the_server_from_exiting(sandbox, server):
    tracer = inject(sandbox, server, "delay_enter=1000s")
    held = server.begin("Schedule", jobs=[task("noop")])
    eventually(lambda: "sync(" in tracer.err.read_text())
    server.process.terminate()
    eventually(lambda: logged(server, "the store has not closed in 10s; exiting without it"))
    tracer.kill()
    process, server.process = server.process, None
    assert process.wait(PATIENCE) == 1 and held.exception()


def test_a_server_that_is_starting_says_so(sandbox, server):
    server.stop()
    server.wrapper = ["strace", "--daemonize", "--output=/dev/null", "--trace=openat",
                      "--trace-path", server.data / "drover.db", "--inject=openat:delay_enter=1000s"]
    if (trial := sandbox.run(*server.wrapper, "true", status=None)).returncode != 0:
        pytest.skip(f"cannot trace a process: {trial.stderr.decode()}")
    server.launch()
    tracer = int(re.search(r"TracerPid:\s*([1-9]\d*)", Path(f"/proc/{server.process.pid}/status").read_text())[1])
    try:
        assert server.http("/readyz") == (503, "the server is starting\n") and server.http("/healthz")[0] == 200
        assert grpc_health(server) == NOT_SERVING
        said = server.cli("top", status=69).stderr
        assert b"the server is starting" in said and b"start a server" not in said
        run = server.cli_in_background("run", "--", "true")
        eventually(lambda: "the server is starting; waiting" in run.err.read_text())
    finally:
        os.kill(tracer, signal.SIGKILL)
    assert run.wait(PATIENCE) == 0
    assert_recovers(server)


def test_an_outage_of_the_database_takes_no_series_away(sandbox):
    postgres = Postgres(sandbox.on_exit)
    replica = Cluster(sandbox, postgres).replica("one")
    postgres.stop()
    with pytest.raises(grpc.RpcError):
        Server.call(replica, "Schedule", jobs=[task("noop")])
    during = replica.await_metrics({"drover_leader": 0, "drover_store_healthy": 0})
    postgres.start()
    after = replica.await_metrics({"drover_leader": 1, "drover_store_healthy": 1})
    assert after["drover_commit_failures_total"] >= during["drover_commit_failures_total"]
