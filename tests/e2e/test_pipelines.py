"""Jobs that depend on others."""

from api import ACCEPTED, CANCELLED, COMPLETED, FAILED, STARTED, Failure, Job, JobSpec
from harness import refused, shell, task

NOOP = task("noop")


def chain(server, first, length, per_call):
    """Adds this many jobs after `first`, each depending on the one before."""
    ids = [first]
    links = [JobSpec(depends_on_index=[place]) for place in range(per_call - 1)]
    while len(ids) <= length:
        ids += server.schedule([JobSpec(depends_on=ids[-1:]), *links], defaults=NOOP)
    return ids


def test_one_batch_runs_its_parts_and_then_joins_them_through_a_crash(server, gate):
    pages = [gate.job("sh", "-c", f"echo {n} > {gate.path}.{n}") for n in (1, 2, 3)]
    join, *parts = server.schedule([shell('cat "$1".?', gate.path, depends_on_index=[1, 2, 3]), *pages])
    server.until(parts[0], STARTED)
    server.kill_and_restart()
    job = server.job(join)
    assert (job.state, job.waiting_for, job.spec.depends_on) == (ACCEPTED, Job.DEPENDENCY, parts)
    assert f"waiting for job {parts[0]} and 2 more to complete" in server.cli("why", join).stdout.decode()
    gate.open()
    assert server.wait([join]) == [COMPLETED]
    assert server.output(join) == b"1\n2\n3\n"


def test_a_failure_fails_its_dependants_and_rescheduling_it_revives_them(sandbox, server):
    flag = sandbox.folder / "flag"
    ids = server.schedule([shell('test -e "$1" || exit 3', flag), task("noop", depends_on_index=[0])])
    server.wait(ids)
    ids.append(server.submit(task("noop", depends_on=ids[-1:])))
    for id in ids[1:]:
        failure = server.job(id).failure
        assert (failure.reason, failure.cause_job_id) == (Failure.DEPENDENCY_FAILED, ids[0])
        assert "EXIT_CODE" in failure.message and server.job(ids[0]).failure.message in failure.message
    with refused("FAILED_PRECONDITION", f"job {ids[0]}, on which it depends, failed"):
        server.call("Reschedule", job_ids=ids[1:])

    server.kill_and_restart()
    flag.touch()
    assert server.call("Reschedule", job_ids=ids[:1]).job_ids == ids
    assert server.wait(ids) == [COMPLETED] * 3
    assert server.history(ids[2]) == [ACCEPTED, FAILED, ACCEPTED, STARTED, COMPLETED]


def test_a_batch_with_a_cycle_or_an_unknown_dependency_is_refused_whole(server):
    with refused("INVALID_ARGUMENT", "cycle: 1 -> 2 -> 1"):
        server.schedule([NOOP, task("noop", depends_on_index=[2]), task("noop", depends_on_index=[1])])
    with refused("NOT_FOUND", "jobs[1].depends_on", "no job 1"):
        server.schedule([NOOP, task("noop", depends_on=[1])])
    assert server.jobs() == []


def test_a_filter_reschedules_a_whole_pipeline_once_and_in_order(server):
    """Its parts are far enough apart to be rescheduled in separate commits."""
    labels = {"batch": "7"}
    first = server.submit(task("noop", labels=labels))
    server.wait(server.schedule([NOOP] * 5000))
    last = server.run(task("noop", labels=labels, depends_on=[first])).id
    assert server.call("Reschedule", filter={"labels": labels}).job_ids == [first, last]
    before, after = server.finished(first).attempts, server.finished(last).attempts
    assert len(before) == len(after) == 2
    assert before[1].end_time.ToMicroseconds() <= after[1].start_time.ToMicroseconds()


def test_cancelling_a_pipeline_by_filter_cancels_every_job_of_it(server):
    ids = chain(server, server.submit(task("noop", delay=3600)), 5000, per_call=5000)
    assert server.call("Cancel", filter={}).count == len(ids)
    assert set(server.wait(ids)) == {CANCELLED}


def test_a_chain_of_100000_fails_and_is_revived_as_a_whole(server):
    server.call("PauseQueue", name="default")
    root, *rest = chain(server, server.submit(NOOP), 100_000, per_call=10_000)
    server.call("Cancel", job_ids=[root])
    assert server.job(rest[-1]).failure.cause_job_id == root
    assert server.call("Reschedule", job_ids=[root]).count == 100_001
    server.kill_and_restart()
    assert server.job(rest[-1]).waiting_detail == f"job {rest[-2]} to complete"
    server.call("ResumeQueue", name="default")
    assert server.wait([rest[200]]) == [COMPLETED]


def test_a_fan_in_of_10000_is_accepted_while_its_inputs_finish(server):
    inputs = [id for _ in range(4) for id in server.schedule([NOOP] * 2500)]
    join = server.submit(task("noop", depends_on=inputs))
    assert server.wait([join]) == [COMPLETED]
    assert server.call("WaitForAll", job_ids=inputs, timeout={}).all_finished
