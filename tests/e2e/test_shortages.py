"""A server that runs out of disk, descriptors, threads or processes."""

import contextlib
import os
import random
import resource
import signal
import socket
from pathlib import Path

import grpc
import pytest

from api import CANCELLED, COMPLETED, FAILED, STARTED, STUCK, Failure
from fleet import RemoteWorker
from harness import DROVER, DROVERD, MIB, command, descendants, eventually, refused, shell, task
from scenery import small_disk


def has_logged(server, phrase):
    return phrase in server.process.err.read_text()


def fill_disk(sandbox, disk):
    """Again and again, if need be: it appends."""
    sandbox.run("dd", "if=/dev/zero", f"of={disk}/ballast", "bs=4k", "count=32k", "oflag=append", "conv=notrunc", status=1)


def await_full(server, full=True):
    eventually(lambda: ("disk is full" in server.call("GetServerStatus").refusal) == full)


def fill_until_refused(server, disk):
    """The server gives up the room of its log when the disk first fills."""
    def is_full():
        fill_disk(server.sandbox, disk)
        return server.call("GetServerStatus").refusal and not (server.data / "drover.db-wal").stat().st_size >> 19
    eventually(is_full)


def has_never_failed(server):
    return server.http("/readyz")[0] == 200 and not has_logged(server, "the store failed")


def test_the_default_cap_is_half_of_a_small_disk(sandbox):
    disk = small_disk(sandbox, 32)
    server = sandbox.server('[retention]\nkeep_at_least = "0s"\n', data_dir=str(disk / "data"), slots=1)
    assert server.call("GetServerStatus").max_store_bytes == 16 * MIB
    for _ in range(12):
        server.wait(server.schedule([shell(f"head -c {MIB} /dev/zero")] * 3)[-1:])
        eventually(lambda: len(server.jobs()) < 16)
    assert len(server.jobs()) > 8 and has_never_failed(server)


def test_on_a_disk_that_another_keeps_full_a_server_reads_cancels_backs_up_restarts_and_removes(sandbox):
    disk = small_disk(sandbox, 32)
    server = sandbox.server(data_dir=str(disk / "data"))
    done = server.run(shell(f"head -c {8 * MIB} /dev/zero")).id
    running = server.submit(command("sleep", "3600"))
    server.until(running, STARTED)
    waiting = server.schedule([task("noop", delay=3600)] * 2000, request_id="early")
    fill_until_refused(server, disk)
    with refused("RESOURCE_EXHAUSTED", "disk is full", "free some space"):
        server.submit(task("noop"))
    assert server.schedule([task("noop", delay=3600)] * 2000, request_id="early") == waiting
    assert len(server.output(done)) == 8 * MIB
    for id in running, *waiting[:40]:
        server.call("Cancel", job_ids=[id])
        fill_disk(sandbox, disk)
    assert server.wait([running]) == [CANCELLED]
    server.cli("backup", "copy.db")
    assert has_never_failed(server)

    for end in server.kill, server.stop, server.kill:
        end()
        fill_disk(sandbox, disk)
        server.start()
    assert server.call("Cancel", filter={"queue": "default"}).count == 1960
    await_full(server)

    server.configure('[retention]\nmax_size = "2MiB"\nkeep_at_least = "0s"\n')
    server.process.send_signal(signal.SIGHUP)
    await_full(server, False)
    assert server.run(task("noop")).state == COMPLETED and has_never_failed(server)


@pytest.mark.parametrize("worker", ["local", "remote"])
def test_results_that_fill_the_disk_wait_at_their_worker_and_none_is_lost(sandbox, worker):
    disk = small_disk(sandbox, 32)
    sandbox.run("fallocate", "-l", "16M", disk / "ballast")
    server = sandbox.server("[retention]\nmax_size = 0\n", data_dir=str(disk / "data"), lease="5s",
                            slots=2 if worker == "local" else 0)
    if worker == "remote":
        RemoteWorker(sandbox, "w", [server], slots=2)
    *ids, spare = server.schedule([shell("seq 150000")] * 20 + [task("noop", delay=3600)])
    await_full(server)
    if worker == "remote":  # Each connection renews the lease, and these outlast one.
        eventually(lambda: sum(path.read_text().count("connected") for path in sandbox.folder.glob("err.*")) > 6)
    assert server.call("Cancel", job_ids=[spare]).count == 1
    assert len(server.jobs(states=[COMPLETED])) < len(ids)
    server.cli("backup", "copy.db")

    (disk / "ballast").unlink()
    assert set(server.wait(ids)) == {COMPLETED}
    expected = b"".join(b"%d\n" % n for n in range(1, 150_001))
    assert all(server.output(id) == expected and len(server.job(id).attempts) == 1 for id in ids)
    assert has_never_failed(server)


def test_a_stop_on_a_full_disk_keeps_the_results_that_fit_and_runs_nothing_twice_that_must_not(sandbox, gate):
    disk = small_disk(sandbox, 32)
    server = sandbox.server(data_dir=str(disk / "data"), drain_grace="1m")
    script = f"flock -s {gate.path} true; echo $DROVER_JOB_ID >>ran; head -c $1 /dev/zero"
    big, small = server.schedule([shell(script, size, cwd=sandbox.folder, at_most_once=True) for size in (6 * MIB, 0)])
    server.until(big, STARTED), server.until(small, STARTED)
    fill_until_refused(server, disk)
    assert server.metrics()["drover_store_full"] == 1
    gate.open()
    eventually(lambda: (sandbox.folder / "ran").exists() and len((sandbox.folder / "ran").read_text().split()) == 2)
    server.stop()
    assert any("counts as interrupted" in log.read_text() for log in sandbox.folder.glob("err.*"))
    (disk / "ballast").unlink()
    server.start()
    assert server.wait([big, small]) == [FAILED, COMPLETED]
    assert sorted((sandbox.folder / "ran").read_text().split()) == ["1", "2"]


def test_a_store_that_has_filled_its_disk_gets_out_by_retention(sandbox):
    disk = small_disk(sandbox, 16)
    server = sandbox.server("[retention]\nmax_size = 0\n", data_dir=str(disk / "data"), slots=2)
    server.schedule([shell("echo $1 >>ran; head -c 500000 /dev/zero", n, cwd=sandbox.folder) for n in range(50)])
    await_full(server)
    server.configure('[retention]\nkeep_for = "1s"\n')
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: not server.jobs())
    assert sorted(map(int, (sandbox.folder / "ran").read_text().split())) == list(range(50))
    await_full(server, False)
    assert has_never_failed(server)


def test_a_long_cancel_on_a_full_disk_leaves_room_to_remove_what_it_has_cancelled(sandbox):
    disk = small_disk(sandbox, 64)
    server = sandbox.server(data_dir=str(disk / "data"))
    for _ in range(10):
        server.schedule([task("noop", payload=b"x" * 200, delay=3600)] * 10_000)
    fill_until_refused(server, disk)
    with refused("RESOURCE_EXHAUSTED", "no more jobs can be cancelled"):
        server.call("Cancel", filter={"queue": "default"})
    server.configure('[retention]\nkeep_for = "1s"\n')
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: not server.begin("Cancel", filter={"queue": "default"}).exception())
    await_full(server, False)
    assert has_never_failed(server)


def test_a_crash_on_a_full_disk_loses_nothing(sandbox):
    disk = small_disk(sandbox, 8)
    server = sandbox.server(data_dir=str(disk / "data"))
    ids = []
    with pytest.raises(grpc.RpcError, match="disk is full"):
        while True:
            ids.append(server.submit(task("noop", payload=random.randbytes(200_000), delay=3600)))
    server.kill()
    fill_disk(sandbox, disk)
    server.start()
    assert [job.id for job in server.jobs()] == ids
    sandbox.run("mount", "-o", "remount,size=64m", disk)
    await_full(server, False)
    assert server.run(command("true")).id == ids[-1] + 1


def test_a_first_start_on_a_full_disk_says_so_and_spoils_nothing(sandbox):
    disk = small_disk(sandbox, 4)
    fill_disk(sandbox, disk)
    assert b"No space left" in sandbox.run(DROVERD, "--data-dir", disk / "data", status=1).stderr
    os.truncate(disk / "ballast", 4 * MIB - 16384)  # Room for the key, and for some of the store.
    assert b"disk is full" in sandbox.run(DROVERD, "--data-dir", disk / "data", status=1).stderr
    (disk / "ballast").unlink()
    assert sandbox.server(data_dir=str(disk / "data")).run(command("true")).id == 1


@contextlib.contextmanager
def no_descriptors(server):
    usual = resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE)
    # Not 0, as poll() takes no more entries than the limit.
    resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (4, usual[1]))
    yield
    resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, usual)


def needs_no_sanitizer():
    if b"__asan_init" in DROVERD.read_bytes():
        pytest.skip("the sanitizers need descriptors and threads of their own")


def test_with_no_descriptor_left_commands_and_callers_wait_and_the_rest_goes_on(sandbox, gate):
    needs_no_sanitizer()
    server = sandbox.server(listen="127.0.0.1:0")
    running = server.submit(gate.job("sh", "-c", "echo fine"))
    eventually(lambda: len(descendants(server.process.pid)) >= 3)
    host, port = server.logged_address("listening").split(":")
    watch = sandbox.spawn(DROVER, "--server", f"{host}:{port}", "--token-file", server.data / "token", "watch", running)
    eventually(watch.out.read_text)
    with no_descriptors(server):
        eventually(lambda: has_logged(server, "keeping the old tokens"))
        waiting = server.schedule([command("true")] * 2)
        caller = server.cli_in_background("list")
        socket.create_connection((host, port)).close()
        eventually(lambda: has_logged(server, "cannot take more connections"))
        tasks = server.schedule([task("echo", "a")] * 100)
        reads = [server.begin("ListJobs") for _ in range(50)]
        assert set(server.wait(tasks)) == {COMPLETED} and all(read.result().jobs for read in reads)
        gate.open()
        assert server.finished(running).state == COMPLETED and server.output(running) == b"fine\n"
    assert server.wait(waiting) == [COMPLETED] * 2
    assert caller.wait() == watch.wait() == 0
    sandbox.run(DROVER, "--server", f"{host}:{port}", "--token-file", server.data / "token", "list")
    assert server.http("/readyz")[0] == 200 and not has_logged(server, "the store failed")


def test_a_crowd_of_connections_leaves_descriptors_for_jobs_and_for_the_operator(sandbox):
    server = sandbox.server(listen="127.0.0.1:0", wrapper=["prlimit", "--nofile=256"])
    host, port = server.logged_address("listening").split(":")
    with contextlib.ExitStack() as crowd:
        for _ in range(300):
            crowd.enter_context(socket.create_connection((host, port)))
        eventually(lambda: has_logged(server, "kept for jobs"))
        assert set(server.wait(server.schedule([command("true")] * 20))) == {COMPLETED}
        assert server.cli("run", "--", "echo", "in").stdout == b"in\n"
    eventually(lambda: sandbox.run(DROVER, "--server", f"{host}:{port}", "--token-file", server.data / "token",
                                   "list", status=None).returncode == 0)


class Quota:
    """A pids cgroup, which counts threads too, and binds root as RLIMIT_NPROC does not."""

    def __init__(self, sandbox):
        needs_no_sanitizer()
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, own = line.split(":", 2)
            self._path = Path("/sys/fs/cgroup", controllers, own[1:], sandbox.folder.name)
            with contextlib.suppress(OSError):
                if controllers in ("pids", ""):
                    self._path.mkdir()
                    sandbox.on_exit.callback(self._remove, self._path)
                    if (self._path / "pids.max").exists():
                        break
        else:
            pytest.skip("cannot make a pids cgroup")
        self.wrapper = ["sh", "-c", 'echo $$ >"$0" && exec "$@"', self._path / "cgroup.procs"]

    @staticmethod
    def _remove(path):
        eventually(lambda: not (path / "cgroup.procs").read_text())
        path.rmdir()

    def limit(self, count):
        (self._path / "pids.max").write_text(str(count))

    def used(self):
        return int((self._path / "pids.current").read_text())

    def refusals(self):
        return int((self._path / "pids.events").read_text().split()[1])

    def await_refusals(self, count=1):
        before = self.refusals()
        eventually(lambda: self.refusals() >= before + count)


@pytest.fixture
def quota(sandbox):
    return Quota(sandbox)


def test_with_no_process_left_a_backlog_waits_and_the_rest_goes_on(sandbox, quota):
    server = sandbox.server(wrapper=quota.wrapper)
    server.run(command("true"))  # So that one helper is there, and the others are not.
    quota.limit(1)
    backlog = server.schedule([command("true")] * 3)
    quota.await_refusals(10)
    assert server.run(task("echo", "a")).state == COMPLETED
    backlog += server.schedule([command("true")] * 50)
    server.cli("cancel", backlog[0])
    server.wait(backlog[:1])
    server.cli("backup", "copy.db")
    assert server.http("/readyz")[0] == 200
    quota.limit("max")
    assert set(server.wait(backlog[1:])) == {COMPLETED}


def test_a_lasting_want_of_processes_fails_only_the_job_at_hand(sandbox, quota):
    server = sandbox.server(wrapper=quota.wrapper, slots=1)
    quota.limit(1)
    first, *rest = server.schedule([command("true")] * 20)
    job = server.finished(first)
    quota.limit("max")
    assert (job.state, job.failure.reason) == (FAILED, Failure.SPAWN_ERROR)
    assert "Resource temporarily unavailable" in job.failure.message
    assert set(server.wait(rest)) == {COMPLETED}


def test_room_for_one_command_serves_every_slot_in_turn(sandbox, quota):
    server = sandbox.server(wrapper=quota.wrapper)
    quota.limit(quota.used() + 3)
    assert set(server.wait(server.schedule([command("sleep", "0.01")] * 20))) == {COMPLETED}
    assert quota.refusals()


def test_with_no_thread_left_a_hang_is_reported_and_its_slot_is_replaced_later(sandbox, quota, gate):
    server = sandbox.server(wrapper=quota.wrapper, slots=1)
    hung = server.submit(gate.job(stuck_after=1.5))
    eventually(lambda: len(descendants(server.process.pid)) == 3)
    quota.limit(1)
    assert server.until(hung, STUCK).diagnosis.summary
    next_job = server.submit(task("noop"))
    quota.await_refusals()
    assert (worker := server.worker()).health == worker.DEGRADED
    quota.limit("max")
    assert server.wait([next_job]) == [COMPLETED]
    gate.open()
    assert server.wait([hung]) == [COMPLETED]


def test_a_zygote_that_dies_with_no_process_left_is_replaced_later(sandbox, quota):
    server = sandbox.server(wrapper=quota.wrapper)
    family = descendants(server.process.pid)
    quota.limit(1)
    for zygote_or_helper in family:
        os.kill(zygote_or_helper, signal.SIGKILL)
    id = server.submit(command("true"))
    quota.await_refusals(3)
    quota.limit("max")
    assert server.wait([id]) == [COMPLETED]


def test_with_no_thread_left_a_server_reloads_and_stops_cleanly(sandbox, quota, gate):
    (sandbox.folder / "in").mkdir()
    feed = f'[tasks.t]\ncommand = ["true", "{{1}}"]\n[folders.f]\npath = "{sandbox.folder}/in"\ntask = "t"\n'
    server = sandbox.server(feed, wrapper=quota.wrapper)
    id = server.submit(gate.job())
    eventually(lambda: len(descendants(server.process.pid)) == 4)
    quota.limit(1)
    server.configure(slots=8)
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: has_logged(server, "configuration reloaded"))
    server.stop()
    quota.limit("max")
    gate.open()
    server.start()
    assert server.wait([id]) == [COMPLETED]


def test_a_worker_with_no_thread_left_finds_its_master_again(sandbox, quota, gate):
    server = sandbox.server(slots=0)
    RemoteWorker(sandbox, "w", [server], program=(*quota.wrapper, DROVERD))
    id = server.submit(gate.job())
    server.until(id, STARTED)
    quota.limit(1)
    server.kill_and_restart()
    quota.await_refusals(2)
    quota.limit("max")
    gate.open()
    job = server.finished(id)
    assert (job.state, len(job.attempts)) == (COMPLETED, 1)


@pytest.mark.parametrize("count", [1, 2, 4, 8, 12, 16])
def test_a_server_with_too_few_threads_to_start_says_so(sandbox, quota, count):
    quota.limit(count)
    refusal = sandbox.run(*quota.wrapper, DROVERD, "--data-dir", "data", "--slots", 1, status=1)
    assert b"cannot start" in refusal.stderr
