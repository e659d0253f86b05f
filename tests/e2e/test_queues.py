"""Pauses, limits, turns and unique keys."""

import time

from api import ACCEPTED, CANCELLED, COMPLETED, FAILED, STARTED, STUCK, Job
from harness import command, refused, shell, task
from scenery import Mount


def test_a_pause_holds_one_queue_through_a_crash(server):
    assert server.call("PauseQueue", name="night").paused
    server.kill_and_restart()
    held = server.submit(task("noop", queue="night"))
    assert server.run(task("noop")).state == COMPLETED
    assert server.job(held).waiting_for == Job.PAUSED_QUEUE
    assert [(q.name, q.paused, q.accepted) for q in server.call("ListQueues").queues] == [("night", True, 1)]
    assert server.metrics()["drover_queues_paused"] == 1
    for _ in range(2):
        assert not server.call("ResumeQueue", name="night").paused
    assert server.wait([held]) == [COMPLETED]
    with refused("INVALID_ARGUMENT", "name is empty"):
        server.call("PauseQueue")


def test_a_pause_takes_back_the_work_that_was_sent_ahead(sandbox, gate):
    server = sandbox.server(slots=1)
    server.wait(server.schedule([task("noop")] * 500))  # Quick jobs earn a queue at the worker.
    running, *behind = server.schedule([gate.job(), *[task("noop")] * 20])
    server.until(running, STARTED)
    server.call("PauseQueue", name="default")
    server.worker()  # The worker answers after it has read the recall.
    gate.open()
    assert server.wait([running, server.submit(task("noop", queue="other"))]) == [COMPLETED] * 2
    assert {server.job(id).state for id in behind} == {ACCEPTED}
    server.call("ResumeQueue", name="default")
    assert set(server.wait(behind)) == {COMPLETED}
    assert {server.job(id).attempts[0].number for id in behind} == {1}


def test_a_limit_keeps_a_queues_jobs_apart_and_holds_up_no_other(sandbox, gate):
    server = sandbox.server("[queues.single]\nlimit = 1\n")
    alone = shell('mkdir "$1" && sleep 0.02 && rmdir "$1"', sandbox.folder / "turn", queue="single")
    first, *rest = server.schedule([gate.job(queue="single"), *[alone] * 8])
    server.until(first, STARTED)
    assert server.run(task("noop")).state == COMPLETED
    assert {server.job(id).waiting_for for id in rest} == {Job.QUEUE_LIMIT}
    assert [queue.limit for queue in server.call("ListQueues").queues] == [1]
    gate.open()
    assert set(server.wait(rest)) == {COMPLETED}


def test_a_flooded_queue_starves_no_other(sandbox):
    server = sandbox.server(slots=1)
    flood = server.schedule([task("sleep", "50ms", queue="flood", priority=100)] * 10_000)
    assert set(server.wait(server.schedule([task("noop", queue="quiet")] * 5))) == {COMPLETED}
    assert server.job(flood[5000]).state == ACCEPTED


def test_a_job_does_not_start_before_its_time_even_after_a_crash(server):
    due = int(time.time()) + 2
    ids = server.schedule([task("noop", run_at={"seconds": due}), task("noop", delay=3600)])
    server.kill_and_restart()
    assert server.finished(ids[0]).attempts[0].start_time.seconds >= due
    assert server.job(ids[1]).waiting_for == Job.TIME


def test_a_key_admits_one_unfinished_job_through_a_crash(server, gate):
    job = gate.job(unique_key="nightly")
    holder = server.submit(job)
    server.kill_and_restart()
    request = {"jobs": [task("noop"), job], "request_id": "once"}
    answer = server.call("Schedule", **request)
    assert (answer.job_ids, answer.duplicate_indexes) == ([holder + 1, holder], [1])
    gate.open()
    server.wait([holder])
    assert server.call("Schedule", **request) == answer
    assert server.submit(job) == holder + 2


def test_a_key_is_held_while_a_cancelled_process_will_not_die(sandbox, server):
    mount = Mount(sandbox)
    mount.hang()
    job = command("cat", mount.path / "data", unique_key="scan", stall_after=0.3)
    holder = server.submit(job)
    server.until(holder, STUCK)
    server.call("Cancel", job_ids=[holder])
    time.sleep(1)  # Past the SIGKILL, which it survives.
    assert server.submit(job) == holder
    mount.resume()
    assert server.wait([holder]) == [CANCELLED]
    assert server.submit(job) != holder


def test_a_filter_reschedules_only_the_failed_jobs_of_one_batch(sandbox, server):
    flag = sandbox.folder / "flag"
    jobs = [shell('test -e "$1"', flag, labels={"batch": batch}) for batch in "78"]
    ids = server.schedule([*jobs, task("noop", labels={"batch": "7"})])
    assert server.wait(ids) == [FAILED, FAILED, COMPLETED]
    flag.touch()
    assert server.call("Reschedule", filter={"states": [FAILED], "labels": {"batch": "7"}}).job_ids == ids[:1]
    assert server.wait(ids) == [COMPLETED, FAILED, COMPLETED]
