"""Noticing a hang, keeping the pool at strength, and what becomes of the job."""

import json
import signal
import socket
import sys
import time

import pytest

from api import (ACCEPTED, CANCELLED, COMPLETED, FAILED, STARTED, STUCK, Diagnosis, Failure, Job, JobSpec,
                 Worker)
from harness import FIXTURE_JOB, alive, command, elapsed, eventually, shell, spec, task
from scenery import Gate, listener

UNEVENTFUL = [ACCEPTED, STARTED, COMPLETED]


def test_quiet_work_is_never_stuck(sandbox):
    server = sandbox.server(slots=8)
    jobs = {mode: command(FIXTURE_JOB, mode, 4) for mode in ("bursts", "slow-write", "slow-read", "print", "heartbeat")}
    jobs["compute"] = command(FIXTURE_JOB, "--grandchild", "--thread", "compute", 4)
    peer = listener(sandbox)
    jobs["download"] = command(FIXTURE_JOB, "recv", peer.getsockname()[1])
    ids = server.schedule(jobs.values(), defaults=spec(stall_after=2))
    with peer.accept()[0] as connection:
        for _ in range(80):
            connection.send(b"x")
            time.sleep(0.05)
    assert {mode: server.history(id) for mode, id in zip(jobs, ids)} == {mode: UNEVENTFUL for mode in jobs}


def test_a_download_over_a_unix_socket_is_progress_until_it_stops(server, sandbox):
    script = "import socket; s = socket.socket(socket.AF_UNIX); s.connect('peer')\nwhile s.recv(99): pass"
    with socket.create_server(str(sandbox.folder / "peer"), family=socket.AF_UNIX) as peer:
        id = server.submit(command(sys.executable, "-c", script, cwd=sandbox.folder, stall_after=1.5))
        with peer.accept()[0] as connection:
            for _ in range(60):
                connection.send(b"x")
                time.sleep(0.05)
            assert not server.job(id).attempts[0].HasField("diagnosis")
            server.until(id, STUCK)


def test_use_of_a_gpu_is_progress_and_holding_an_idle_one_is_not(sandbox):
    with_own_dev = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /dev && exec 3>/dev/nvidia0 && exec "$@"', "sh"]
    if (trial := sandbox.run(*with_own_dev, "true", status=None)).returncode != 0:
        pytest.skip(f"a job cannot have a /dev of its own here: {trial.stderr}")
    user = sandbox.folder / "gpu-user"
    sandbox.env |= {"LD_LIBRARY_PATH": str(FIXTURE_JOB.parent), "GPU_USER": str(user)}
    server = sandbox.server()
    id = server.submit(command(*with_own_dev, FIXTURE_JOB, "--print-pid", "pause", stall_after=0.5))
    pid = server.printed_pids(id)[0]
    server.until(id, STUCK)
    user.write_text(str(pid))
    server.until(id, STARTED)
    user.unlink()
    server.until(id, STUCK)


def test_a_misspelt_on_stuck_is_refused(server):
    refusal = server.cli("submit", "--on-stuck", "kil", "--", "true", status=2)
    assert b'"kil"' in refusal.stderr and not server.jobs()


def test_waking_on_a_timer_is_no_progress(server):
    jobs = [command(FIXTURE_JOB, "timer"), command(FIXTURE_JOB, "--thread", "timerfd"), task("sleep", "1h")]
    for id in server.schedule(jobs, defaults=spec(stall_after=0.5)):
        assert server.until(id, STUCK).diagnosis.cause == Diagnosis.STALLED


@pytest.mark.parametrize("limit", ["stall_after", "stuck_after"])
def test_detection_is_never_early_and_comes_within_100_ms(server, limit):
    def on_time():
        id = server.submit(command(FIXTURE_JOB, "pause", on_stuck=JobSpec.KILL, **{limit: 0.4}))
        noticed_at = elapsed(server.finished(id).diagnosis.running_for)
        assert noticed_at >= 0.4
        return noticed_at <= 0.5

    eventually(on_time)  # A busy machine can make any one try late.


def test_a_paused_server_does_not_find_everything_stuck_when_it_wakes(sandbox, server):
    done = sandbox.folder / "done"
    script = 'echo $$; until [ -e "$1" ]; do echo tick >&2; sleep 0.05; done'
    ids = server.schedule([shell(script, done, stall_after=2)] * 2)
    pids = [server.printed_pids(id)[0] for id in ids]
    server.process.send_signal(signal.SIGSTOP)
    # As when the machine is suspended, the first job stands still too.
    sandbox.run("sh", "-c", 'kill -STOP "$1"; sleep 3; kill -CONT "$2" "$1"', "sh", pids[0], server.process.pid)
    woke = time.time()
    eventually(lambda: server.worker().watchdog_tick_time.ToNanoseconds() / 1e9 > woke + 0.3)
    done.touch()
    assert [server.history(id) for id in ids] == [UNEVENTFUL] * 2


def test_a_script_reports_progress_and_that_keeps_it_alive(sandbox, server):
    script = 'for i in $(seq 30); do echo "40% page 4 of 10" >"$DROVER_PROGRESS"; sleep 0.1; done; "$@"'
    gate = Gate(sandbox)
    id = server.submit(shell(script, *gate.argv(), stall_after=2))
    progress = eventually(lambda: (job := server.job(id)).HasField("progress") and job.progress)
    assert (progress.fraction, progress.note) == (pytest.approx(0.4), "page 4 of 10")
    for view in ["show", id], ["workers"]:
        assert b"40% page 4 of 10" in server.cli(*view).stdout
    gate.open()
    assert server.history(id) == UNEVENTFUL


def test_the_nearest_policy_wins(sandbox):
    server = sandbox.server('''
        [defaults]
        stall_after = "200ms"
        [queues.strict]
        on_stuck = "kill"
        [queues.patient]
        stall_after = "0"
        [tasks.nap]
        command = ["sleep", "1000"]
        stall_after = "300ms"
        on_stuck = "detach"
        ''', slots=8)
    by_queue, by_job, by_server, by_task, killed, over_task = server.schedule([
        task("sleep", "1h", queue="patient"), task("nap", stall_after=0), task("sleep", "1h"),
        task("nap", queue="patient"), task("sleep", "1h", queue="strict"), task("nap", queue="strict")])
    for id in by_server, by_task, over_task:
        server.until(id, STUCK)
    assert server.finished(killed).failure.reason == Failure.KILLED_STUCK
    assert server.run(task("sleep", "500ms", queue="patient")).state == COMPLETED
    assert [server.job(id).state for id in (by_queue, by_job, over_task)] == [STARTED, STARTED, STUCK]


def test_stuck_slots_are_replaced_and_late_results_are_recorded(sandbox, gate):
    server = sandbox.server(slots=2)
    hung = server.schedule([gate.job("echo", "late", stuck_after=0.2)] * 6)
    for id in hung:
        server.until(id, STUCK)
    worker = server.worker()
    assert sorted(slot.job_id for slot in worker.limbo) == hung
    assert ([slot.job_id for slot in worker.slots], worker.slots_replaced) == ([0, 0], 6)

    # These two can end only if they run at the same time.
    meet = 'touch "$1"; until [ -e "$2" ]; do sleep 0.01; done'
    pair = server.schedule([shell(meet, *names, cwd=sandbox.folder) for names in ("ab", "ba")])
    assert server.wait(pair) == [COMPLETED] * 2

    gate.open()
    for id in hung:
        assert server.history(id) == [ACCEPTED, STARTED, STUCK, COMPLETED]
        assert server.output(id) == b"late\n"
    eventually(lambda: not server.worker().limbo)
    assert len(server.worker().slots) == 2


def test_past_the_limbo_cap_a_stuck_job_keeps_its_slot(sandbox, gate):
    server = sandbox.server(slots=1, max_limbo=2)
    # Each has a resource of its own, as no one cause or kind can fill limbo.
    hung = server.schedule([gate.job(stall_after=0.2, resources=[name]) for name in "abc"])
    for id in hung:
        server.until(id, STUCK)
    waiting = server.submit(task("noop"))
    worker = eventually(lambda: (worker := server.worker()).health == Worker.DEGRADED and worker)
    assert len(worker.limbo) == 2 and [(slot.job_id, slot.stuck) for slot in worker.slots] == [(hung[2], True)]
    server.await_metrics({'drover_workers{health="degraded"}': 1, "drover_limbo_threads": 2})
    assert server.job(waiting).waiting_for == Job.SLOT

    server.call("Cancel", job_ids=hung[:1])
    assert server.wait([hung[0], waiting]) == [CANCELLED, COMPLETED]
    gate.open()
    eventually(lambda: server.worker().health == Worker.HEALTHY)


def test_a_stalled_job_that_moves_again_is_an_ordinary_job(sandbox, server, gate):
    script = '[ "$DROVER_ATTEMPT" = 2 ] && exit; "$@"; until [ -e done ]; do echo $((i += 1)); sleep 0.02; done; exit 1'
    id = server.submit(shell(script, *gate.argv(), cwd=sandbox.folder, stall_after=1, max_attempts=2,
                             retry_backoff=0.01))
    server.until(id, STUCK)
    gate.open()
    server.until(id, STARTED)
    (sandbox.folder / "done").touch()
    assert server.history(id) == [ACCEPTED, STARTED, STUCK, STARTED, ACCEPTED, STARTED, COMPLETED]


def test_a_stuck_job_that_fails_is_never_retried(server, gate):
    id = server.submit(gate.job("false", stuck_after=0.2, max_attempts=5, retry_backoff=0.01))
    server.until(id, STUCK)
    gate.open()
    assert server.history(id) == [ACCEPTED, STARTED, STUCK, FAILED]
    job = server.job(id)
    assert (job.failure.reason, job.diagnosis.cause) == (Failure.EXIT_CODE, Diagnosis.OVERDUE)


def test_kill_records_the_diagnosis_first_and_never_retries(server, gate):
    id = server.submit(gate.job(stall_after=0.2, on_stuck=JobSpec.KILL, max_attempts=5, retry_backoff=0.01))
    assert server.history(id) == [ACCEPTED, STARTED, STUCK, FAILED]
    job = server.job(id)
    assert job.failure.reason == Failure.KILLED_STUCK
    assert str(gate.path) in job.diagnosis.summary
    assert str(gate.path) in server.cli("why", id).stdout.decode()


def test_rescheduling_a_stuck_job_stops_its_attempt_first(server):
    script = '[ "$DROVER_ATTEMPT" = 2 ] || exec "$1" --ignore-term --print-pid pause'
    id = server.submit(shell(script, FIXTURE_JOB, stall_after=0.3))
    (pid,) = server.printed_pids(id)
    server.until(id, STUCK)
    server.call("Reschedule", job_ids=[id])
    next(event for event in server.events(job_ids=[id]) if (event.state, event.attempt) == (STARTED, 2))
    assert not alive(pid)
    assert server.wait([id]) == [COMPLETED]


def test_a_stuck_periodic_job_holds_one_thread_and_goes_on_afterwards(server, gate):
    id = server.submit(gate.job(stall_after=0.2, repeat_after=0.01))
    server.until(id, STUCK)
    server.run(task("sleep", "200ms"))
    assert len(server.job(id).attempts) == len(server.worker().limbo) == 1
    gate.open()
    eventually(lambda: server.job(id).attempts[-1].number > 2)


@pytest.mark.parametrize("named_by", ["job", "configuration"])
def test_on_stuck_runs_a_task_with_the_report(sandbox, gate, named_by):
    server = sandbox.server('''
        [tasks.page]
        command = ["sh", "-c", 'printf "%s\\n" "$1" "$2"; cat', "sh", "{1}", "{2}"]
        [queues.watched]
        on_stuck = ["kill", "page"]
        ''')
    options = ["--on-stuck", "kill", "--on-stuck", "page"] if named_by == "job" else ["--queue", "watched"]
    id = int(server.cli("submit", "--stall-after", "200ms", *options, "--", *gate.argv()).stdout)
    stuck = server.finished(id)
    (page,) = [job for job in server.jobs() if job.id != id]
    assert server.wait([page.id]) == [COMPLETED]
    told_id, summary, report = server.output(page.id).decode().split("\n", 2)
    assert (int(told_id), summary) == (id, stuck.diagnosis.summary)
    assert json.loads(report)["processes"][0]["name"] == "flock"


def test_an_on_stuck_task_that_hangs_does_not_call_itself(sandbox):
    server = sandbox.server('''
        [defaults]
        stall_after = "100ms"
        on_stuck = ["kill", "page"]
        [tasks.page]
        command = ["sleep", "1000"]
        ''')
    server.run(task("sleep", "1h"))
    server.wait([job.id for job in server.jobs()])
    assert [job.failure.reason for job in server.jobs()] == [Failure.KILLED_STUCK] * 2
