"""Running commands outlive a crash or a restart of their server or worker, and the next process takes them over."""

import hashlib
import signal
import subprocess

import pytest

from api import ACCEPTED, CANCELLED, COMPLETED, FAILED, STARTED, STUCK, Failure, Worker
from fleet import Ledger, RemoteWorker, listed, master
from harness import MIB, PATIENCE, alive, descendants, elapsed, eventually, shell, task
from scenery import Gate


class Place:
    """Where the jobs run, and how that process is replaced."""

    def __init__(self, sandbox, where, how):
        self.sandbox, self.how = sandbox, how
        self.server = sandbox.server() if where == "server" else master(sandbox)
        self.worker = None if where == "server" else RemoteWorker(sandbox, "w", [self.server], slots=4)

    def replace(self, meanwhile=lambda: None):
        """`meanwhile` is called while there is no process after a crash, or else at the end."""
        if self.how == "restart":
            self.server.cli("restart", *(["w"] if self.worker else []))
            self.server.reconnect()
            meanwhile()
        elif self.worker:
            self.worker.crash()
            meanwhile()
            eventually(lambda: not listed(self.server, "w"))
            self.worker = RemoteWorker(self.sandbox, "w", [self.server], slots=4)
        else:
            self.server.crash()
            meanwhile()
            self.server.start()


@pytest.fixture(params=["server crash", "server restart", "worker crash", "worker restart"])
def place(request, sandbox):
    return Place(sandbox, *request.param.split())


def numbers(count):
    return "".join(f"{number}\n" for number in range(1, count + 1)).encode()


def test_jobs_in_every_state_go_on(place, sandbox, gate):
    server, early = place.server, Gate(sandbox, "early")
    stuck = server.submit(shell('echo $$; "$@"; echo late', *gate.argv(), stall_after=0.3))
    server.until(stuck, STUCK)
    running, ending, cancelled = server.schedule([
        shell('echo $$; "$@"; seq 100000; echo done >&2', *gate.argv(), at_most_once=True),
        shell('echo $$; "$@"; echo last words; exit 3', *early.argv()),
        shell("echo $$; exec sleep 1000")])
    pids = {id: server.printed_pids(id)[0] for id in (stuck, running, ending, cancelled)}

    def end_one():
        early.open()
        eventually(lambda: not alive(pids[ending]))

    place.replace(meanwhile=end_one)
    assert server.finished(ending).result.exit_code == 3
    assert server.output(ending) == b"%d\nlast words\n" % pids[ending]
    place.replace()

    assert [slot.job_id for worker in server.call("ListWorkers").workers for slot in worker.limbo] == [stuck]
    assert b"lock" in server.cli("why", stuck).stdout
    server.call("Cancel", job_ids=[cancelled])
    assert server.history(cancelled) == [ACCEPTED, STARTED, CANCELLED] and not alive(pids[cancelled])
    assert server.job(stuck).state == STUCK

    gate.open()
    assert server.history(running) == [ACCEPTED, STARTED, COMPLETED]
    assert server.output(running) == b"%d\n" % pids[running] + numbers(100_000)
    assert server.output(running, "STDERR") == b"done\n"
    assert server.finished(stuck).state == COMPLETED and server.history(stuck).count(STUCK) == 1
    assert server.output(stuck) == b"%d\nlate\n" % pids[stuck]
    assert [len(server.job(id).attempts) for id in pids] == [1] * 4


def test_an_attached_client_loses_no_byte_either_way(place, sandbox):
    """The input is streamed through the server, and comes back as the output."""
    client = place.server.cli_in_background("run", "--stdin", "--", "cat", stdin=subprocess.PIPE)
    part = numbers(1_500_000)
    for _ in range(2):
        client.stdin.write(part)
        client.stdin.flush()
        place.replace()
    client.stdin.write(part)
    client.stdin.close()
    assert client.wait(PATIENCE) == 0, client.err.read_text()
    assert client.out.read_bytes() == 3 * part
    assert [len(job.attempts) for job in place.server.jobs()] == [1]


@pytest.mark.parametrize("where", ["server", "worker"])
def test_a_job_that_writes_much_is_not_held_up_while_its_master_is_away(sandbox, gate, where):
    server = Place(sandbox, where, "crash").server
    flood = 'echo $$ >"$1"; shift; "$@"; seq 5000000'  # That is 37 MiB.
    client = server.cli_in_background("run", "--", "sh", "-c", flood, "sh", "attached", *gate.argv())
    stored = server.submit(shell(flood, "stored", *gate.argv(), cwd=sandbox.folder, keep_output_bytes=64 * MIB))
    pids = [int(eventually(lambda path=sandbox.folder / name: path.exists() and path.read_text()))
            for name in ("attached", "stored")]
    server.crash()
    gate.open()
    eventually(lambda: not any(map(alive, pids)))
    server.start()

    expected = hashlib.sha256(sandbox.run("seq", 5_000_000).stdout).digest()
    assert client.wait(PATIENCE) == 0, client.err.read_text()
    assert hashlib.sha256(client.out.read_bytes()).digest() == expected
    assert len(server.finished(stored).attempts) == 1
    assert hashlib.sha256(server.output(stored)).digest() == expected


def test_workers_of_one_name_each_take_over_their_own_commands(sandbox, gate):
    server, other = master(sandbox), master(sandbox, "other")

    def start(side, *masters):
        worker = RemoteWorker(sandbox, "w", masters, config=f'[labels]\nside = "{side}"\n')
        eventually(lambda: side in [each.labels.get("side") for each in server.call("ListWorkers").workers
                                    if each.health != Worker.DISCONNECTED])
        return worker

    workers = [start(side, server) for side in "ab"]
    ids = server.schedule([shell('echo $$; "$@"', *gate.argv(), worker_labels={"side": side}) for side in "ab"])
    for id in ids:
        server.printed_pids(id)
    for worker in workers:
        worker.crash()
    eventually(lambda: not listed(server, "w"))
    start("b", server, other)
    assert [slot.job_id for slot in listed(server, "w").slots if slot.job_id] == ids[1:]
    start("a", server)
    gate.open()
    assert [len(server.finished(id).attempts) for id in ids] == [1, 1]


def test_a_job_that_went_over_its_memory_meanwhile_fails(sandbox, gate):
    server = sandbox.server()
    id = server.submit(shell('echo $$; "$@"; head -c 200M /dev/zero | tail >/dev/null', *gate.argv(),
                             memory_bytes=50 * MIB))
    (pid,) = server.printed_pids(id)
    server.crash()
    gate.open()
    eventually(lambda: not alive(pid))
    server.start()
    job = server.finished(id)
    assert job.result.peak_memory_bytes > 150 * MIB and job.failure.reason == Failure.OUT_OF_MEMORY


def test_a_timeout_counts_from_the_start_and_a_handler_runs_again(sandbox):
    server = sandbox.server()
    timed, handler = server.schedule([shell("echo $$; exec sleep 1000", timeout=3), task("sleep", "1h")])
    server.printed_pids(timed)
    server.until(handler, STARTED)
    server.crash()
    server.start()
    job = server.finished(timed)
    assert (job.failure.reason, len(job.attempts)) == (Failure.TIMED_OUT, 1)
    assert elapsed(job.result.run_time) >= 3
    eventually(lambda: len(server.job(handler).attempts) == 2)


@pytest.mark.parametrize("settings", [{"lease": "1s"}, {"store": "memory"}], ids=["lease", "memory"])
def test_nothing_is_left_if_nobody_returns(sandbox, settings):
    server = sandbox.server(**settings)
    id = server.submit(shell("setsid sleep 1000 & echo $DROVER_TMPDIR; wait", at_most_once=True))
    eventually(lambda: server.job(id).attempts and server.output(id))
    scratch = sandbox.folder / server.output(id).decode().strip()
    everything = descendants(server.process.pid)
    assert scratch != sandbox.folder and scratch.is_dir()
    server.crash()
    eventually(lambda: not any(map(alive, everything)))
    assert not scratch.exists()
    if "lease" in settings:
        server.start()
        job = server.finished(id)
        assert (job.state, job.failure.reason) == (FAILED, Failure.WORKER_LOST)


def test_sigterm_stops_a_job_that_was_taken_over(sandbox):
    server = sandbox.server()
    id = server.submit(shell("echo $$; exec sleep 1000"))
    (pid,) = server.printed_pids(id)
    everything = descendants(server.process.pid)
    server.crash()
    server.start()
    assert alive(pid)
    server.process.send_signal(signal.SIGTERM)
    server.await_exit()
    eventually(lambda: not any(map(alive, everything)))


def test_no_command_runs_twice_however_often_the_server_crashes(sandbox):
    server, ledger = sandbox.server(), Ledger(sandbox)
    ids = server.schedule([ledger.job(name, "seq", 1000) for name in range(400)])
    for started in range(30, 400, 60):
        eventually(lambda started=started: len(ledger.names("start")) >= started)
        server.crash()
        server.start()
    assert server.wait(ids) == [COMPLETED] * 400
    assert ledger.count("start") == ledger.count("end") == {str(name): 1 for name in range(400)}
    assert all(server.output(id).partition(b"\n")[2] == numbers(1000) for id in ids)
