"""An attached client gets every byte, and the store pays only for what it keeps."""

import contextlib
import hashlib
import shlex
import signal

import pytest

from api import CANCELLED, COMPLETED, FAILED, STARTED, STUCK, Failure
from footprint import bytes_written, peak_resident_bytes, sanitized
from harness import MIB, PATIENCE, command, eventually, shell, task
from postgres import Postgres
from replicas import Cluster
from routes import every_route, numbers, rest_of, shell_by
from scenery import small_disk

# Some 37 MiB, which is more than the store keeps and a worker holds.
COUNT = 5_000_000
NUMBERS = numbers(COUNT)


def digest(data):
    return hashlib.md5(data).hexdigest()


def await_hold(server, id):
    eventually(lambda: server.jobs() and "reader of its output" in server.call("ExplainJob", id=id).summary)


@every_route
def test_run_holds_a_job_for_its_reader_and_that_is_no_hang(sandbox, route):
    bash = shell_by(sandbox, route)
    server = bash.server
    run = bash.piped("run", "--stall-after", "1s", "--stuck-after", "4s", "--", "seq", COUNT)
    await_hold(server, 1)
    # Its slot goes to others after 5 seconds, which is past both limits.
    eventually(lambda: any(worker.limbo for worker in server.call("ListWorkers").workers))
    assert not any(slot.stuck for worker in server.call("ListWorkers").workers for slot in worker.limbo)
    out, err = rest_of(run)
    assert (digest(out), err) == (digest(NUMBERS), b"")
    assert STUCK not in server.history(1)


@every_route
def test_map_delivers_long_outputs_whole_and_in_order(sandbox, route):
    bash = shell_by(sandbox, route)
    got = bash.out(f"drover map -k -- seq ::: {COUNT} 3 {COUNT} 1700000 | md5sum")
    assert got.split()[0] == digest(NUMBERS + numbers(3) + NUMBERS + numbers(1_700_000))


def test_map_needs_no_room_for_temporary_files(sandbox, bash):
    got = bash.out(f"TMPDIR=/nowhere drover map -k -- seq ::: {COUNT} {COUNT} 2 {COUNT} | md5sum")
    assert got.split()[0] == digest(NUMBERS * 2 + numbers(2) + NUMBERS)


def test_map_and_the_worker_go_on_when_their_temporary_folder_is_full(sandbox):
    sandbox.env["TMPDIR"] = str(small_disk(sandbox, 4))
    got = shell_by(sandbox).out(f"drover map -- seq ::: {COUNT} {COUNT} {COUNT} | md5sum")
    assert got.split()[0] == digest(NUMBERS * 3)


def test_map_prints_only_the_last_attempt_of_a_long_output(bash):
    script = f"test $DROVER_ATTEMPT = 2 && seq {COUNT} || {{ yes | head -c 30000000; exit 1; }}"
    got = bash.out(f"drover map --max-attempts 2 --retry-backoff 1ms -- sh -c {shlex.quote(script)} ::: x | md5sum")
    assert got.split()[0] == digest(NUMBERS)


def test_a_gibibyte_of_both_streams_takes_little_memory(bash):
    run = bash.piped("run", "--", "sh", "-c", "yes | head -c 30000000 >&2; head -c 1G /dev/zero")
    assert len(run.stderr.read(30_000_000)) == 30_000_000
    for _ in range(1000):
        assert len(run.stdout.read(MIB)) == MIB
    peaks = [peak_resident_bytes(process.pid) for process in (run, bash.server.process)]
    assert sanitized(run.pid) or max(peaks) < 150 * MIB
    assert len(rest_of(run)[0]) == 24 * MIB


def test_runs_in_a_pipeline_share_one_slot(sandbox):
    bash = shell_by(sandbox, slots=1)
    first = "until drover show 1 | grep -q STARTED; do sleep .05; done 2>/dev/null </dev/null"
    assert bash.out(f"drover run -- seq {COUNT} | {{ {first}; drover run -- wc -l; }}").strip() == str(COUNT)


def test_a_job_whose_client_is_killed_goes_on(bash):
    run = bash.piped("run", "--", "seq", COUNT)
    await_hold(bash.server, 1)
    run.kill()
    assert bash.server.finished(1).state == COMPLETED


def test_a_held_job_can_be_cancelled_and_its_reader_misses_nothing(bash):
    run = bash.piped("run", "--", "seq", COUNT)
    await_hold(bash.server, 1)
    bash.server.call("Cancel", job_ids=[1])
    job = bash.server.finished(1)
    out, _ = run.communicate(timeout=PATIENCE)
    assert job.state == CANCELLED and len(out) == job.result.stdout_bytes and NUMBERS.startswith(out)


def test_a_remote_jobs_output_is_whole_across_a_crash_of_the_server(sandbox):
    bash = shell_by(sandbox, "socket to a remote worker")
    run = bash.piped("run", "--", "seq", 3 * COUNT)
    begun = run.stdout.read(20 * MIB)
    await_hold(bash.server, 1)
    bash.server.kill()
    bash.server.start()
    assert digest(begun + run.stdout.read()) == digest(numbers(3 * COUNT))
    assert run.wait(PATIENCE) == 0 and len(bash.server.job(1).attempts) == 1


TIGHT = '[retention]\nkeep_for = "1s"\nmax_size = "1MiB"\nkeep_at_least = "0s"\n'


def await_retention(server):
    """Returns once all that has finished by now would have been removed."""
    marker = server.submit(task("noop", delay=3600))
    server.call("Cancel", job_ids=[marker])
    eventually(lambda: marker not in [job.id for job in server.jobs()])


def test_output_goes_on_where_a_restart_interrupted_it(bash):
    run = bash.piped("run", "--", "seq", COUNT)
    await_hold(bash.server, 1)
    bash.server.stop()
    bash.server.start()
    out, err = rest_of(run)
    assert digest(out) == digest(NUMBERS) and b"will run again" in err


@pytest.mark.parametrize("again", ["2nd try", "2"])
def test_output_that_differs_after_a_restart_is_not_called_whole(bash, again):
    run = bash.piped("run", "--", "sh", "-c", f"test $DROVER_ATTEMPT = 1 && echo first && sleep 600; echo {again}")
    assert run.stdout.readline() == b"first\n"
    bash.server.stop()
    bash.server.start()
    out, err = run.communicate(timeout=PATIENCE)
    assert (run.returncode, out.decode()) == (1, again + "\n") and b"is not that of one run" in err


def test_two_items_may_not_write_one_file(sandbox, bash):
    said = bash.run("drover map --stdout {/}.out -- echo ::: x/a y/a", status=2).stderr
    assert b"would overwrite a.out, which is the output of argument 1" in said
    assert (sandbox.folder / "a.out").read_text() == "x/a\n"


@pytest.mark.parametrize("restart", [False, True])
def test_retention_spares_what_a_frozen_map_has_yet_to_print(sandbox, gate, restart):
    bash = shell_by(sandbox, config=TIGHT)
    server = bash.server
    # Far more events than a stream has on its way, so that the watch falls behind retention.
    count = 3000
    script = f"flock -s {gate.path} true; printf %01000d $1"
    mapping = bash.piped("map", "-k", "--", "sh", "-c", script, "sh", ":::", *range(count))
    eventually(lambda: len(server.jobs()) == count)
    await_retention(server)
    await_retention(server)
    mapping.send_signal(signal.SIGSTOP)
    gate.open()
    eventually(lambda: not server.call("ListQueues").queues)
    if restart:
        server.kill_and_restart()
    await_retention(server)
    mapping.send_signal(signal.SIGCONT)
    assert rest_of(mapping)[0] == b"".join(b"%01000d" % item for item in range(count))
    eventually(lambda: not server.jobs())


def test_retention_spares_the_jobs_of_a_wait_across_a_restart(sandbox):
    server = sandbox.server(TIGHT.replace('"1s"', '"2s"').replace('"0s"', '"2s"'))
    early, late = server.schedule([task("noop", delay=3600), task("noop", delay=3600)])
    wait = server.cli_in_background("--json", "wait", early, late)
    await_retention(server)
    server.call("Cancel", job_ids=[early])
    await_retention(server)
    server.kill_and_restart()
    await_retention(server)
    server.call("Cancel", job_ids=[late])
    assert wait.wait(PATIENCE) == 1 and wait.out.read_text().count("CANCELLED") == 2
    eventually(lambda: not server.jobs())


def test_retention_spares_the_jobs_that_a_call_waits_for(sandbox):
    server = sandbox.server(TIGHT)
    early, late = server.schedule([task("noop", delay=3600), task("noop", delay=3600)])
    waiting = server.begin("WaitForAll", job_ids=[early, late])
    await_retention(server)
    server.call("Cancel", job_ids=[early])
    await_retention(server)
    assert server.job(early).state == CANCELLED
    waiting.cancel()
    eventually(lambda: [job.id for job in server.jobs()] == [late])


def test_files_get_whole_streams_and_logs_says_where(sandbox, bash):
    bash.run(f"umask 077; drover map --stdout {{/.}}.out --stderr '{{#}}.err' --shell -- "
             f"'seq {COUNT}; echo {{}} >&2' ::: in/a.tif '$(b).tif'")
    for name, number, item in ("a", 1, "in/a.tif"), ("$(b)", 2, "$(b).tif"):
        assert digest((sandbox.folder / f"{name}.out").read_bytes()) == digest(NUMBERS)
        assert (sandbox.folder / f"{number}.err").read_text() == item + "\n"
    assert (sandbox.folder / "a.out").stat().st_mode & 0o777 == 0o600
    logs = bash.run("drover logs 1")
    assert logs.stdout == b"" and b"a.out" in logs.stderr

    bash.run("drover run --stdout both --stderr ./both -- sh -c 'echo a; echo b >&2; echo c'")
    assert (sandbox.folder / "both").read_text() == "a\nb\nc\n"
    assert b"no/such" in bash.run("drover run --stdout no/such -- true", status=127).stderr
    assert b"placeholder" in bash.run("drover map --stdout same -- echo ::: a b", status=2).stderr


def test_writing_to_a_file_is_progress(bash):
    bash.run("drover run --stall-after 1s --stdout out -- sh -c 'for i in $(seq 15); do echo $i; sleep .2; done'")
    assert STUCK not in bash.server.history(1)


def test_what_is_kept_is_set_by_the_job_its_queue_or_the_server(sandbox):
    bash = shell_by(sandbox, config='[defaults]\nkeep_output = "4KiB"\n[queues.small]\nkeep_output = "1KiB"\n')
    written = numbers(100_000)
    for flags, kept in ("", 4096), ("--queue small", 1024), ("--queue small --keep-output 10", 10), ("--keep-output 0", 0):
        id = int(bash.out(f"drover submit {flags} -- seq 100000"))
        bash.server.wait([id])
        logs = bash.run(f"drover logs {id}", status=None)
        assert logs.stdout == written[:kept // 2] + written[len(written) - kept // 2:]
        assert f"{len(written) - kept} bytes of stdout".encode() in logs.stderr

    id = int(bash.out(f"drover submit --keep-output 1GiB -- seq {COUNT}"))
    bash.server.wait([id])
    logs = bash.run(f"drover logs {id}")
    assert (digest(logs.stdout), logs.stderr) == (digest(NUMBERS), b"")
    assert bash.run("drover run --keep-output 0 -- seq 100000").stdout == written
    assert bash.run("drover map --keep-output 0 -- seq ::: 100000").stdout == written


@pytest.fixture(params=["sqlite", "postgresql"])
def metered(request, sandbox):
    """A server, and a function that says how many bytes its store has been written with."""
    if request.param == "sqlite":
        server = sandbox.server()
        yield server, lambda: bytes_written(server.process.pid)
        return
    with contextlib.ExitStack() as stack:
        database = Postgres(stack)
        server = Cluster(sandbox, database).replica("only", slots=1)
        yield server, lambda: int(database.query("SELECT pg_current_wal_lsn() - '0/0'"))
        server.stop()


def test_the_store_pays_for_what_it_keeps_of_a_flood_and_of_a_trickle(metered):
    server, written = metered
    before = written()
    assert server.run(shell("yes | head -c 1G")).result.stdout_bytes == 1024 * MIB
    assert written() - before < 80 * MIB

    commits = server.metrics()["drover_commit_seconds_count"]
    id = server.submit(command("perl", "-e", "$| = 1; for (1..1000) { print qq($_\\n); select undef, undef, undef, 0.003 }"))
    pieces = [piece.data for piece in server.call("ReadOutput", job_id=id, follow=True) if piece.data]
    commits = server.metrics()["drover_commit_seconds_count"] - commits
    # The follower gets the lines as they come, and not as they are stored.
    assert commits < 25 < len(pieces)
    assert b"".join(pieces) == server.output(id) == numbers(1000)


def test_a_stuck_jobs_last_words_outlive_a_crash(server, gate):
    id = server.submit(shell(f"seq {COUNT}; echo last; exec flock -s $1 true", gate.path, stall_after=0.5))
    server.until(id, STUCK)
    eventually(lambda: server.metrics()["drover_store_bytes"] > 16 * MIB)
    server.run(task("noop"))
    server.kill_and_restart()
    assert server.finished(id).failure.reason == Failure.WORKER_LOST
    assert server.output(id).endswith(b"5000000\nlast\n")
    assert b"may be missing" in server.cli("logs", id, status=None).stderr


def test_a_running_jobs_log_has_its_beginning_and_its_very_end(server, gate):
    id = server.submit(shell(f"seq {COUNT}; touch done; exec flock -s $1 true", gate.path, cwd=server.sandbox.folder))
    eventually((server.sandbox.folder / "done").exists)
    eventually(lambda: digest(server.output(id)) == digest(NUMBERS[:8 * MIB] + NUMBERS[-8 * MIB:]))
    assert server.job(id).state == STARTED


def test_the_streams_keep_the_order_in_which_they_arrived(sandbox, bash):
    # Each line is written when the one before has been seen.
    seen = 'until drover logs $DROVER_JOB_ID 2>&1 | grep -q $1; do sleep .01; done'
    script = f'say() {{ echo $1 >&$2; {seen}; }}; say one 1; say two 2; say three 1; say four 1; say five 2; exit 3'
    lines = ["one", "two", "three", "four", "five"]
    bash.run(f"drover submit -- sh -c {shlex.quote(script)} | drover wait -", status=1)
    assert bash.server.job(1).state == FAILED
    assert bash.out("drover logs 1 2>&1").split() == lines


@every_route
def test_run_keeps_the_exact_order_when_both_streams_go_to_one_place(sandbox, route):
    bash = shell_by(sandbox, route)
    script = shlex.quote("for i in $(seq 2000); do echo $i >&$((i % 2 + 1)); done")
    assert bash.run(f"drover run -- bash -c {script} 2>&1").stdout == numbers(2000)
    assert bash.run(f"drover map -- bash -c {script} ::: x 2>&1").stdout.startswith(numbers(2000))
    apart = bash.run(f"drover run -- bash -c {script}")
    assert apart.stdout.split() == numbers(2000).split()[1::2] and apart.stderr.split() == numbers(2000).split()[::2]
