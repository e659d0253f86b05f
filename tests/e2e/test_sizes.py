"""Jobs that ask for CPUs, memory and GPUs, and jobs that wait for other jobs."""

from api import COMPLETED, STARTED, STUCK, Job
from harness import DROVER, eventually, refused, shell, task
from scenery import Gate

GIB = 1 << 30


def test_fractions_share_a_slot(sandbox, gate):
    server = sandbox.server(slots=1)
    *sharing, last = server.schedule([gate.job(cpus=0.1)] * 11)
    for id in sharing:
        server.until(id, STARTED)
    assert server.job(last).waiting_detail.startswith("0.1 CPUs on one worker")
    gate.open()
    assert set(server.wait([*sharing, last])) == {COMPLETED}


def test_a_large_job_is_not_starved_by_quick_ones_and_has_its_cpus_to_itself(sandbox, gate):
    server = sandbox.server(slots=2)
    server.wait(server.schedule([task("noop")] * 500))  # Quick jobs earn a queue at the worker.
    hold = Gate(sandbox, "hold")
    running = server.submit(hold.job())
    server.until(running, STARTED)
    large = server.submit(gate.job(cpus=2))
    quick = server.schedule([task("noop", queue="other"), task("noop", priority=5)] * 50)
    assert f"job {large}" in server.cli("why", quick[0]).stdout.decode()
    assert "1 CPU free" in server.cli("why", large).stdout.decode()
    hold.open()
    server.until(large, STARTED)
    server.worker()  # The worker answers after it has read what was sent ahead.
    assert not any(server.job(id).state == COMPLETED for id in quick)
    gate.open()
    assert set(server.wait([large, *quick])) == {COMPLETED}


def test_a_stuck_job_gives_up_its_cpus_and_keeps_its_memory_and_gpu(sandbox, gate):
    server = sandbox.server(slots=2, memory="4GiB", gpus=1)
    stuck = server.submit(gate.job(cpus=2, memory_bytes=3 * GIB, gpus=1, stuck_after=0.2))
    server.until(stuck, STUCK)
    waiting = server.schedule([task("noop", gpus=1), task("noop", memory_bytes=2 * GIB)])
    assert server.run(task("noop", cpus=2, memory_bytes=GIB)).state == COMPLETED
    assert [server.job(id).waiting_for for id in waiting] == [Job.GPU, Job.MEMORY]
    gate.open()
    assert set(server.wait(waiting)) == {COMPLETED}


def test_a_job_that_no_worker_could_fit_is_reported_and_a_bad_size_refused(server):
    assert "has only 4 CPUs" in server.cli("submit", "--cpus", "5", "--", "true").stderr.decode()
    assert server.job(1).waiting_for == Job.WORKER
    with refused("INVALID_ARGUMENT", "jobs[0].cpus"):
        server.submit(task("noop", cpus=float("nan")))


def test_nested_maps_finish_on_one_slot_and_start_one_outer_job_at_a_time(sandbox):
    server = sandbox.server("[queues.default]\nlimit = 1\n", slots=1)
    nest = sandbox.folder / "nest"
    nest.write_text(f"""
        [ "$1" = 0 ] && exec echo leaf
        mkdir "{nest}.$1" && seq 2 | "{DROVER}" map -- sh "$0" $(($1 - 1)) && rmdir "{nest}.$1"
    """)
    assert server.cli("map", "--", "sh", nest, "2", input=b"a\nb\nc\n").stdout == b"leaf\n" * 12


def test_why_names_the_jobs_that_a_lender_waits_for(sandbox, gate):
    server = sandbox.server(slots=2)
    outer = server.submit(shell('"$@"', DROVER, "run", "--cpus", "2", "--", *gate.argv()))
    (inner,) = eventually(lambda: server.job(outer).awaited_job_ids)
    server.until(inner, STARTED)
    assert f"job {inner}" in server.cli("why", outer).stdout.decode()
    gate.open()
    assert server.wait([outer]) == [COMPLETED]
