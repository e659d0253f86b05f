"""Remote workers in good health: joining, routing, sharing, orders, and what works from afar."""

import collections
import signal

import pytest

from api import ACCEPTED, CANCELLED, COMPLETED, STARTED, STUCK, Failure, Job, Worker
from fleet import Ledger, RemoteWorker, listed, master
from harness import BUILD, DROVERD, MIB, PATIENCE, alive, command, eventually, refused, shell, task
from scenery import Gate, fifo


def ran_on(server, ids):
    return [server.job(id).attempts[-1].worker for id in ids]


def test_a_job_waits_for_a_worker_with_its_task_and_labels_and_says_so(sandbox):
    server = master(sandbox)
    plain, named, labelled = server.schedule([
        command("true"), task("greet", "you"), command("true", worker_labels={"gpu": "yes"})])
    assert [server.job(id).waiting_for for id in (plain, named, labelled)] == [Job.WORKER] * 3

    RemoteWorker(sandbox, "plain", [server])
    assert server.wait([plain]) == [COMPLETED]
    assert b"a worker that has the task greet" in server.cli("why", named).stdout
    assert b"labelled gpu=yes" in server.cli("why", labelled).stdout

    RemoteWorker(sandbox, "tasks", [server], '[tasks.greet]\ncommand = ["echo", "hello", "{1}"]\n'
                 '[labels]\ngpu = "yes"', allow_commands=False)
    assert server.wait([named]) == [COMPLETED] and server.output(named) == b"hello you\n"
    assert server.job(labelled).waiting_for == Job.WORKER

    flagged = sandbox.spawn(DROVERD, "worker", "--master", server.address, "--name", "gpu", "--label", "gpu=yes")
    assert server.wait([labelled]) == [COMPLETED]
    assert ran_on(server, [plain, named, labelled]) == ["plain", "tasks", "gpu"]
    flagged.terminate()
    assert flagged.wait(PATIENCE) == 0


def test_why_logs_and_cancel_reach_a_remote_job(sandbox):
    server = master(sandbox)
    worker = RemoteWorker(sandbox, "w", [server], slots=1)
    pipe = fifo(sandbox)
    id = server.submit(shell('echo $$; cat "$1"; exec cat "$1"', pipe, stall_after=0.3))
    logs = server.cli_in_background("logs", "-f", id)
    (pid,) = server.printed_pids(id)
    server.until(id, STUCK)
    assert f"is opening {pipe}" in server.call("ExplainJob", id=id).fresh_diagnosis.summary
    worker.await_metrics({"drover_limbo_threads": 1, 'drover_slots{state="idle"}': 1,
                          'drover_masters{state="connected"}': 1})
    assert [slot.job_id for slot in listed(server, "w").limbo] == [id]
    assert server.run(task("noop")).state == COMPLETED

    pipe.write_text("more\n")
    eventually(lambda: logs.out.read_bytes().endswith(b"more\n"))
    server.cli("cancel", id)
    assert server.wait([id]) == [CANCELLED] and not alive(pid)
    assert logs.wait(PATIENCE) == 0


@pytest.mark.parametrize("batch_size", [1, 4096])
def test_many_jobs_and_much_output_arrive_whole(sandbox, batch_size):
    server = master(sandbox, batch_size=batch_size)
    RemoteWorker(sandbox, "w", [server])
    loud = server.submit(command("seq", 1_000_000))
    large = server.schedule([task("echo", payload=bytes([n]) * (MIB - 100)) for n in range(8)])
    assert server.wait(server.schedule([task("noop")] * 2000) + large + [loud]) == [COMPLETED] * 2009
    assert server.output(loud) == b"".join(b"%d\n" % n for n in range(1, 1_000_001))
    assert all(server.job(id).result.payload == bytes([n]) * (MIB - 100) for n, id in enumerate(large))


@pytest.mark.parametrize("router, expected", [
    ("least-loaded", {"a": 1, "b": 3}), ("round-robin", {"a": 2, "b": 2}), ("single", {"a": 2})])
def test_routers(sandbox, gate, router, expected):
    server = master(sandbox, router=router)
    RemoteWorker(sandbox, "a", [server], slots=2)
    RemoteWorker(sandbox, "b", [server], slots=6)
    ids = server.schedule([gate.job()] * 4)
    eventually(lambda: len(server.jobs(states=[STARTED])) == sum(expected.values()))
    assert collections.Counter(job.attempts[0].worker for job in server.jobs(states=[STARTED])) == expected
    gate.open()
    assert server.wait(ids) == [COMPLETED] * 4


def test_no_job_waits_behind_a_long_one_while_a_slot_is_free_elsewhere(sandbox, gate):
    server = master(sandbox)
    RemoteWorker(sandbox, "busy", [server], slots=1)
    server.wait(server.schedule([task("noop")] * 2000))  # So that it asks for work ahead.
    long, *quick = server.schedule([gate.job()] + [task("noop")] * 50)
    server.until(long, STARTED)
    RemoteWorker(sandbox, "idle", [server], slots=1)
    assert server.wait(quick) == [COMPLETED] * 50
    assert server.job(long).state == STARTED
    assert all(len(server.job(id).attempts) == 1 for id in quick)


def test_masters_share_a_workers_slots_fairly_and_never_exceed_them(sandbox, gate):
    first, second = master(sandbox, "first"), master(sandbox, "second")
    RemoteWorker(sandbox, "w", [first, second], slots=4)
    ledger, later = Ledger(sandbox), Gate(sandbox, "later")
    # Too slow for the worker to ask for work ahead.
    early = first.schedule([ledger.job(f"early{n}", *gate.argv("sleep", "0.1")) for n in range(4)])
    eventually(lambda: len(ledger.names("start")) == 4)  # Alone, one master has them all.
    ids = {server: server.schedule([ledger.job(f"{name}{n}", *later.argv()) for n in range(10)])
           for name, server in (("a", first), ("b", second))}
    listed(first, "w"), listed(second, "w")  # Each answer follows the news of that master's backlog.

    gate.open()
    first.wait(early)
    eventually(lambda: len(ledger.names("start")) >= 8)
    assert sorted(name[0] for name in ledger.names("start")[4:]) == ["a", "a", "b", "b"]
    assert second.job(ids[second][-1]).waiting_for == Job.SLOT
    later.open()
    assert all(server.wait(some) == [COMPLETED] * 10 for server, some in ids.items())
    assert ledger.most_at_once() == 4


def test_a_flood_of_quick_jobs_leaves_another_master_its_share(sandbox, gate):
    flooding, patient = master(sandbox, "flooding"), master(sandbox, "patient")
    RemoteWorker(sandbox, "w", [flooding, patient], slots=2)
    flooding.schedule([task("sleep", "1ms", repeat_after=0.001)] * 500)
    eventually(lambda: flooding.metrics()["drover_run_seconds_count"] > 500)
    ids = patient.schedule([gate.job()] * 3)
    patient.until(ids[0], STARTED)
    before = flooding.metrics()["drover_run_seconds_count"]
    eventually(lambda: flooding.metrics()["drover_run_seconds_count"] > before + 500)
    gate.open()
    assert patient.wait(ids) == [COMPLETED] * 3


def test_a_reload_adds_and_removes_masters(sandbox, gate):
    old, new = master(sandbox, "old"), master(sandbox, "new")
    worker = RemoteWorker(sandbox, "w", [old])
    running = old.until(old.submit(gate.job()), STARTED).id
    worker.reload(masters=[new.address])
    assert new.run(task("noop")).state == COMPLETED
    eventually(lambda: old.metrics()['drover_workers{health="draining"}'] == 1)
    left_behind = old.submit(task("noop"))

    gate.open()
    assert len(old.finished(running).attempts) == 1 and old.job(running).state == COMPLETED
    eventually(lambda: not listed(old, "w"))
    assert old.job(left_behind).waiting_for == Job.WORKER

    worker.reload(masters=["nonsense"])
    eventually(lambda: worker.has_logged("reload failed"))
    worker.reload(masters=[new.address, old.address])
    assert old.wait([left_behind]) == [COMPLETED]


def test_drain_lets_jobs_finish_and_the_worker_exit(sandbox, gate):
    server = master(sandbox)
    worker = RemoteWorker(sandbox, "w", [server], slots=1)
    running, waiting = server.schedule([gate.job(), task("noop")])
    server.until(running, STARTED)
    drain = server.cli_in_background("drain", "--wait", "w")
    eventually(lambda: listed(server, "w").health == Worker.DRAINING)
    assert worker.http("/readyz")[0] == 503 and worker.http("/healthz")[0] == 200
    assert drain.poll() is None
    gate.open()
    assert drain.wait(PATIENCE) == 0
    worker.await_exit()
    assert [server.job(id).state for id in (running, waiting)] == [COMPLETED, ACCEPTED]
    assert server.metrics()["drover_workers_lost_total"] == 0


def test_jobs_cut_short_by_drains_run_again_however_often(sandbox, gate):
    server = master(sandbox)
    id = server.submit(gate.job())
    for number in range(5):
        worker = RemoteWorker(sandbox, f"w{number}", [server])
        server.until(id, STARTED)
        if number % 2:
            server.cli("drain", "--grace", "10ms", worker.name)
        else:
            worker.process.send_signal(signal.SIGTERM)
        worker.await_exit()
        assert server.job(id).state == ACCEPTED
    gate.open()
    RemoteWorker(sandbox, "last", [server])
    assert server.wait([id]) == [COMPLETED]


def test_resize_changes_a_running_pool_and_outlasts_a_reload(sandbox, gate):
    server = master(sandbox)
    worker = RemoteWorker(sandbox, "w", [server], slots=1)
    ids = server.schedule([gate.job()] * 5)
    assert server.cli("resize", "w", 3).stdout == b"w has 3 slots\n"
    server.cli("resize", "master", 1)
    eventually(lambda: len(server.jobs(states=[STARTED])) == 4)
    worker.reload()
    eventually(lambda: worker.has_logged("configuration reloaded"))
    assert listed(server, "w").size == 3

    server.cli("resize", "w", 0)
    assert server.cli_json("drain", "master")[0]["size"] == 0
    gate.open()
    assert server.wait(ids[:4]) == [COMPLETED] * 4
    assert server.job(ids[4]).waiting_for == Job.WORKER


def test_an_order_needs_exactly_one_worker(sandbox):
    server = master(sandbox, "twin")
    sandbox.spawn(DROVERD, "worker", "--master", server.address, "--name", "twin")
    local, remote = eventually(lambda: len(found := server.call("ListWorkers").workers) == 2 and found)
    with refused("FAILED_PRECONDITION", "2 workers are named twin", local.instance, remote.instance):
        server.call("DrainWorker", worker="twin")
    assert server.call("ResizeWorker", worker=remote.instance, size=7).size == 7
    with refused("NOT_FOUND", "nobody"):
        server.call("DrainWorker", worker="nobody")
    with refused("INVALID_ARGUMENT", "size"):
        server.call("ResizeWorker", worker=remote.instance, size=-1)


def test_a_workers_mistakes_are_named(sandbox):
    for flags, phrase in [([], "--master"), (["--master", "nowhere"], "HOST:PORT"),
                          (["--master", "unix:a", "--label", "gpu"], "KEY=VALUE"),
                          (["--master", "unix:a", "--store", "memory"], "--store")]:
        assert phrase in sandbox.run(DROVERD, "worker", *flags, status=2).stderr.decode()


def test_a_program_with_handlers_is_a_worker_that_runs_no_commands(sandbox):
    server = master(sandbox)
    RemoteWorker(sandbox, "own", [server], program=[BUILD / "bin/checksum"])
    (sandbox.folder / "data").write_bytes(b"\x01\xff")
    assert server.run(task("checksum", sandbox.folder / "data")).result.payload == b"256"
    assert server.run(task("checksum")).result.failure.reason == Failure.HANDLER_ERROR
    assert server.job(server.submit(command("true"))).waiting_for == Job.WORKER

    pipe = fifo(sandbox)
    hung = server.until(server.submit(task("checksum", pipe, stall_after=0.3)), STUCK)
    assert b"in task checksum" in server.cli("why", hung.id).stdout
    pipe.write_bytes(b"\x07")
    assert server.finished(hung.id).result.payload == b"7"


def test_a_program_embeds_a_master_and_its_pool(sandbox):
    assert sandbox.run(BUILD / "bin/embedded", "data", "drover", "stuck").stdout == b"revord\nkcuts\n"
