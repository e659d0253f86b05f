"""`drover restart` and SIGUSR2: a new program takes the place of a running droverd, or is refused."""

import os
import shutil
import signal
import socket
from pathlib import Path

import pytest

from api import COMPLETED, STARTED
from fleet import RemoteWorker, listed, master
from harness import DROVER, DROVERD, PATIENCE, descendants, eventually, shell, task


class Installed:
    """A symbolic link to droverd, which a test replaces as an upgrade would."""

    def __init__(self, sandbox):
        self.path = sandbox.folder / "droverd"
        self.path.symlink_to(DROVERD)
        # Starts the link in place of the program that the harness names.
        self.wrapper = ("sh", "-c", 'shift; exec "$0" "$@"', self.path)

    def replace(self, text):
        draft = self.path.with_name("draft")
        draft.write_text(text)
        draft.chmod(0o755)
        draft.replace(self.path)

    def link_to_a_copy(self):
        copy = Path(shutil.copy(DROVERD, self.path.with_name("droverd-2")))
        draft = self.path.with_name("draft")
        draft.symlink_to(copy)
        draft.replace(self.path)
        return copy

    def replace_by_a_check_that(self, script):
        """The script runs during the check, which then passes."""
        self.replace(f'#!/bin/sh\ncase "$*" in *--check) {script} ;; esac\nexec {DROVERD} "$@"\n')


@pytest.fixture
def installed(sandbox):
    return Installed(sandbox)


def program_of(process):
    return Path(f"/proc/{process.pid}/exe").readlink()


def count_logged(process, message):
    return sum(line["message"] == message for line in process.log())


def inheritance(pid):
    """What a process passes on to the program that it starts."""
    folder = Path(f"/proc/{pid}")
    environment = [entry for entry in (folder / "environ").read_bytes().split(b"\0")
                   if not entry.startswith(b"DROVER_RESTART_")]
    return (folder / "cmdline").read_bytes(), environment, (folder / "cwd").readlink(), os.readlink(folder / "fd/7")


def test_a_new_program_takes_over_the_pid_the_ports_and_the_jobs(sandbox, installed):
    setup = ("sh", "-c", 'umask 027; ulimit -Sn 777; exec "$@" 7</dev/zero', "sh")
    server = sandbox.server(wrapper=setup + installed.wrapper, listen="127.0.0.1:0")
    pid, address = server.process.pid, server.logged_address("listening")
    waiting = server.submit(task("noop", delay=3600))
    surroundings = shell("umask; ulimit -Sn; pwd; ls /proc/self/fd; env | grep -c DROVER_RESTART; true")
    before = inheritance(pid), server.output(server.run(surroundings).id)
    old_processes = descendants(pid).keys()

    copy = installed.link_to_a_copy()
    version = sandbox.run(DROVERD, "--version").stdout.split()[1]
    restart = server.cli("restart")
    assert (restart.stdout, restart.stderr) == (b"restarted the server: version " + version + b"\n", b"")
    assert program_of(server.process) == copy

    sandbox.run(DROVER, "--server", address, "--token-file", server.data / "token", "cancel", waiting)
    assert server.http("/healthz")[0] == 200
    job = server.cli_json("run", "--task", "noop")[0]
    assert int(job["id"]) > waiting
    server.reconnect()
    assert (inheritance(pid), server.output(server.run(surroundings).id)) == before
    eventually(lambda: not old_processes & descendants(pid).keys())


def test_the_signal_restarts_it_and_an_attached_client_goes_on(sandbox):
    server = sandbox.server()
    server.cli("pause", "default")
    run = server.cli_in_background("run", "--", "echo", "hello")
    eventually(server.jobs)
    server.configure(kill_grace="1s", name="renamed")
    server.process.send_signal(signal.SIGUSR2)
    eventually(lambda: count_logged(server, "ready") == 2)
    server.cli("resume", "default")
    assert (run.wait(PATIENCE), run.out.read_text()) == (0, "hello\n")
    assert b"renamed: healthy" in server.cli("workers").stdout


def test_a_restart_that_would_fail_is_refused(sandbox, installed):
    server = sandbox.server(wrapper=installed.wrapper)
    started = server.call("GetServerStatus").start_time
    good = dict(server.settings)
    taken = sandbox.on_exit.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]

    def refusal():
        return server.cli("restart", status=1).stderr.decode()

    for settings, reason in [
            ({"slotz": 1}, "slotz is an unknown key"),
            ({"listen": f"127.0.0.1:{taken}"}, "the port is in use"),
            ({"listen": "127.0.0.1:0", "read_token_file": "gone"}, "gone: No such file"),
            ({"data_dir": "elsewhere"}, "data_dir or store has changed")]:
        server.settings = dict(good)
        server.configure(**settings)
        assert reason in refusal()
    server.settings = good
    server.configure()

    installed.replace("#!/bin/sh\necho the configuration is good\n")
    assert "not a droverd that can take over" in refusal()
    installed.replace("half a download")
    assert "Exec format error" in refusal()
    installed.path.unlink()
    server.process.send_signal(signal.SIGUSR2)
    eventually(lambda: "No such file" in server.log()[-1].get("why", ""))
    assert server.call("GetServerStatus").start_time == started
    assert server.run(task("noop")).state == COMPLETED


def test_a_store_in_memory_is_not_thrown_away(sandbox):
    server = sandbox.server(store="memory")
    assert b"the store is in memory" in server.cli("restart", status=1).stderr


def test_the_old_program_starts_again_if_the_new_one_vanishes(sandbox, installed):
    server = sandbox.server(wrapper=installed.wrapper)
    installed.replace_by_a_check_that('rm "$0"')
    server.cli("restart")
    assert count_logged(server, "cannot start the new program; starting the old one again") == 1
    copy = installed.link_to_a_copy()
    server.cli("restart")
    assert program_of(server.process) == copy


def test_a_stop_signal_during_a_restart_still_stops_it(sandbox):
    server = sandbox.server(drain_grace="10m")
    handler = server.submit(task("sleep", "10m"))
    server.until(handler, STARTED)
    server.process.send_signal(signal.SIGUSR2)
    eventually(lambda: count_logged(server, "restarting"))
    server.process.send_signal(signal.SIGTERM)
    server.process.send_signal(signal.SIGINT)
    server.await_exit()


def test_a_worker_restarts_or_says_why_not(sandbox, installed):
    server = master(sandbox)
    worker = RemoteWorker(sandbox, "w", [server], program=[installed.path], data_dir="w")
    worker.configure("slotz = 1")
    assert b"slotz is an unknown key" in server.cli("restart", "w", status=1).stderr
    server.cli("restart", "nobody", status=2)
    server.cli("restart", "", status=2)

    worker.configure(slots=3)
    copy = installed.link_to_a_copy()
    assert server.cli("restart", listed(server, "w").instance).stdout.startswith(b"restarted w: version ")
    assert (program_of(worker.process), listed(server, "w").size) == (copy, 3)
    assert server.run(task("noop")).state == COMPLETED
    assert count_logged(server, "restarting") == 0


def test_as_pid_1_it_leaves_no_zombies(sandbox):
    wrapper = ("unshare", "--pid", "--fork", "--mount-proc", "--kill-child")
    if (trial := sandbox.run(*wrapper, "true", status=None)).returncode != 0:
        pytest.skip(f"cannot make a PID namespace: {trial.stderr.decode()}")
    server = sandbox.server(wrapper=wrapper)
    server.run(shell("true"))
    init, *old_processes = descendants(server.process.pid)
    server.cli("restart")
    eventually(lambda: not descendants(init).keys() & old_processes)
    server.cli("run", "--", "true")
    os.kill(init, signal.SIGTERM)
    server.await_exit()
