"""The Debian package and its units, under systemd."""

import json

from packaged import DROVER

GREET = """printf '[tasks.greet]\\ncommand = ["echo", "hello"]\\n'"""
UNITS = "droverd droverd-worker"


def run_the_installed_program(debian):
    """Says for each unit whether its program is the file that is now installed."""
    return [debian.run(f"test /proc/{pid}/exe -ef /usr/bin/droverd", status=None).returncode == 0
            for pid in debian.show(UNITS, "MainPID").split()]


def test_the_server_is_started_reloaded_restarted_and_stopped(debian):
    assert debian.run(f"systemctl is-active {UNITS}", status=None).stdout.split() == ["inactive"] * 2
    debian.start_master()
    assert debian.output(f"{DROVER} run -- id -un") == "drover"
    pid = debian.show("droverd", "MainPID")

    debian.run("echo 'slot = 1' >/etc/drover/drover.toml")
    debian.run("systemctl reload droverd", status=1)
    debian.run(f"{GREET} >/etc/drover/drover.toml; systemctl reload droverd")
    debian.until(f"{DROVER} workers --json | grep greet")
    assert debian.show("droverd", "MainPID") == pid

    debian.run(f"kill -KILL {pid}")
    assert debian.until(f"{DROVER} run --task greet") == "hello"

    id = debian.start_waiting_job()
    debian.run("systemctl stop --no-block droverd")
    debian.until("journalctl -u droverd | grep -i drain")
    debian.run("touch /tmp/go; systemctl stop droverd")
    assert debian.show("droverd", "Result") == "success"
    debian.start_master()
    assert debian.output(f"{DROVER} logs {id}") == "attempt 1"


def test_a_stop_that_runs_out_of_time_leaves_nothing(debian):
    debian.run("""mkdir /etc/systemd/system/droverd.service.d
                  printf '[Service]\\nTimeoutStopSec=5\\n' >/etc/systemd/system/droverd.service.d/short.conf
                  printf 'drain_grace = "1h"\\n' >/etc/drover/drover.toml""")
    debian.start_master()
    debian.start_waiting_job()
    debian.run("systemctl stop droverd")
    assert debian.show("droverd", "Result") == "timeout"
    # The helper would wait far longer for a new server.
    debian.run("timeout 5 sh -c 'while pgrep -u drover; do sleep 0.2; done'")


def test_a_worker_alone_on_its_machine_has_a_home(debian):
    debian.run("systemctl start droverd-worker")
    debian.until("systemctl is-failed droverd-worker")  # It has no master yet.
    assert debian.show("droverd-worker", "NRestarts") == "0"

    debian.run("""echo a-token-of-some-length >/etc/drover/token
                  systemd-run droverd --data-dir /run/master --slots 0 --listen 127.0.0.1:7400 \\
                    --worker-token-file /etc/drover/token
                  printf 'masters = ["127.0.0.1:7400"]\\ntoken_file = "token"\\n' >/etc/drover/worker.toml
                  systemctl start droverd-worker""")
    drover = "drover --server 127.0.0.1:7400 --token-file /run/master/token"
    debian.until(f"{drover} workers")
    assert debian.output(f"{drover} run --shell -- 'touch ~/file && id -un && echo ~'") == "drover\n/var/lib/drover"

    debian.run(f"{GREET} >>/etc/drover/worker.toml; systemctl reload droverd-worker")
    assert debian.output(f"{drover} run --task greet") == "hello"
    debian.run("systemctl stop droverd-worker")
    assert debian.show("droverd-worker", "Result") == "success"


def test_an_upgrade_keeps_running_jobs_and_a_purge_keeps_the_store(debian):
    debian.start_master_and_worker()
    id = debian.output(f"{DROVER} submit --delay 24h -- true")
    running = debian.start_waiting_job()
    pids = debian.show(UNITS, "MainPID").split()
    debian.install()
    assert debian.show(UNITS, "MainPID").split() == pids
    assert run_the_installed_program(debian) == [True, True]
    debian.until(f"{DROVER} workers")
    debian.run(f"touch /tmp/go; {DROVER} wait {running}")
    assert debian.output(f"{DROVER} logs {running}") == "attempt 1"
    assert json.loads(debian.output(f"{DROVER} run --json -- true"))["attempts"][0]["worker"] == "second"

    debian.run("dpkg --remove drover")
    debian.run("; ".join(f"test ! -e /proc/{pid}" for pid in pids))
    assert debian.output("find /etc/systemd/system -name 'droverd*'; cat /etc/drover/drover.toml") == "slots = 0"
    debian.run("dpkg --purge drover; test ! -e /etc/drover")
    debian.install()
    debian.start_master()
    assert json.loads(debian.output(f"{DROVER} show --json {id}"))["state"] == "ACCEPTED"


def test_the_package_starts_and_stops_nothing_that_policy_rc_d_forbids(debian):
    debian.start_master_and_worker()
    before = debian.show(UNITS, "MainPID")
    debian.run("printf '#!/bin/sh\\nexit 101\\n' >/usr/sbin/policy-rc.d; chmod +x /usr/sbin/policy-rc.d")
    debian.install()
    assert run_the_installed_program(debian) == [False, False]
    debian.run("dpkg --remove drover")
    assert debian.show(UNITS, "MainPID") == before


def test_a_users_server_reloads_and_outlives_the_session_that_started_it(debian):
    debian.run("""useradd --create-home ann
                  mkdir /etc/systemd/logind.conf.d
                  printf '[Login]\\nUserStopDelaySec=0\\n' >/etc/systemd/logind.conf.d/now.conf
                  systemctl restart systemd-logind
                  mkdir /etc/systemd/user/droverd.service.d
                  printf '[Service]\\nExecStart=\\nExecStart=droverd --config %%h/drover.toml\\n' \\
                    >/etc/systemd/user/droverd.service.d/config.conf""")

    def in_a_session(script):
        """Logs in, runs the script, and logs out."""
        debian.run(f"runuser --login ann <<'END'\n{script}\nEND")
        debian.until("test -z \"$(loginctl list-sessions --no-legend)\"")

    in_a_session("touch drover.toml && systemctl --user enable --now droverd")
    assert debian.output("loginctl show-user --value -p State ann") == "lingering"
    drover = "runuser -u ann -- drover"
    debian.until(f"{drover} workers")
    assert "CGROUP" in debian.until(f"{drover} workers --json | grep memory_control")
    assert "/droverd.service/job-" in debian.output(f"{drover} run --memory 50MiB -- cat /proc/self/cgroup")
    id = debian.start_waiting_job(drover)
    in_a_session(f"{GREET} >drover.toml && systemctl --user reload droverd")
    debian.run("touch /tmp/go")
    assert debian.output(f"{drover} run --task greet") == "hello"
    assert debian.output(f"{drover} wait {id} >&2; {drover} logs {id}") == "attempt 1"
