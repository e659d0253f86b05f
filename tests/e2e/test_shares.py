"""What a worker has, what a job learns of its share, and how several masters divide a worker."""

import pytest

from api import COMPLETED, STARTED
from fleet import Ledger, RemoteWorker, listed, master
from harness import FIXTURE_JOB, MIB, eventually, shell, task
from scenery import Gate

PRINT_SHARE = 'echo "$DROVER_CPUS ${OMP_NUM_THREADS-unset} ${CUDA_VISIBLE_DEVICES-unset}"'


def test_a_worker_finds_its_memory_and_gpus(sandbox):
    sandbox.env["LD_LIBRARY_PATH"] = str(FIXTURE_JOB.parent)
    server = sandbox.server()
    assert server.worker().capacity.gpus == 1 and server.worker().capacity.memory_bytes > 100 * MIB
    assert server.output(server.run(shell(PRINT_SHARE, gpus=1)).id) == b"1 unset GPU-stand-in\n"


def test_a_share_overrides_the_callers_shell_but_not_a_chosen_value(sandbox):
    own_task = "[tasks.own]\ncommand = ['printenv', 'OMP_NUM_THREADS']\ncpus = 2\nenv = { OMP_NUM_THREADS = '7' }"
    server = sandbox.server(own_task, gpus=0)

    def share(*flags):
        exported = {"OMP_NUM_THREADS": "64", "CUDA_VISIBLE_DEVICES": "5"}
        return server.cli("run", *flags, "--", "sh", "-c", PRINT_SHARE, env=exported).stdout

    assert share() == b"1 64 5\n"
    assert share("--cpus", "1") == b"1 1 5\n"
    assert share("--cpus", "0.1") == b"0.1 1 5\n"
    assert share("--memory", "1G") == b"1 64 5\n"
    assert share("--cpus", "4", "--env", "OMP_NUM_THREADS=2") == b"4 2 5\n"
    assert server.output(server.run(task("own")).id) == b"7\n"


def test_masters_never_get_the_same_gpu_and_a_reload_adds_one(sandbox, gate):
    first, second = master(sandbox, "first"), master(sandbox, "second")
    worker = RemoteWorker(sandbox, "w", [first, second], slots=4, gpus=1)
    held = first.submit(gate.job("sh", "-c", PRINT_SHARE, gpus=1))
    first.until(held, STARTED)
    waiting = second.submit(shell(PRINT_SHARE, gpus=1))
    assert second.run(task("noop")).state == COMPLETED and not second.job(waiting).attempts
    worker.reload(gpus=2)
    assert second.wait([waiting]) == [COMPLETED] and second.output(waiting) == b"1 unset 1\n"
    gate.open()
    assert first.wait([held]) == [COMPLETED] and first.output(held) == b"1 unset 0\n"


@pytest.mark.parametrize(("small", "large"), [
    ({}, {"cpus": 4}), ({"cpus": 0.25}, {"cpus": 4}), ({"gpus": 1}, {"gpus": 4})], ids=["slots", "fractions", "gpus"])
def test_a_large_job_does_not_starve_behind_another_masters_small_ones(sandbox, small, large):
    busy, patient = master(sandbox, "busy"), master(sandbox, "patient")
    RemoteWorker(sandbox, "w", [busy, patient], slots=4, gpus=4)
    busy.schedule([task("sleep", f"{60 + 7 * n}ms", repeat_after=0.001, **small) for n in range(20)])
    eventually(lambda: busy.metrics()["drover_run_seconds_count"] > 4)
    gate = Gate(sandbox)
    id = patient.submit(gate.job(**large))
    patient.until(id, STARTED)
    assert [slot.size.gpus for slot in listed(patient, "w").slots if slot.job_id] == [large.get("gpus", 0)]
    before = busy.metrics()["drover_run_seconds_count"]
    gate.open()
    assert patient.wait([id]) == [COMPLETED]
    eventually(lambda: busy.metrics()["drover_run_seconds_count"] > before + 8)


def test_large_jobs_of_two_masters_run_one_at_a_time(sandbox):
    servers = master(sandbox, "first"), master(sandbox, "second")
    RemoteWorker(sandbox, "w", servers, slots=4)
    ledger = Ledger(sandbox)
    ids = [server.schedule([ledger.job(f"{index}.{n}", "sleep", "0.06", cpus=3) for n in range(4)])
           for index, server in enumerate(servers)]
    assert [server.wait(some) for server, some in zip(servers, ids, strict=True)] == [[COMPLETED] * 4] * 2
    assert ledger.most_at_once() == 1
