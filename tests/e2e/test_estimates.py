"""Learning how long each kind of job takes, and seeing a busy loop by that."""

import pytest

from api import COMPLETED, STARTED, STUCK, Diagnosis
from harness import command, elapsed, eventually, task

QUICK = command("perl", "-e", "1")
BUSY_LOOP = command("perl", "-e", "1 while 1")


def test_a_busy_loop_is_overdue_and_is_stuck_only_if_it_asks_to_be(server):
    # Both start before their kind has been learned.
    watched, strict = server.schedule([BUSY_LOOP, command(*BUSY_LOOP.command.argv, stuck_when_overdue=True)])
    assert not server.until(watched, STARTED).HasField("estimate")
    server.until(strict, STARTED)
    assert server.wait(server.schedule([QUICK] * 5)) == [COMPLETED] * 5

    job = server.until(strict, STUCK)
    assert job.diagnosis.cause == Diagnosis.OVERDUE
    assert elapsed(job.diagnosis.running_for) >= elapsed(job.estimate.overdue_after)
    eventually(lambda: server.job(watched).estimate.overdue)
    assert server.job(watched).state == STARTED
    (slot,) = (slot for slot in server.worker().slots if slot.job_id == watched)
    assert slot.estimate.overdue and slot.estimate.kind == "program:default/perl"
    assert [queue.overdue for queue in server.call("ListQueues").queues] == [2]


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_what_was_learned_survives_a_restart(server, ending):
    later = server.submit(task("sleep", "1ms", delay=3600))
    assert server.wait(server.schedule([task("sleep", "1ms")] * 5)) == [COMPLETED] * 5
    if ending == "stop":
        # These end within a second of the last save, and are most of the kind's runs.
        assert server.wait(server.schedule([task("sleep", "50ms")] * 8)) == [COMPLETED] * 8
    learned = server.job(later).estimate
    assert learned.kind == "task:sleep"
    getattr(server, ending)()
    server.start()
    assert server.job(later).estimate == learned
