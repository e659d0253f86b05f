"""The RPCs, from Python stubs."""

import itertools
import os

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from api import (ACCEPTED, CANCELLED, COMPLETED, FAILED, STARTED, STUCK, Failure, Job, Wait, Worker,
                 health, health_grpc, reflection, reflection_grpc)
from harness import MIB, PATIENCE, command, elapsed, eventually, refused, seconds, shell, spec, task

LATER = task("noop", delay=3600)


@pytest.mark.parametrize("store", ["sqlite", "memory"])
def test_a_batch_runs_and_its_results_can_be_read(sandbox, store):
    server = sandbox.server(store=store)
    ids = server.schedule([command("echo", "hi"), task("echo", payload=b"\xff\0"), task("sleep", "1ms"),
                           shell("exit 3"), task("sleep", "soon")])
    assert ids == sorted(set(ids))
    assert server.wait(ids) == [COMPLETED] * 3 + [FAILED] * 2
    assert server.history(ids[0]) == [ACCEPTED, STARTED, COMPLETED]
    assert server.output(ids[0]) == b"hi\n"
    assert server.job(ids[1]).result.payload == b"\xff\0"
    assert server.job(ids[4]).failure.reason == Failure.HANDLER_ERROR
    assert [job.id for job in server.call("BatchGetJobs", job_ids=ids[::-1]).jobs] == ids[::-1]


def test_the_largest_batch_completes(server):
    ids = server.schedule([spec()] * 10_000, defaults=task("noop"))
    assert server.wait(ids) == [COMPLETED] * 10_000


def test_defaults_fill_in_what_a_job_leaves_unset(server):
    defaults = shell('echo "$A$B"', env={"A": "a", "B": "b"}, queue="q", labels={"batch": "1"})
    plain, own = server.schedule(
        [spec(), command(env={"B": "private"}, queue="mine", labels={"job": "2"})], defaults=defaults)
    server.wait([plain, own])
    assert [server.output(plain), server.output(own)] == [b"ab\n", b"aprivate\n"]
    shown = server.job(own).spec
    assert (shown.queue, dict(shown.labels)) == ("mine", {"batch": "1", "job": "2"})
    assert dict(shown.command.env) == {"A": "", "B": ""}


def test_a_repeated_request_gets_the_first_answer_even_after_a_crash(server):
    calls = [server.begin("Schedule", jobs=[LATER] * 3, request_id="once") for _ in range(8)]
    (first,) = {tuple(call.result().job_ids) for call in calls}
    server.kill_and_restart()
    assert tuple(server.schedule([LATER] * 3, request_id="once")) == first
    assert tuple(job.id for job in server.jobs()) == first


def test_a_wait_that_expires_is_a_normal_answer(server):
    done, waiting = server.run(task("noop")).id, server.submit(LATER)
    for timeout in 0, 0.05:
        answer = server.call("WaitForAll", job_ids=[waiting, done, waiting], timeout=seconds(timeout))
        assert (answer.all_finished, answer.reason) == (False, Wait.TIMEOUT)
        assert [(job.id, job.state) for job in answer.jobs] == [(done, COMPLETED), (waiting, ACCEPTED)]
        answer = server.call("WaitForAny", job_ids=[waiting], timeout=seconds(timeout))
        assert (answer.reason, len(answer.finished)) == (Wait.TIMEOUT, 0)


def test_a_wait_for_no_jobs_returns_at_once(server):
    assert server.call("WaitForAll").all_finished
    assert server.call("WaitForAny").reason == Wait.FINISHED


def test_waits_return_early_when_asked(server, gate):
    waiting, failing, hanging = server.schedule([LATER, command("false"), gate.job(stall_after=0.2)])
    answer = server.call("WaitForAll", job_ids=[waiting, failing], return_on_failure=True)
    assert (answer.all_finished, answer.reason) == (False, Wait.FAILURE)
    assert answer.jobs[1].failure_reason == Failure.EXIT_CODE
    assert server.call("WaitForAll", job_ids=[waiting, hanging], return_on_stuck=True).reason == Wait.STUCK
    answer = server.call("WaitForAny", job_ids=[waiting, hanging], return_on_stuck=True)
    assert (answer.reason, [job.id for job in answer.stuck]) == (Wait.STUCK, [hanging])

    call = server.begin("WaitForAny", job_ids=[waiting, hanging])
    gate.open()
    assert (call.result().reason, [job.id for job in call.result().finished]) == (Wait.FINISHED, [hanging])


def test_a_wait_holds_no_thread(server, gate):
    id = server.submit(gate.job())
    calls = [server.begin("WaitForAll", job_ids=[id]) for _ in range(600)]
    assert server.run(task("noop")).state == COMPLETED
    assert len(os.listdir(f"/proc/{server.process.pid}/task")) < 300
    assert not any(call.done() for call in calls)
    for abandoned in calls[::2]:
        abandoned.cancel()
    gate.open()
    assert all(call.result().all_finished for call in calls[1::2])


def test_list_jobs_filters_and_pages(server):
    ids = server.schedule([task("noop", queue="ab"[i % 2], labels={"third": str(i % 3)}) for i in range(30)])
    server.wait(ids)
    waiting = server.submit(LATER)
    pages = server.pages("ListJobs", page_size=7, newest_first=True)
    assert max(len(page.jobs) for page in pages) == 7
    assert [job.id for page in pages for job in page.jobs] == [waiting, *ids[::-1]]
    assert [job.id for job in server.jobs(queue="a", labels={"third": "0"})] == ids[::6]
    assert [job.id for job in server.jobs(states=[ACCEPTED])] == [waiting]


def test_no_reply_outgrows_a_default_client(server):
    payload = bytes(MIB - 1024)
    cursor = server.cursor()
    ids = server.schedule([task("echo", payload=payload)] * 10)
    server.wait(ids)
    for pages in server.pages("ListJobs"), server.pages("BatchGetJobs", job_ids=ids):
        assert [(job.id, job.result.payload == payload) for page in pages for job in page.jobs] == [
            (id, True) for id in ids]
    for start in {"job_ids": ids}, {"cursor": cursor}:
        events = server.events(filter={"states": [COMPLETED]}, include_results=True, **start)
        assert [len(event.result.payload) for event in itertools.islice(events, 10)] == [len(payload)] * 10


def test_a_watch_sends_only_what_meets_its_filter(server):
    cursor = server.cursor()
    wanted = {"queue": "q", "labels": {"k": "v"}}
    server.wait(server.schedule([command("false", queue="q"), command("false", labels={"k": "v"}),
                                 command("true", **wanted)]))
    id = server.submit(command("false", **wanted))
    event = next(server.events(cursor=cursor, filter={"states": [FAILED], **wanted}))
    assert (event.job_id, event.state, event.failure.reason) == (id, FAILED, Failure.EXIT_CODE)


def test_a_watch_resumes_at_any_event_across_a_restart(server):
    start = server.cursor()
    ids = server.schedule([task("noop")] * 50)
    before = list(itertools.islice(server.events(cursor=start), 70))
    server.wait(ids)
    server.kill_and_restart()
    ids.append(server.run(task("noop")).id)
    events = before + server.events_since(before[-1].cursor)
    assert len(events) == 3 * len(ids)
    for id in ids:
        assert [event.state for event in events if event.job_id == id] == [ACCEPTED, STARTED, COMPLETED]


def test_a_cursor_from_another_store_is_out_of_range(sandbox):
    server = sandbox.server(store="memory")
    server.run(task("noop"))
    cursor = server.cursor()
    server.kill_and_restart()
    server.wait(server.schedule([task("noop")] * 10))
    with refused("OUT_OF_RANGE"):
        next(server.events(cursor=cursor))


def test_a_slow_reader_holds_nobody_up_and_misses_nothing(server):
    stream = server.call("Watch", include_results=True)
    next(stream)
    ids = []
    for _ in range(8):  # 64 MiB of results: more than any buffer on the way holds.
        ids += server.schedule([spec()] * 256, defaults=task("echo", payload=bytes(32 << 10)))
        assert set(server.wait(ids)) == {COMPLETED}
    states = {id: [] for id in ids}
    for event in itertools.islice((event for reply in stream for event in reply.events), 3 * len(ids)):
        states[event.job_id].append(event.state)
    assert all(seen == [ACCEPTED, STARTED, COMPLETED] for seen in states.values())


def test_an_idle_watch_is_sent_its_cursor(server):
    stream = server.call("Watch")
    for reply in next(stream), next(stream):
        assert reply.cursor and not reply.events


def test_cancel_by_ids_and_by_filter(server, gate):
    done = server.run(task("noop", queue="q")).id
    waiting, spared, running, handler = server.schedule(
        [task("noop", queue="q", delay=3600), LATER, gate.job(), task("sleep", "1h")])
    server.until(running, STARTED), server.until(handler, STARTED)
    assert list(server.call("Cancel", filter={"queue": "q"}).job_ids) == [waiting]
    assert server.job(waiting).state == CANCELLED
    assert server.call("Cancel", job_ids=[done, running, handler]).count == 2
    assert server.wait([done, running, handler]) == [COMPLETED, CANCELLED, CANCELLED]
    assert server.job(spared).state == ACCEPTED


def test_reschedule_runs_a_job_again_under_its_id(server):
    id = server.run(shell('echo "$DROVER_ATTEMPT"; [ "$DROVER_ATTEMPT" = 2 ]')).id
    waiting = server.submit(LATER)
    with refused("FAILED_PRECONDITION", str(waiting)):
        server.call("Reschedule", job_ids=[id, waiting])
    assert server.job(id).state == FAILED
    assert list(server.call("Reschedule", filter={}).job_ids) == [id]
    assert server.history(id) == [ACCEPTED, STARTED, FAILED, ACCEPTED, STARTED, COMPLETED]
    assert [server.output(id, attempt=1), server.output(id)] == [b"1\n", b"2\n"]


def test_retries_stop_at_success_or_at_max_attempts(server):
    script = '[ "$DROVER_ATTEMPT" = 3 ]'
    lucky, unlucky = server.schedule([shell(script, max_attempts=n, retry_backoff=0.01) for n in (5, 2)])
    assert server.wait([lucky, unlucky]) == [COMPLETED, FAILED]
    assert [len(server.job(id).attempts) for id in (lucky, unlucky)] == [3, 2]


def test_a_periodic_job_runs_again_after_each_end_until_cancelled(server):
    id = server.submit(command("false", repeat_after=0.02))
    attempts = eventually(lambda: len(runs := server.job(id).attempts) > 3 and runs)
    for earlier, later in itertools.pairwise(attempts):
        assert earlier.end_time.ToNanoseconds() <= later.start_time.ToNanoseconds()
    server.call("Cancel", job_ids=[id])
    assert server.wait([id]) == [CANCELLED]


def test_higher_priority_runs_first(sandbox):
    server = sandbox.server(slots=1)
    order = sandbox.folder / "order"
    server.wait(server.schedule([shell('echo $1 >>"$2"', n, order, priority=n) for n in (1, 3, -1, 2)]))
    assert order.read_text().split() == ["3", "2", "1", "-1"]


def test_a_waiting_job_says_what_it_waits_for(sandbox, gate):
    server = sandbox.server("[resources.db]\nlimit = 1\n", slots=2)
    for id in server.schedule([gate.job(resources=["db"]), gate.job()]):
        server.until(id, STARTED)
    for job, reason, phrase in [
            (task("noop"), Job.SLOT, "slot"), (LATER, Job.TIME, "time"),
            (task("noop", resources=["db"]), Job.RESOURCE, "db"), (task("unheard-of"), Job.WORKER, "unheard-of")]:
        id = server.submit(job)
        assert (server.job(id).state, server.job(id).waiting_for) == (ACCEPTED, reason)
        assert phrase in server.cli("why", id).stdout.decode()


def test_every_slot_says_what_it_is_doing_and_for_how_long(server, gate):
    id = server.submit(gate.job())
    (busy,) = eventually(lambda: [slot for slot in server.worker().slots if slot.job_id])
    assert (busy.job_id, busy.attempt) == (id, 1) and "flock" in busy.activity
    eventually(lambda: elapsed(server.worker().slots[busy.number].duration) > elapsed(busy.duration))
    worker = server.worker()
    assert [slot.activity for slot in worker.slots].count("idle") == 3
    assert (worker.health, worker.max_limbo) == (Worker.HEALTHY, 64)
    assert {"noop", "echo", "sleep"} <= set(worker.tasks)


def test_queues_are_counted(server, gate):
    stuck, running, _ = server.schedule([gate.job(stall_after=0.2), gate.job(), LATER], defaults=spec(queue="q"))
    server.until(stuck, STUCK), server.until(running, STARTED)
    (queue,) = server.call("ListQueues").queues
    assert (queue.name, queue.accepted, queue.started, queue.stuck) == ("q", 1, 1, 1)


def test_health_is_served(server):
    for service in "", "drover.v1.WorkManager":
        request = health.HealthCheckRequest(service=service)
        reply = health_grpc.HealthStub(server.channel).Check(request, timeout=PATIENCE)
        assert reply.status == reply.SERVING


def test_reflection_describes_every_service_that_it_lists(server):
    def ask(**fields):
        stub = reflection_grpc.ServerReflectionStub(server.channel)
        (reply,) = stub.ServerReflectionInfo(iter([reflection.ServerReflectionRequest(**fields)]), timeout=PATIENCE)
        assert not reply.HasField("error_response"), fields
        return reply

    names = {service.name for service in ask(list_services="").list_services_response.service}
    assert {"drover.v1.WorkManager", "grpc.health.v1.Health"} <= names
    for name in names:
        files = ask(file_containing_symbol=name).file_descriptor_response.file_descriptor_proto
        file = FileDescriptorProto.FromString(files[0])
        assert name in [f"{file.package}.{service.name}" for service in file.service]
