"""Workers that are killed, frozen or cut off, and masters that restart."""

import signal
import subprocess

import pytest

from api import COMPLETED, FAILED, STARTED, STUCK, Failure, Worker
from fleet import LEASE, Ledger, Network, RemoteWorker, listed, master
from harness import DROVERD, alive, descendants, eventually, task


def test_two_masters_and_three_workers_lose_nothing_and_overlap_nothing(sandbox, gate):
    masters = [master(sandbox, name, lease=LEASE) for name in ("m0", "m1")]
    ledger, names, ids = Ledger(sandbox), [], {server: [] for server in masters}

    def add_work():
        """And waits until some of it is under way."""
        for server in masters:
            batch = [f"job{len(names) + n}" for n in range(15)]
            names.extend(batch)
            ids[server] += server.schedule([ledger.job(name, "sleep", "0.2") for name in batch])
        begun = len(ledger.names("start"))
        eventually(lambda: len(ledger.names("start")) > begun + 4)

    def occupy(worker):
        """Has the worker run a job that cannot end before the test lets it."""
        names.append(name := f"job{len(names)}")
        job = ledger.job(name, *gate.argv(), worker_labels={"seat": worker.seat}, priority=1)
        ids[masters[0]].append(masters[0].submit(job))
        eventually(lambda: name in ledger.names("start"))
        return name

    def join(name, seat):
        worker = RemoteWorker(sandbox, name, masters, f'[labels]\nseat = "{seat}"', slots=3)
        worker.seat = seat
        return worker

    first, second = join("w1", "a"), join("w2", "b")
    add_work()
    third = join("w3", "c")
    drained, killed = occupy(first), occupy(second)
    add_work()
    masters[1].cli("drain", "--grace", "500ms", "w1")
    first.await_exit()
    join("w4", "a")
    add_work()
    second.kill()
    join("w5", "b")
    add_work()
    kept = occupy(third)
    masters[0].kill_and_restart()
    add_work()
    eventually(lambda: ledger.count("start")[killed] == ledger.count("start")[drained] == 2)
    gate.open()

    for server in masters:
        assert server.wait(ids[server]) == [COMPLETED] * len(ids[server])
    assert set(ledger.names("end")) == set(names)
    assert ledger.names("overlap") == []
    assert ledger.count("start")[kept] == 1


def test_a_killed_worker_leaves_no_process_and_its_jobs_follow_the_rules(sandbox, gate):
    server, ledger = master(sandbox, lease=LEASE), Ledger(sandbox)
    worker = RemoteWorker(sandbox, "doomed", [server], slots=3)
    plain, once, stuck = server.schedule([
        ledger.job("plain", "setsid", "-w", *gate.argv()), ledger.job("once", *gate.argv(), at_most_once=True),
        ledger.job("stuck", *gate.argv(), stall_after=0.2)])
    server.until(stuck, STUCK)
    eventually(lambda: len(ledger.names("start")) == 3)
    family = descendants(worker.process.pid)
    RemoteWorker(sandbox, "heir", [server])
    worker.crash()
    eventually(lambda: not any(map(alive, family)))

    assert server.wait([once, stuck]) == [FAILED] * 2
    assert {server.job(id).result.failure.reason for id in (once, stuck)} == {Failure.WORKER_LOST}
    gate.open()
    assert [attempt.worker for attempt in server.finished(plain).attempts] == ["doomed", "heir"]
    assert ledger.count("start") == {"plain": 2, "once": 1, "stuck": 1}
    assert ledger.names("overlap") == []
    assert server.metrics()["drover_workers_lost_total"] == 1


def test_a_frozen_workers_job_is_dead_before_it_runs_elsewhere(sandbox, gate):
    server, ledger = master(sandbox, lease=LEASE), Ledger(sandbox)
    frozen = RemoteWorker(sandbox, "frozen", [server])
    id = server.submit(ledger.job("job", "setsid", "-w", *gate.argv()))
    (pid,) = server.printed_pids(id)
    heir = RemoteWorker(sandbox, "heir", [server])
    frozen.process.send_signal(signal.SIGSTOP)
    eventually(lambda: ledger.count("start")["job"] == 2)
    assert ledger.names("overlap") == [] and not alive(pid)

    frozen.process.send_signal(signal.SIGCONT)
    eventually(lambda: listed(server, "frozen"))
    gate.open()
    job = server.finished(id)
    assert job.state == COMPLETED and [attempt.worker for attempt in job.attempts] == ["frozen", "heir"]
    heir.stop()
    assert server.run(ledger.job("after", "true")).state == COMPLETED


def test_a_masters_restart_does_not_restart_remote_jobs(sandbox, gate):
    server, ledger = master(sandbox), Ledger(sandbox)
    RemoteWorker(sandbox, "w", [server])
    id = server.submit(ledger.job("job", *gate.argv("echo", "late")))
    server.printed_pids(id)
    server.stop()
    server.start()
    eventually(lambda: listed(server, "w"))
    server.kill()
    gate.open()
    eventually(lambda: ledger.names("end"))
    server.start()
    assert server.history(id)[1:] == [STARTED, COMPLETED]
    assert ledger.names("start") == ["job"] and server.output(id).endswith(b"\nlate\n")


def test_a_new_store_does_not_take_an_old_jobs_result_for_its_own(sandbox, gate):
    server, ledger = master(sandbox, store="memory"), Ledger(sandbox)
    worker = RemoteWorker(sandbox, "w", [server])
    id = server.submit(ledger.job("old", *gate.argv()))
    server.printed_pids(id)
    server.kill()
    gate.open()
    eventually(lambda: ledger.names("end") and worker.metrics()['drover_slots{state="busy"}'] == 0)
    worker.process.send_signal(signal.SIGSTOP)
    server.start()
    assert server.submit(task("echo", "new")) == id
    worker.process.send_signal(signal.SIGCONT)
    assert server.finished(id).result.payload == b"new"


def test_a_draining_worker_waits_for_a_master_that_it_owes_results(sandbox, gate):
    server, ledger = master(sandbox), Ledger(sandbox)
    worker = RemoteWorker(sandbox, "w", [server], drain_grace="10m")
    id = server.submit(ledger.job("job", *gate.argv(), at_most_once=True))
    server.printed_pids(id)
    server.kill()
    worker.process.terminate()
    gate.open()
    with pytest.raises(subprocess.TimeoutExpired):
        worker.process.wait(6)  # Longer than it waits for a mere goodbye.
    server.start()
    worker.await_exit()
    assert server.job(id).state == COMPLETED


def test_a_job_may_run_for_longer_than_the_lease(sandbox):
    server = master(sandbox, lease=LEASE)
    RemoteWorker(sandbox, "w", [server])
    assert server.history(server.submit(task("sleep", "6s")))[1:] == [STARTED, COMPLETED]


def test_a_worker_whose_master_stays_away_stops_its_jobs_and_they_run_again(sandbox, gate):
    server, ledger = master(sandbox, lease=LEASE), Ledger(sandbox)
    RemoteWorker(sandbox, "w", [server])
    id, handler = server.schedule([ledger.job("job", *gate.argv()), task("sleep", "1h")])
    (pid,) = server.printed_pids(id)
    server.until(handler, STARTED)
    server.kill()
    eventually(lambda: not alive(pid))
    server.start()
    gate.open()
    assert server.wait([id]) == [COMPLETED] and ledger.names("overlap") == []
    eventually(lambda: len(server.job(handler).attempts) == 2)


def test_a_partition_moves_the_jobs_and_the_worker_comes_back(sandbox, gate):
    network, ledger = Network(sandbox), Ledger(sandbox)
    server = master(sandbox, lease=LEASE, wrapper=network.near, listen=f"{network.NEAR}:7400", allow_plaintext=True)
    far = RemoteWorker(sandbox, "far", [server], program=[*network.far, DROVERD],
                       masters=[f"{network.NEAR}:7400"], token_file=str(server.data / "token"))
    id = server.submit(ledger.job("job", *gate.argv()))
    (pid,) = server.printed_pids(id)
    near = RemoteWorker(sandbox, "near", [server])

    network.cut()
    eventually(lambda: ledger.count("start")["job"] == 2)
    assert ledger.names("overlap") == [] and not alive(pid)
    assert far.has_logged("the lease has run out")

    network.mend()
    eventually(lambda: (worker := listed(server, "far")) and worker.health == Worker.HEALTHY)
    gate.open()
    assert [attempt.worker for attempt in server.finished(id).attempts] == ["far", "near"]
    near.stop()
    assert server.run(task("noop")).attempts[0].worker == "far"
