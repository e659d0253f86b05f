"""Old jobs, events and output are removed."""

import shutil
import signal

import pytest

from api import COMPLETED, FAILED
from harness import MIB, command, eventually, refused, shell, task
from releases import RELEASES

BRIEFLY = '[retention]\nkeep_for = "1s"\n'


def kept(server):
    return [job.id for job in server.jobs()]


def run_and_forget(server, jobs):
    """Waits until the jobs have finished, even if they are removed at once."""
    ids = server.schedule(jobs)
    eventually(lambda: not server.call("ListQueues").queues)
    return ids


@pytest.mark.parametrize("store", ["sqlite", "memory"])
def test_old_jobs_go_with_their_output_and_events_and_unfinished_ones_stay(sandbox, store):
    server = sandbox.server(BRIEFLY, store=store)
    cursor = server.cursor()
    old, waiting = server.schedule([command("echo", "hi"), task("noop", delay=3600)])
    eventually(lambda: kept(server) == [waiting])
    for call in (lambda: server.job(old), lambda: server.output(old), lambda: server.wait([old])):
        with refused("NOT_FOUND", "has been removed"):
            call()
    with refused("OUT_OF_RANGE", "expired"):
        next(server.events(cursor=cursor))
    assert server.metrics()["drover_jobs_removed_total"] == 1

    watch = server.events(job_ids=[waiting])
    assert next(watch).job_id == waiting
    server.call("Cancel", job_ids=[waiting])
    assert len(list(watch)) == 1


def test_ids_and_expiry_hold_through_a_crash_of_an_emptied_store(sandbox):
    server = sandbox.server(BRIEFLY)
    cursor = server.cursor()
    ids = server.schedule([task("noop")] * 1000)
    eventually(lambda: not kept(server))
    server.kill_and_restart()
    assert server.submit(task("noop")) == ids[-1] + 1
    with refused("OUT_OF_RANGE", "expired"):
        next(server.events(cursor=cursor))


def test_a_dependency_stays_for_its_dependant(sandbox, gate):
    server = sandbox.server(BRIEFLY)
    flag = sandbox.folder / "flag"
    quick, unrelated, slow, join = server.schedule([
        task("noop"), task("noop", depends_on_index=[0]), gate.job("test", "-e", str(flag)),
        task("noop", depends_on_index=[0, 2])])
    eventually(lambda: unrelated not in kept(server))
    assert server.job(quick).state == COMPLETED

    server.configure('[retention]\nkeep_for = "1h"\n')
    server.kill_and_restart()
    gate.open()
    assert server.wait([join]) == [FAILED]
    flag.touch()
    server.call("Reschedule", job_ids=[slow])
    assert server.wait([join]) == [COMPLETED]


def test_the_cap_removes_the_oldest_and_their_space_is_reused(sandbox):
    cap = 8 * MIB
    server = sandbox.server(f'[retention]\nmax_size = {cap}\nkeep_at_least = "0s"\n')
    for _ in range(6):
        ids = run_and_forget(server, [shell(f"head -c {MIB} /dev/zero")] * 10)
        eventually(lambda: len(kept(server)) < 8)
    eventually(lambda: 0 < server.metrics()["drover_store_bytes"] <= cap)
    assert kept(server) and set(kept(server)) <= set(ids)
    assert len(server.output(kept(server)[-1])) == MIB
    server.stop()
    assert (server.data / "drover.db").stat().st_size < 3 * cap


@pytest.mark.parametrize("release", [None, *RELEASES], ids=str)
def test_freed_space_goes_back_to_the_file_system(sandbox, release):
    if release:
        shutil.copytree(release.folder / "data", sandbox.folder / "data")
    server = sandbox.server()
    server.wait(server.schedule([shell(f"head -c {MIB} /dev/zero", queue="new")] * 20))

    def taken():
        return sum(path.stat().st_blocks * 512 for path in server.data.glob("drover.db*"))

    assert taken() > 20 * MIB
    server.configure(BRIEFLY)
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: taken() < 2 * MIB)
    assert len(server.cli("backup", "-").stdout) < MIB / 2
