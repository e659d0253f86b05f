"""A command's processes, settings and signals are what they would be in the caller's shell."""

import os
import pty
import signal
import subprocess

import pytest

from api import ACCEPTED, CANCELLED, COMPLETED, FAILED, STARTED, STUCK, Failure, Job
from harness import PATIENCE, alive, command, descendants, eventually, process_table, shell
from routes import numbers, shell_by
from scenery import Terminal


def test_leftovers_that_work_may_finish(sandbox, bash):
    bash.run("seq 300000 | drover run -- bash -c 'tee >(sleep .2; gzip >a.gz) >/dev/null'")
    assert bash.run("gunzip <a.gz").stdout == numbers(300_000)
    assert bash.out("drover run -- bash -c 'exec > >(tee log); echo last'") == "last\n"
    # For longer than the grace, and neither stuck nor named.
    result = bash.run("drover run --stall-after 500ms --shell -- 'for i in $(seq 10); do sleep .5; echo $i >>slow; done &'")
    assert (sandbox.folder / "slow").read_bytes() == numbers(10) and result.stderr == b""


def test_idle_leftovers_are_killed_and_named(bash):
    result = bash.run("drover run --stall-after 500ms --on-stuck kill --shell -- 'sleep 600 & echo $!'")
    pid = int(result.stdout)
    assert not alive(pid) and f"sleep (pid {pid})".encode() in result.stderr
    assert f"sleep (pid {pid})" in bash.out("drover show 1")
    assert b"sleep (pid" in bash.run("drover map --timeout 1s --shell -- 'sleep {} &' ::: 600").stderr
    assert bash.server.wait([1, 2]) == [COMPLETED] * 2


def test_a_leftover_that_still_works_at_the_limit_fails_the_job(sandbox):
    bash = shell_by(sandbox, leftover_limit="1s")
    result = bash.run("drover run --shell -- 'yes >/dev/null &'", status=1)
    assert b"still working" in result.stderr and b"yes (pid" in result.stderr
    assert bash.server.job(1).failure.reason == Failure.LEFTOVER_KILLED


def test_a_job_gets_the_callers_umask_niceness_and_limits(bash):
    look = "sh -c 'umask; nice; ulimit -Sn; ulimit -Hn; ulimit -c'"
    setting = "umask 027; ulimit -Sn 200; ulimit -Hn 300; ulimit -c 0; nice -n 7"
    expected = bash.out(f"{setting} {look}")
    assert expected.startswith("0027")
    assert bash.out(f"{setting} drover run -- {look}") == expected
    assert bash.out(f"{setting} drover map -- {look} ::: x") == expected
    assert bash.out(f"{setting} drover submit -- {look} | xargs drover logs -f") == expected
    assert bash.out(f"drover run -- {look}") == bash.out(look)


def test_a_limit_beyond_the_workers_own_gives_the_nearest(sandbox):
    powerless = ["setpriv", "--bounding-set", "-sys_resource,-sys_nice"] if os.geteuid() == 0 else []
    bash = shell_by(sandbox, wrapper=["prlimit", "--nofile=400:500", "--nice=0", "nice", "-n", "3", *powerless])
    got = bash.out("ulimit -Sn 800; drover run -- sh -c 'ulimit -Sn; ulimit -Hn; nice'").split()
    assert got == ["500", "500", str(os.nice(0) + 3)]


def test_what_cannot_reach_the_job_is_reported_at_submission(bash):
    for line in ("run -- diff <(echo a) <(echo b)", "submit -- sort --output=/dev/fd/7 7>sorted",
                 "map -- cat ::: <(echo a)", "run --stdout >(gzip) -- true"):
        assert b"/dev/fd/" in bash.run(f"drover {line}", status=2).stderr
    assert not bash.server.jobs()
    assert bash.out("drover run --shell -- 'cat /dev/fd/7 7<<<own'") == "own\n"
    assert b"--stdin" in bash.run("echo hi >file; drover submit -- cat /dev/stdin <file").stderr
    assert b"ionice" in bash.run("ionice -c3 drover run -- true; true").stderr


def test_shell_means_bash(sandbox, bash):
    bash.run("echo text >a; drover map --shell -- 'gzip -k {} &>/dev/null' ::: a")
    assert (sandbox.folder / "a.gz").exists()
    assert bash.out("drover run --shell -- 'echo {1..3}; cat <(echo x)'") == "1 2 3\nx\n"
    assert bash.out("drover run --env PATH=/nowhere --shell -- 'echo ${BASH_VERSION:+bash}'") == "bash\n"


def test_shell_means_sh_where_there_is_no_bash(sandbox):
    hide = 'mount --bind /dev/null "$(realpath /bin/bash)" && exec "$@"'
    if (trial := sandbox.run("unshare", "--mount", "sh", "-c", hide, "sh", "true", status=None)).returncode != 0:
        pytest.skip(f"cannot hide bash in a mount namespace: {trial.stderr.decode()}")
    server = sandbox.server(wrapper=["unshare", "--mount", "sh", "-c", hide, "sh"])
    assert server.cli("run", "--env", "PATH=/bin", "--shell", "--", "echo ${BASH_VERSION:-sh}").stdout == b"sh\n"


@pytest.mark.parametrize("start, phrase", [
    (b"#!/bin/sh\r\necho hi\r\n", "CRLF"), (b"#! /opt/gone/python -u\n", "interpreter /opt/gone/python,")])
def test_a_script_that_cannot_start_is_not_called_missing(sandbox, bash, start, phrase):
    (sandbox.folder / "mine").write_bytes(start)
    (sandbox.folder / "mine").chmod(0o755)
    for line in "drover run -- ./mine", "PATH=$PATH:$PWD drover run -- mine":
        said = bash.run(line, status=127).stderr.decode()
        assert phrase in said and "No such file" not in said


def test_a_script_without_a_first_line_runs_in_sh(bash):
    assert bash.out("echo 'echo $1' >script; chmod +x script; drover run -- ./script hi") == "hi\n"


@pytest.mark.parametrize("key, number", [(b"\x03", signal.SIGINT), (b"\x1c", signal.SIGQUIT)])
@pytest.mark.parametrize("line", ["run -- sleep 600", "map -- sleep ::: 600"])
def test_the_terminals_keys_cancel_the_job_and_end_the_client_by_their_signal(sandbox, bash, line, key, number):
    ours, theirs = pty.openpty()
    sandbox.on_exit.callback(os.close, ours)
    client = subprocess.Popen(["setsid", "--ctty", "env", "--default-signal", "drover", *line.split()],
                              stdin=theirs, cwd=sandbox.folder, env=sandbox.env | bash.env)
    os.close(theirs)
    sandbox.on_exit.callback(client.kill)
    eventually(lambda: bash.server.jobs(states=[STARTED]))
    os.write(ours, key)
    assert client.wait(PATIENCE) == -number
    assert bash.server.wait([1]) == [CANCELLED]


def test_ctrl_c_reaches_the_job_which_cleans_up_before_run_ends(sandbox, bash):
    script = "trap 'sleep .2; echo interrupted; touch cleaned; exit 1' INT; sleep 600 & echo $!; wait"
    run = bash.piped("run", "--", "sh", "-c", script)
    background = int(run.stdout.readline())
    run.send_signal(signal.SIGINT)
    assert run.wait(PATIENCE) == -signal.SIGINT
    assert (sandbox.folder / "cleaned").exists() and not alive(background)
    assert run.stdout.read() == b"interrupted\n" and bash.server.job(1).state == CANCELLED


def test_a_reader_that_leaves_ends_the_client_without_a_word(bash):
    result = bash.run("drover run -- yes | head -1", status=128 + signal.SIGPIPE)
    assert (result.stdout, result.stderr) == (b"y\n", b"")
    assert bash.server.wait([1]) == [CANCELLED]


def interactive(sandbox, bash):
    terminal = Terminal(sandbox, "env " + " ".join(f"{k}={v}" for k, v in bash.env.items()) + " PS1='ready> ' bash --norc", 120, 30)
    terminal.showing("ready>")
    return terminal


def enter(terminal, line):
    terminal.press(line)
    terminal.press("Enter")


def test_ctrl_c_ends_a_loop(sandbox, bash):
    terminal = interactive(sandbox, bash)
    enter(terminal, "bash -c 'for i in 1 2; do drover run -- sleep 600; done'; echo over $?")
    eventually(lambda: bash.server.jobs(states=[STARTED]))
    terminal.press("C-c")
    terminal.showing("cancelled job 1")
    enter(terminal, "echo done $((1 + 1))")
    terminal.showing("done 2")
    assert len(bash.server.jobs()) == 1


def test_ctrl_z_suspends_the_jobs_and_fg_continues_them(sandbox, gate):
    bash = shell_by(sandbox, slots=1)
    server = bash.server
    terminal = interactive(sandbox, bash)
    enter(terminal, f"drover map --stuck-after 4s -- sh -c 'echo $$; flock -s {gate.path} true' ::: a b")
    eventually(server.jobs)
    (pid,) = server.printed_pids(1)
    terminal.press("C-z")
    terminal.showing("Stopped")
    eventually(lambda: process_table()[pid][0] == "T" and set(descendants(pid).values()) <= {"T"})
    eventually(lambda: "suspended" in server.call("ExplainJob", id=1).summary)

    # Others get the slot, and its own jobs do not.
    assert server.run(command("true")).state == COMPLETED
    assert (server.job(2).state, server.job(2).waiting_for) == (ACCEPTED, Job.SUSPENDED_CLIENT)
    gate.open()
    enter(terminal, "fg")
    assert server.wait([1, 2]) == [COMPLETED] * 2
    assert STUCK not in server.history(1)


def test_the_jobs_of_a_suspended_client_go_on_when_it_is_killed(sandbox, bash, gate):
    terminal = interactive(sandbox, bash)
    enter(terminal, f"drover run -- flock -s {gate.path} true")
    eventually(lambda: bash.server.jobs(states=[STARTED]))
    terminal.press("C-z")
    terminal.showing("Stopped")
    gate.open()
    enter(terminal, "kill -9 %1")
    assert bash.server.wait([1]) == [COMPLETED]


@pytest.mark.parametrize("trap", ["", "trap 'exit 1' TERM;"])
def test_a_job_that_dies_of_the_servers_sigterm_was_interrupted(sandbox, trap):
    server = sandbox.server(drain_grace="60s")
    id = server.submit(shell(f"test -e began && exit; {trap} touch began; echo $$; sleep 600 & wait", cwd=sandbox.folder))
    (pid,) = server.printed_pids(id)
    eventually(lambda: descendants(pid))
    for process in [server.process.pid, *descendants(server.process.pid)]:
        os.kill(process, signal.SIGTERM)
    server.await_exit()
    server.start()
    assert server.finished(id).state == COMPLETED


def test_a_job_that_dies_of_a_sigterm_of_its_own_has_failed(server):
    assert server.run(shell("kill -TERM $$")).failure.reason == Failure.SIGNAL


def test_a_timeout_is_retried_even_after_the_job_was_stuck(bash):
    server = bash.server
    bash.run("drover run --stall-after 200ms --timeout 1s --max-attempts 3 --retry-backoff 1ms -- sleep 600", status=124)
    assert [attempt.result.failure.reason for attempt in server.job(1).attempts] == [Failure.TIMED_OUT] * 3
    assert STUCK in server.history(1)


def test_a_job_that_is_only_stuck_is_not_retried_and_show_says_so(bash):
    server = bash.server
    id = server.submit(command("sleep", 600, stall_after=0.2, max_attempts=3))
    server.until(id, STUCK)
    assert "never retried" in bash.out(f"drover show {id}")
    id = server.submit(command("sleep", 600, stall_after=0.2, max_attempts=3, on_stuck="KILL"))
    job = server.finished(id)
    assert (job.state, len(job.attempts)) == (FAILED, 1) and "never retried" in bash.out(f"drover show {id}")
