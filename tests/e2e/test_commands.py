"""How commands start, what is recorded of them, and how they end."""

import signal

import pytest

from api import CANCELLED, COMPLETED, FAILED, Failure, messages
from harness import FIXTURE_JOB, MIB, alive, command, descendants, elapsed, eventually, shell

# Prints three ids: a child's, a grandchild's, and that of a daemon that ignores SIGTERM.
FAMILY = '''"$1" --print-pid pause & "$1" --grandchild --print-pid pause &
            env -i "$1" --daemon --ignore-term --print-pid pause & wait'''


def test_exit_status_and_signal_are_recorded(server):
    exited, killed = server.run(shell("exit 42")), server.run(shell("kill -USR1 $$"))
    assert (exited.state, exited.failure.reason, exited.result.exit_code) == (FAILED, Failure.EXIT_CODE, 42)
    assert (killed.state, killed.failure.reason, killed.result.signal) == (FAILED, Failure.SIGNAL, signal.SIGUSR1)


def test_cpu_time_and_peak_memory_cover_the_tree(server):
    burn = "import time\nwhile time.process_time() < 0.2: pass"
    script = '"$1" --grandchild allocate 64; /usr/bin/python3 -c "$2"; true'
    result = server.run(shell(script, FIXTURE_JOB, burn)).result
    assert 64 * MIB <= result.peak_memory_bytes < 128 * MIB
    assert 0.2 <= elapsed(result.cpu_time) and 0.2 <= elapsed(result.run_time)


def test_what_cannot_start_is_a_failed_job_that_names_the_cause(sandbox, server):
    (sandbox.folder / "plain").touch()
    for job, phrase in [(command("no-such-program"), "no-such-program"),
                        (command(sandbox.folder / "plain"), "Permission denied"),
                        (command("true", cwd=sandbox.folder / "nowhere"), "nowhere")]:
        job = server.run(job)
        assert (job.state, job.failure.reason) == (FAILED, Failure.SPAWN_ERROR)
        assert phrase in job.failure.message


def test_arguments_never_meet_a_shell(server):
    words = ["$HOME", "*", "a b", "; echo no", "", "'"]
    assert server.output(server.run(command("printf", "%s\n", *words)).id).decode().splitlines() == words


def test_a_command_has_its_own_variables_and_none_of_the_servers(sandbox):
    sandbox.env |= {"SECRET": "s", "DROVER_TOKEN": "t", "SHARED": "yes"}
    server = sandbox.server(pass_env=["SHARED"])
    id = server.run(command("env", env={"OWN": "1"})).id
    env = dict(line.split("=", 1) for line in server.output(id).decode().splitlines())
    assert {"DROVER_JOB_ID": str(id), "DROVER_ATTEMPT": "1", "OWN": "1", "SHARED": "yes"}.items() <= env.items()
    assert int(env["DROVER_SLOT"]) in range(4)
    assert not {"SECRET", "DROVER_TOKEN"} & env.keys()


def test_a_command_inherits_no_descriptor_signal_setting_or_session(server):
    def output(job):
        return server.output(server.run(job).id).split()

    assert output(shell("ls /proc/$$/fd; true")) == [b"0", b"1", b"2"]
    masks = output(command("grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"))[1::2]
    assert [int(mask, 16) for mask in masks] == [0, 0]
    pid, session = output(command("cut", "-d", " ", "-f1,6", "/proc/self/stat"))
    assert pid == session


def test_both_pipes_are_drained_whatever_the_order(server):
    stdin = bytes(range(256)) * 2048
    job = server.run(shell("seq 400000 >&2; cat; seq 400000 >&2 & seq 400000; wait", stdin=stdin))
    numbers = b"".join(b"%d\n" % n for n in range(1, 400_001))
    assert server.output(job.id) == stdin + numbers
    assert server.output(job.id, "STDERR") == 2 * numbers
    assert (job.result.stdout_bytes, job.result.stderr_bytes) == (len(stdin + numbers), 2 * len(numbers))
    assert server.output(job.id, stdout_offset=len(stdin) + 2) == numbers[2:]


def test_of_long_output_the_head_and_tail_are_kept_and_the_cut_is_marked(sandbox, server):
    whole = sandbox.run("seq", 4_000_000).stdout
    job = server.run(command("seq", 4_000_000))
    assert job.result.stdout_bytes == len(whole) > 24 * MIB
    position, kept, cuts = 0, 0, []
    for piece in server.call("ReadOutput", job_id=job.id):
        if piece.skipped_bytes:
            cuts.append((position, piece.offset))
        assert piece.offset == position + piece.skipped_bytes
        position = piece.offset + len(piece.data)
        assert piece.data == whole[piece.offset:position]
        kept += len(piece.data)
    assert cuts == [(8 * MIB, len(whole) - 8 * MIB)]
    assert (position, kept) == (len(whole), 16 * MIB)

    logs = server.cli("logs", job.id)
    assert len(logs.stdout) == 16 * MIB and b"cut" in logs.stderr


def test_output_can_be_followed_while_it_is_written_and_through_a_retry(server, gate):
    id = server.submit(shell('echo "run $DROVER_ATTEMPT"; "$@"; [ "$DROVER_ATTEMPT" = 2 ]', *gate.argv(),
                             max_attempts=2, retry_backoff=0.01))
    pieces = (piece for piece in server.call("ReadOutput", job_id=id, follow=True) if piece.data)
    first = next(pieces)
    assert (first.attempt, first.stream, first.data) == (1, messages.ReadOutputResponse.STDOUT, b"run 1\n")
    gate.open()
    assert [(piece.attempt, piece.data) for piece in pieces] == [(2, b"run 2\n")]


def test_cancel_reaches_grandchildren_and_daemons(server):
    id = server.submit(shell(FAMILY, FIXTURE_JOB))
    pids = server.printed_pids(id, 3)
    server.call("Cancel", job_ids=[id])
    assert server.wait([id]) == [CANCELLED]
    assert not any(map(alive, pids))


def test_timeout_reaches_grandchildren_and_daemons(server):
    for timeout in 0.5, 5, 50:  # A busy machine may need longer to start them all.
        job = server.run(shell(FAMILY, FIXTURE_JOB, timeout=timeout))
        if len(pids := server.output(job.id).split()) == 3:
            break
    assert (job.state, job.failure.reason, len(pids)) == (FAILED, Failure.TIMED_OUT, 3)
    assert not any(alive(int(pid)) for pid in pids)


def test_a_stopped_job_gets_sigterm_and_time_to_use_it(sandbox):
    server = sandbox.server(kill_grace="1h")
    id = server.submit(shell('trap "echo tidied; exit" TERM; "$1" --print-pid pause & wait', FIXTURE_JOB))
    server.printed_pids(id)
    server.call("Cancel", job_ids=[id])
    assert server.wait([id]) == [CANCELLED]
    assert server.output(id).endswith(b"tidied\n")


def test_a_job_ends_when_its_process_does_and_leaves_nothing(server):
    job = server.run(shell("setsid sleep 1000 & echo $!"))
    assert job.state == COMPLETED
    assert not alive(int(server.output(job.id)))


def test_no_zombies_are_left(server):
    assert set(server.wait(server.schedule([shell("(true &); true & exec true")] * 100))) == {COMPLETED}
    eventually(lambda: "Z" not in descendants(server.process.pid).values())


@pytest.mark.parametrize("end", ["kill", "stop"])
def test_no_process_outlives_the_server(server, end):
    pids = server.printed_pids(server.submit(shell(FAMILY, FIXTURE_JOB)), 3)
    family = descendants(server.process.pid)
    assert set(pids) < family.keys()
    getattr(server, end)()
    eventually(lambda: not any(map(alive, family)))
