"""Each limit can be reached, and its refusal names it. test_floods.py has those that take much memory."""

import fcntl
import json
import os
import select

import pytest

import soak
from api import WorkManagerStub, messages
from fleet import RemoteWorker, listed, master
from harness import DROVERD, MIB, PATIENCE, connect, eventually, refused, task

CENTURY = 100 * 365 * 86400


def test_each_field_of_a_job_may_reach_its_limit_and_not_pass_it(sandbox):
    server = sandbox.server(slots=0)
    first = server.submit(task("noop"))
    for most, phrase, make in [
            (256, "256 bytes", lambda n: task("t" * n)),
            (256, "256 bytes", lambda n: task("noop", queue="q" * n)),
            (256, "256 bytes", lambda n: task("noop", resources=["r" * n])),
            (256, "256 bytes", lambda n: task("noop", labels={"k" * n: ""})),
            (4096, "4096 bytes", lambda n: task("noop", labels={"k": "v" * n})),
            (64, "the limit is 64", lambda n: task("noop", labels={str(i): "" for i in range(n)})),
            (64, "the limit is 64", lambda n: task("noop", worker_labels={str(i): "" for i in range(n)})),
            (4096, "the limit is 4096", lambda n: task("noop", worker_labels={"k": "v" * (n - 1)})),
            (16, "the limit is 16", lambda n: task("noop", resources=map(str, range(n)))),
            (4096, "4096 bytes", lambda n: task("noop", unique_key="k" * n)),
            (1_000_000, "1000000", lambda n: task("noop", max_attempts=n)),
            (100_000, "the limit is 100000", lambda n: task("noop", depends_on=[first] * n)),
            *((CENTURY, "100 years", lambda n, field=field: task("noop", **{field: n}))
              for field in ("stuck_after", "stall_after", "timeout", "retry_backoff", "delay", "repeat_after"))]:
        server.submit(make(most))
        server.schedule([{}], defaults=make(most))
        with refused("INVALID_ARGUMENT", phrase):
            server.submit(make(most + 1))
        with refused("INVALID_ARGUMENT", phrase):
            server.schedule([{}], defaults=make(most + 1))


def test_the_limits_of_a_whole_call_are_named(sandbox):
    server = sandbox.server(slots=0)
    (id,) = server.schedule([task("noop")], request_id="r" * 128)
    with refused("RESOURCE_EXHAUSTED", "the limit is 32 MiB"):
        server.schedule([task("noop", payload=bytes(MIB - 1024))] * 33)
    with refused("INVALID_ARGUMENT", "the limit is 1 MiB"):
        server.schedule([task("noop", payload=bytes(MIB // 2))], defaults=task("noop", "x" * (MIB // 2)))
    with refused("RESOURCE_EXHAUSTED", "the limit is 1000000 a Schedule"):
        server.schedule([{}] * 11, defaults=task("noop", depends_on=[id] * 100_000))
    for method in "WaitForAll", "WaitForAny", "BatchGetJobs", "Cancel", "Reschedule":
        with refused("INVALID_ARGUMENT", "the limit is 100000"):
            server.call(method, job_ids=[id] * 100_001)
    with refused("INVALID_ARGUMENT", "the limit is 100000"):
        next(server.events(job_ids=[id] * 100_001))
    assert server.call("Cancel", job_ids=[id] * 100_000).count == 1


def test_settings_may_reach_their_limits_and_not_pass_them(sandbox):
    def masters(count):
        return ["worker", *(word for n in range(count) for word in ("--master", f"unix:{sandbox.folder}/{n}"))]

    for most, phrase, flags in [(4096, "4096", lambda n: ["--slots", n]), (64, "64 masters", masters),
                                (65_536, "65536", lambda n: ["--max-limbo", n])]:
        sandbox.run(DROVERD, *flags(most), "--check")
        assert phrase in sandbox.run(DROVERD, *flags(most + 1), "--check", status=2).stderr.decode()


def test_a_file_of_tokens_and_the_sockets_path_are_limited(sandbox):
    tokens = sandbox.folder / "tokens"
    tokens.write_text("a-token-0123456789\n".ljust(MIB, "\n"))
    folder = str(sandbox.folder / "d").ljust(107 - len("/drover.sock"), "d")
    sandbox.server(data_dir=folder, listen="127.0.0.1:0", token_file=str(tokens)).stop()
    assert b"107" in sandbox.run(DROVERD, "--data-dir", folder + "d", status=1).stderr
    tokens.write_text(tokens.read_text() + "\n")
    refusal = sandbox.run(DROVERD, "--data-dir", folder, "--listen", "127.0.0.1:0", "--token-file", tokens, status=1)
    assert b"the limit of 1 MiB" in refusal.stderr


def test_a_log_that_nobody_reads_holds_up_nothing_and_keeps_its_newest_lines(sandbox):
    os.mkfifo(fifo := sandbox.folder / "log")
    reader = os.open(fifo, os.O_RDWR)
    sandbox.on_exit.callback(os.close, reader)
    fcntl.fcntl(reader, fcntl.F_SETPIPE_SZ, 4096)
    server = sandbox.server(wrapper=("sh", "-c", 'exec "$@" 2>log', "sh"), log_level="debug", slots=0)
    ids = server.schedule([task("noop")] * 10_000)
    server.call("GetJob", id=server.submit(task("noop")))  # A commit is logged before the next is answered.
    text = b""
    while b":%d," % (ids[-1] + 1) not in text:
        assert select.select([reader], [], [], PATIENCE)[0]
        text += os.read(reader, MIB)
    logged = [line["job"] for line in map(json.loads, text.splitlines()) if line.get("job", 0) in range(1, 10_001)]
    assert logged[-8000:] == ids[-8000:] and len(logged) < 8192 + 100


def test_a_jobs_history_stops_growing(server):
    id = server.submit(task("noop", repeat_after=0.001))
    eventually(lambda: [attempt for attempt in server.job(id).attempts if attempt.number >= 100])
    server.call("Cancel", job_ids=[id])
    numbers = [attempt.number for attempt in server.finished(id).attempts]
    assert 10 <= len(numbers) < 50 and numbers[-10:] == list(range(numbers[-1] - 9, numbers[-1] + 1))
    events = list(server.events(job_ids=[id]))
    assert events[0].attempt == 0 and 21 <= len(events) < 150


def test_revoking_a_token_ends_its_open_calls_and_no_others(sandbox):
    tokens = sandbox.folder / "tokens"
    tokens.write_text("kept-token-0123456789\nlost-token-0123456789\n")
    (own := sandbox.folder / "own").write_text("lost-token-0123456789\n")
    server = master(sandbox, listen="127.0.0.1:0", token_file=str(tokens))
    address = server.logged_address("listening")
    worker = RemoteWorker(sandbox, "far", [], masters=[address], token_file=str(own))
    eventually(lambda: listed(server, "far"))
    id = server.submit(task("noop", delay=3600))
    with connect(address) as channel:
        def open_calls(token):
            stub, options = WorkManagerStub(channel), {"metadata": [("authorization", f"Bearer {token}")]}
            wait = stub.WaitForAll.future(messages.WaitForAllRequest(job_ids=[id]), timeout=PATIENCE, **options)
            output = stub.ReadOutput(messages.ReadOutputRequest(job_id=id, follow=True), timeout=PATIENCE, **options)
            watch = stub.Watch(messages.WatchRequest(job_ids=[id]), timeout=PATIENCE, **options)
            next(watch)
            return wait.result, lambda: list(output), lambda: list(watch)

        kept, lost = open_calls("kept-token-0123456789"), open_calls("lost-token-0123456789")
        (sandbox.folder / "new").write_text("kept-token-0123456789\n")
        os.replace(sandbox.folder / "new", tokens)
        for finish in lost:
            with refused("UNAUTHENTICATED", "revoked"):
                finish()
        eventually(lambda: not listed(server, "far") and worker.has_logged("revoked"))
        own.write_text("kept-token-0123456789\n")
        eventually(lambda: listed(server, "far"))
        server.call("Cancel", job_ids=[id])
        assert [finish() for finish in kept][0].all_finished


def test_the_soaks_workload_runs(sandbox):
    workload = soak.Workload(sandbox)
    for kind in workload.kinds:
        kind(1)
    assert all(value > 0 for value in workload.measure().values())


@pytest.mark.parametrize("name, first, step, verdict", [
    ("server memory", 50 * MIB, 0, []),
    ("server memory", 50 * MIB, 20_000, ["server memory grew"]),
    ("worker descriptors", 20, 0.05, ["worker descriptors grew"]),
    ("data store", MIB, 0, ["the store was not at its cap"])])
def test_the_soaks_verdict_tells_a_slow_leak_from_noise(name, first, step, verdict):
    samples = [{"data store": soak.CAP, name: first * (1 + n % 7 / 10) + step * n} for n in range(600)]
    assert soak.faults(samples) == verdict
