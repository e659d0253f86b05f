"""Too much of everything, for a server whose memory the kernel caps.

DROVER_FULL_SIZE=1 runs the full sizes. Under AddressSanitizer they are tiny and there is no cap.
"""

import contextlib
import os
import signal
import sys

import grpc
import pytest

import footprint
from api import ACCEPTED, CANCELLED, COMPLETED, FAILED, ROOT, Job, messages
from fleet import RemoteWorker, master
from harness import MIB, PATIENCE, command, eventually, refused, task

FULL = os.environ.get("DROVER_FULL_SIZE") == "1"
only_at_full_size = pytest.mark.skipif(not FULL, reason="it takes gigabytes; set DROVER_FULL_SIZE=1")
# For the allocator's own reserves, the stacks of new threads, the caches and one batch.
SLACK = 256 * MIB
STACK = 9 * MIB
# gRPC adds a few of its own when it is busy.
SPARE_THREADS = 16


def size(server, full, usual, sanitized):
    return sanitized if footprint.sanitized(server.process.pid) else full if FULL else usual


def cap(program, more_bytes=0):
    """AddressSanitizer keeps freed memory back, so with it a cap would measure nothing of ours."""
    if not footprint.sanitized(program.process.pid):
        footprint.cap_memory(program.process.pid, SLACK + more_bytes)


def show_peak(server):
    print(f"at most {footprint.peak_resident_bytes(server.process.pid) // MIB} MiB")


def gives_back(server):
    show_peak(server)
    pid = server.process.pid
    if footprint.uses_jemalloc(pid):
        eventually(lambda: footprint.resident_bytes(pid) < 64 * MIB + footprint.peak_resident_bytes(pid) // 10)


def schedule_many(server, count, vary=lambda job, n: None, **defaults):
    for first in range(0, count, 10_000):
        request = messages.ScheduleRequest(defaults=task("noop", **defaults))
        for n in range(first, min(count, first + 10_000)):
            vary(request.jobs.add(), n)
        last = server.method("Schedule")(request, timeout=PATIENCE).job_ids[-1]
    return range(last - count + 1, last + 1)


def await_completed(server, ids):
    for first in range(0, len(ids), 100_000):
        assert set(server.wait(ids[first:first + 100_000])) == {COMPLETED}


def answered(calls):
    return [call for call in calls if call.done()]


@pytest.mark.parametrize("capped", [False, True])
def test_the_cap_stops_a_server_that_needs_more(sandbox, capped):
    server = sandbox.server(store="memory", slots=0)
    if footprint.sanitized(server.process.pid):
        pytest.skip("there is no cap under AddressSanitizer")
    if capped:
        cap(server)
    with pytest.raises(grpc.RpcError) if capped else contextlib.nullcontext():
        for _ in range(2 * SLACK // (8 * MIB)):
            server.schedule([task("noop", payload=bytes(MIB - 100))] * 8)
    process, server.process = server.process, None
    if capped:
        assert process.wait(PATIENCE) == -signal.SIGABRT
    process.kill()


def in_own_queue(job, n):
    job.queue = f"name-{n:07}"


def on_own_resource(job, n):
    job.resources.append(f"name-{n:07}")


@pytest.mark.parametrize("vary, listing, field, waiting", [
    (in_own_queue, "ListQueues", "queues", "accepted"), (on_own_resource, "ListResources", "resources", "waiting")])
def test_distinct_names_are_listed_recovered_run_and_forgotten(sandbox, vary, listing, field, waiting):
    server = sandbox.server(slots=0)
    count = size(server, 1_000_000, 30_000, 1_200)
    cap(server, 1500 * count)
    ids = schedule_many(server, count, vary)
    # The client refuses a reply over 4 MiB.
    listed = [(each.name, getattr(each, waiting)) for page in server.pages(listing) for each in getattr(page, field)]
    assert listed == [(f"name-{n:07}", 1) for n in range(count)]

    series = {name: value for name, value in server.metrics().items() if name.startswith("drover_jobs{")}
    assert sum(series.values()) == count
    if vary is in_own_queue:
        assert len({name.split('"')[1] for name in series}) == 101
        assert series['drover_jobs{queue="(other)",state="accepted"}'] == count - 100

    server.kill_and_restart()
    cap(server, 16 * STACK)
    server.cli("resize", server.worker().name, 16)
    await_completed(server, ids)
    assert not getattr(server.call(listing), field)
    gives_back(server)


def test_distinct_labels_take_no_memory_and_can_be_searched(sandbox):
    server = sandbox.server(slots=0)
    count = size(server, 1_000_000, 30_000, 1_200)
    cap(server, 300 * count)
    ids = schedule_many(server, count, lambda job, n: job.labels.update({f"key-{n}": f"value-{n}"}))
    assert [job.id for job in server.jobs(labels={f"key-{count - 2}": f"value-{count - 2}"})] == [ids[-2]]
    assert not any("key-" in name for name in server.metrics())
    assert server.call("Cancel", filter={}).count == count
    gives_back(server)


@pytest.mark.parametrize("hindrance", ["a resource's limit", "an idle worker that cannot run them"])
def test_many_queues_behind_one_hindrance_all_get_their_turns(sandbox, hindrance):
    """It would take for ever if each job that ends made the scheduler look at all that wait."""
    server = master(sandbox, config='[resources.db]\nlimit = 16\n[labels]\nkind = "able"\n')
    count = size(server, 1_000_000, 10_000, 600)
    cap(server, 1500 * count + 32 * STACK)
    RemoteWorker(sandbox, "idle", [server])
    defaults = {"resources": ["db"]} if "limit" in hindrance else {"at_most_once": True}
    ids = schedule_many(server, count, in_own_queue, worker_labels={"kind": "able"}, **defaults)
    server.cli("resize", "master", 32 if "limit" in hindrance else 16)
    await_completed(server, ids)


def test_defaults_cannot_multiply_into_gigabytes(sandbox):
    server = sandbox.server(slots=0)
    count = size(server, 10_000, 10_000, 100)
    cap(server, 32_000 * count)

    def schedule(value_bytes):
        schedule_many(server, count, lambda job, n: setattr(job, "priority", n),
                      worker_labels={f"{n:02}": "x" * value_bytes for n in range(64)})

    with refused("INVALID_ARGUMENT", "worker_labels", "the limit is 4096"):
        schedule(4096)
    schedule(62)


@pytest.mark.parametrize("remote", [False, True])
def test_a_job_that_prints_without_end_fills_neither_memory_nor_disk(sandbox, remote):
    server = master(sandbox, slots=0 if remote else 2)
    worker = RemoteWorker(sandbox, "far", [server]) if remote else server
    enough = size(server, 2048, 300, 24) * MIB
    for program in {server, worker}:
        cap(program)
    id = server.submit(command("yes"))
    follower = server.call("ReadOutput", job_id=id, follow=True)
    next(follower)  # And no more.
    far = server.call("ReadOutput", job_id=id, follow=True, stdout_offset=enough)
    assert next(piece for piece in far if piece.data).offset >= enough
    far.cancel()
    assert server.run(command("echo", "others run")).state == COMPLETED
    server.call("Cancel", job_ids=[id])
    assert server.finished(id).result.stdout_bytes >= enough
    assert server.output(id) in (b"y\n" * 8 * MIB, b"y\n" * 4 * MIB + b"\ny" * 4 * MIB)
    assert sum(path.stat().st_size for path in server.data.glob("drover.db*")) < 128 * MIB
    show_peak(server)


def narrow_stream(sandbox, server, method):
    """On a connection that takes in next to nothing unless it is read."""
    channel = sandbox.on_exit.enter_context(grpc.insecure_channel(server.address, [
        ("grpc.use_local_subchannel_pool", 1), ("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)]))
    request, response = (getattr(messages, method + kind) for kind in ("Request", "Response"))
    return channel.unary_stream(f"/drover.v1.WorkManager/{method}", request.SerializeToString, response.FromString)


def test_watchers_that_never_read_cost_little_and_miss_nothing(sandbox):
    server = sandbox.server()
    watchers, jobs = size(server, (5_000, 1_000_000), (400, 20_000), (10, 2_000))
    cap(server, 150_000 * watchers + 400 * jobs)
    start = server.cursor()
    ids = schedule_many(server, jobs)
    await_completed(server, ids)

    watch = narrow_stream(sandbox, server, "Watch")
    idle = [watch(messages.WatchRequest(cursor=start), timeout=PATIENCE) for _ in range(watchers)]
    for stream in idle:
        stream.initial_metadata()  # It comes with the first message.
    show_peak(server)
    idle += [watch(messages.WatchRequest(job_ids=ids[:100_000]), timeout=PATIENCE) for _ in range(8)]
    for stream in idle[watchers:]:
        stream.initial_metadata()
    assert server.run(task("noop")).state == COMPLETED
    show_peak(server)

    first, last = idle.pop(0), idle.pop()
    for stream in idle:
        stream.cancel()
    for stream, wanted in (first, ids), (last, ids[:100_000]):
        steps, left = dict.fromkeys(wanted, 0), 3 * len(wanted)
        while left > 0:
            for event in next(stream).events:
                if event.job_id in steps:
                    assert event.state == (ACCEPTED, Job.STARTED, COMPLETED)[steps[event.job_id]]
                    steps[event.job_id] += 1
                    left -= 1


def test_a_flood_of_waits_takes_no_threads_and_all_are_answered(sandbox):
    server = sandbox.server()
    count = size(server, 100_000, 5_000, 300)
    cap(server, 24_000 * count)
    id = server.submit(task("noop", delay=3600))
    threads = footprint.threads(server.process.pid)
    wait, request = server.method("WaitForAll"), messages.WaitForAllRequest(job_ids=[id])
    surplus = 10 if count == 100_000 else 0
    waits = [wait.future(request, timeout=PATIENCE) for _ in range(count + surplus)]
    eventually(lambda: len(answered(waits)) >= surplus)
    eventually(lambda: server.job(id))
    assert footprint.threads(server.process.pid) <= threads + SPARE_THREADS
    refusals = answered(waits)
    assert len(refusals) == surplus and all("100,000 open waits" in call.details() for call in refusals)

    server.call("Cancel", job_ids=[id])
    assert sum(not call.exception() and call.result().jobs[0].state == CANCELLED for call in waits) == count
    gives_back(server)


def test_a_flood_of_large_requests_is_refused_and_small_ones_still_get_through(sandbox):
    server = sandbox.server()
    cap(server, 512 * MIB)
    id = server.submit(task("noop", delay=3600))
    wait = server.channel.unary_unary("/drover.v1.WorkManager/WaitForAll")
    unknown_field = b"\x7a\x80\x80\x40" + bytes(MIB)
    request = messages.WaitForAllRequest(job_ids=[id]).SerializeToString() + unknown_field
    waits = [wait.future(request, timeout=PATIENCE) for _ in range(400)]
    refusal = eventually(lambda: answered(waits))[0]
    assert refusal.code().name == "UNAVAILABLE" and "256 MiB of requests" in refusal.details()
    server.call("Cancel", job_ids=[id])
    assert 100 < sum(call.exception() is None for call in waits) < 400
    assert wait(request, timeout=PATIENCE)


VANISHER = """
import sys
from api import WorkManagerStub, messages
from harness import connect

address, id, count = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
stubs = [WorkManagerStub(connect(address)) for _ in range(50)]
calls = []
for n in range(count):
    stub = stubs[n % len(stubs)]
    calls += [stub.WaitForAll.future(messages.WaitForAllRequest(job_ids=[id])),
              stub.WaitForAny.future(messages.WaitForAnyRequest(job_ids=[id], timeout={"seconds": 3600})),
              stub.ReadOutput(messages.ReadOutputRequest(job_id=id, follow=True)),
              stub.Watch(messages.WatchRequest(job_ids=[id]))]
for watch in calls[3::4]:
    next(watch)
print("waiting", flush=True)
calls[0].result()
"""


def test_clients_that_vanish_in_mid_wait_leave_nothing_behind(sandbox):
    server = sandbox.server()
    rounds, count = size(server, (30, 1_000), (5, 1_000), (2, 50))
    cap(server, 4 * count * 24_000)  # Enough for one round.
    id = server.submit(task("noop", delay=3600))
    server.job(id)
    pid = server.process.pid
    descriptors, threads = footprint.descriptors(pid), footprint.threads(pid)
    for round in range(1, rounds + 1):
        client = sandbox.spawn(sys.executable, "-B", "-c", VANISHER, server.address, id, count,
                               env={"PYTHONPATH": str(ROOT / "tests/e2e")})
        eventually(client.out.read_text)
        assert footprint.descriptors(pid) >= descriptors + 50
        client.kill()
        server.await_metrics({f'drover_rpc_seconds_count{{method="{method}"}}': round * count
                              for method in ("WaitForAll", "WaitForAny")})
        # Each of the store's readers opens its own files when it is first needed.
        eventually(lambda: footprint.descriptors(pid) <= descriptors + 12)
    assert footprint.threads(pid) <= threads + SPARE_THREADS
    assert server.job(id).state == ACCEPTED
    gives_back(server)


@only_at_full_size
def test_waits_are_refused_past_ten_million_ids(sandbox):
    server = sandbox.server(slots=0)
    cap(server, 1024 * MIB)
    ids = schedule_many(server, 100_000)
    waits = [server.begin("WaitForAny", job_ids=ids) for _ in range(101)]
    (refusal,) = eventually(lambda: answered(waits))
    assert refusal.code().name == "RESOURCE_EXHAUSTED" and "10 million" in refusal.details()
    server.call("Cancel", job_ids=ids[:1])
    assert sum(call.exception() is None for call in waits) == 100
    gives_back(server)


@only_at_full_size
def test_jobs_are_refused_past_ten_million_dependencies(sandbox):
    server = sandbox.server(slots=0)
    cap(server, 1024 * MIB)
    ids = schedule_many(server, 1000)
    for _ in range(10):
        schedule_many(server, 1000, depends_on=ids)
    with refused("RESOURCE_EXHAUSTED", "the limit is 10000000"):
        server.submit(task("noop", depends_on=ids[:1]))


@only_at_full_size
def test_a_million_dependants_are_revived_at_once_and_a_filter_takes_the_rest(sandbox):
    server = sandbox.server(slots=0)
    cap(server, 3072 * MIB)
    root = server.submit(task("noop"))
    schedule_many(server, 1_000_005, depends_on=[root])
    server.call("Cancel", job_ids=[root])
    assert server.call("Reschedule", job_ids=[root]).count == 1 + 1_000_000
    assert server.call("Reschedule", filter={"states": [FAILED]}).count == 5
    show_peak(server)


@only_at_full_size
def test_jobs_are_refused_past_two_gibibytes_of_distinct_options(sandbox):
    server = sandbox.server(slots=0)
    cap(server, 3072 * MIB)
    plain = server.submit(task("noop"))
    with refused("RESOURCE_EXHAUSTED", "the limit is 2048 MiB"):
        schedule_many(server, 4_000_000, in_own_queue)
    assert server.submit(task("noop")) > plain + 2_000_000
    show_peak(server)
