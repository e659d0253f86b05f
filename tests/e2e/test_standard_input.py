"""`drover run` gives its job the input that a shell would, or says why not."""

import os
import subprocess

import pytest

from api import COMPLETED, FAILED, STARTED, Failure
from fleet import RemoteWorker
from harness import DROVERD, MIB, PATIENCE, eventually
from routes import Shell, every_route, numbers, rest_of, shell_by

RETRIED = "--max-attempts 3 --retry-backoff 1ms"
NOT_SENT = b"standard input is not sent"


def open_pipe(sandbox):
    reader, writer = os.pipe()
    return (sandbox.on_exit.enter_context(open(reader, "rb", buffering=0)),
            sandbox.on_exit.enter_context(open(writer, "wb", buffering=0)))


def test_piped_and_redirected_input_arrives_at_any_size(bash):
    assert bash.out("echo hi | drover run -- cat") == "hi\n"
    assert bash.out("head -c 300M /dev/zero | drover run -- wc -c") == f"{300 * MIB}\n"
    assert bash.out("seq 3 >file; drover run -- cat <file; drover run -- cat <<<here") == "1\n2\n3\nhere\n"
    assert bash.out("drover run -- head -c 4 </proc/self/status") == "Name"
    assert bash.out("seq 3000000 | drover run -- gzip | drover run -- gunzip | tail -1") == "3000000\n"


def test_input_is_streamed_and_need_never_end(sandbox, bash):
    for flags in [], ["--stdin"]:
        run = bash.piped("run", *flags, "--", "sh", "-c", "read a; echo $a; read b; echo $b", stdin=subprocess.PIPE)
        for line in b"one\n", b"two\n":
            run.stdin.write(line)
            run.stdin.flush()
            assert run.stdout.readline() == line
        assert run.wait(PATIENCE) == 0


@pytest.mark.parametrize("feed", ["{} <list", "cat list | {}"])
def test_a_job_takes_only_what_it_reads(bash, feed):
    bash.run("seq 4 >list")
    assert bash.out(feed.format("while read f; do drover run -- echo $f; done")) == "1\n2\n3\n4\n"
    loop = "while read f; do drover run -- sh -c 'read g; echo $1+$g' sh $f; done"
    assert bash.out(feed.format(loop)) == "1+2\n3+4\n"


def test_a_command_template_gets_the_input_and_a_handler_says_that_it_does_not(sandbox):
    bash = shell_by(sandbox, config='[tasks.count]\ncommand = ["wc", "-c"]\n')
    assert bash.out("echo hi | drover run --task count") == "3\n"
    assert bash.out("head -c 3M /dev/zero | drover run --stdin --task count") == f"{3 * MIB}\n"
    assert NOT_SENT in bash.run("echo hi | drover run --task echo").stderr
    assert bash.out("(sleep .3; echo hi) | drover run --stdin --task echo") == "hi\n"
    assert b"under 1 MiB" in bash.run("drover run --stdin --task echo < <(head -c 3M /dev/zero)", status=1).stderr


@every_route
def test_the_flag_streams_any_amount(sandbox, route):
    bash = shell_by(sandbox, route)
    assert bash.run("seq 4000000 | drover run --stdin -- cat").stdout == numbers(4_000_000)


def test_over_tcp_run_says_that_its_input_is_not_sent_and_takes_none(sandbox):
    bash = shell_by(sandbox, "tcp")
    result = bash.run("seq 3 >list; { drover run -- wc -c; cat; } <list")
    assert result.stdout == b"0\n1\n2\n3\n" and NOT_SENT in result.stderr and b"--stdin" in result.stderr
    assert bash.run("drover run -- true </dev/null; true | drover run -- true").stderr == b""


def test_a_worker_that_cannot_reach_the_client_gets_the_input_only_with_the_flag(sandbox):
    if (trial := sandbox.run("unshare", "--net", "true", status=None)).returncode != 0:
        pytest.skip(f"cannot make a network namespace: {trial.stderr.decode()}")
    server = sandbox.server(slots=0)
    RemoteWorker(sandbox, "far", [server], program=("unshare", "--net", DROVERD), metrics_listen="0.0.0.0:0")
    bash = Shell(sandbox, server)
    result = bash.run("seq 3 >list; { drover run -- wc -c; cat; } <list")
    assert result.stdout == b"0\n1\n2\n3\n" and NOT_SENT in result.stderr
    assert bash.out("head -c 3M /dev/zero | drover run --stdin -- wc -c") == f"{3 * MIB}\n"


@pytest.mark.parametrize("flag", ["", "--stdin"])
def test_a_file_is_replayed_for_a_retry_and_a_long_pipe_is_not(bash, flag):
    run = f"drover run {flag} {RETRIED} -- sh -c 'wc -l; exit 7'"
    assert bash.out(f"seq 500000 >file; {{ read first; {run}; }} <file", status=7) == "499999\n" * 3
    result = bash.run(f"seq 500000 | {run}", status=7)
    assert result.stdout == b"500000\n" and b"cannot be replayed" in result.stderr
    job = bash.server.job(2)
    assert len(job.attempts) == 1 and "cannot be replayed" in job.failure.message
    for id in 1, 2:
        assert b"cannot be replayed" in bash.run(f"drover reschedule {id}", status=None).stderr
        assert bash.server.job(id).state == FAILED


def test_a_short_input_that_was_sent_is_replayed(bash):
    run = f"drover run --stdin {RETRIED} -- sh -c 'cat; exit 7'"
    assert bash.out(f"echo hi | {run}", status=7) == "hi\n" * 3
    assert bash.out(f"(sleep .5; echo late) | {run}", status=7) == "late\n" * 3


def test_a_job_that_read_nothing_is_retried_and_rescheduled(sandbox, bash):
    reader, writer = open_pipe(sandbox)
    writer.write(b"unread\n")
    run = bash.piped("run", *RETRIED.split(), "--", "sh", "-c", "test $DROVER_ATTEMPT -gt 3", stdin=reader)
    assert run.wait(PATIENCE) == 1 and len(bash.server.job(1).attempts) == 3
    bash.run("drover reschedule 1")
    assert bash.server.finished(1).state == COMPLETED and reader.read(100) == b"unread\n"


@pytest.mark.parametrize("reads", [False, True])
def test_a_restart_reruns_a_job_only_if_it_has_not_read_from_its_pipe(sandbox, bash, gate, reads):
    reader, writer = open_pipe(sandbox)
    writer.write(b"line\n")
    run = bash.piped("run", "--", "sh", "-c", f"{'read a;' * reads} echo began; flock -s {gate.path} true", stdin=reader)
    assert run.stdout.readline() == b"began\n"
    bash.server.kill_and_restart()
    gate.open()
    out, err = run.communicate(timeout=PATIENCE)
    if reads:
        assert (run.returncode, out) == (1, b"") and b"cannot be replayed" in err
        assert bash.server.job(1).failure.reason == Failure.INPUT_LOST
    else:
        assert (run.returncode, out, len(bash.server.job(1).attempts)) == (0, b"", 2)


def test_a_job_never_takes_a_dead_clients_input_for_an_empty_or_a_whole_one(sandbox, bash):
    server = bash.server
    reader, writer = open_pipe(sandbox)
    server.cli("pause", "held")
    runs = []
    for argv in (["--queue", "held", "--", "sh", "-c", "cat; true"], ["--queue", "held", "--", "true"],
                 ["--stdin", "--", "sh", "-c", "cat; touch took-it-as-whole"]):
        runs.append(bash.piped("run", *argv, stdin=reader))
        eventually(lambda: len(server.jobs()) == len(runs))
    server.until(3, STARTED)
    writer.write(b"a part\n")
    assert runs[2].stdout.readline() == b"a part\n"
    for run in runs:
        run.kill()
    server.cli("resume", "held")
    assert server.wait([1, 2, 3]) == [FAILED, COMPLETED, FAILED]
    assert [server.job(id).failure.reason for id in (1, 3)] == [Failure.INPUT_LOST] * 2
    assert not (sandbox.folder / "took-it-as-whole").exists()


def test_streamed_input_goes_on_across_a_crash_of_the_server(sandbox):
    bash = shell_by(sandbox, "socket to a remote worker")
    data = numbers(1_000_000)
    run = bash.piped("run", "--stdin", "--", "cmp", "-", "expected", stdin=subprocess.PIPE)
    (sandbox.folder / "expected").write_bytes(data)
    run.stdin.write(data[:5 * MIB])
    run.stdin.flush()
    bash.server.kill()
    bash.server.start()
    run.stdin.write(data[5 * MIB:])
    assert rest_of(run)[0] == b""
